/* Users and groups, from the sandbox's own files. A static program has no name service. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cowfold/base/err.h"
#include "init.h"

#define FIELDS_MAX 7
#define NO_ID UINT32_MAX

struct table {
    int fd;
    char text[16384];
    size_t start;
    size_t end;
    char *fields[FIELDS_MAX];
    int *failure;
};

static void table_close(struct table *table)
{
    fd_close(&table->fd);
}

/* A file that the image lacks or has spoilt is empty. One that the host failed to give us is not:
 * a user would then get root's group. */
static void note_failure(const struct table *table)
{
    if (err_is_host_failure(errno))
        *table->failure = errno;
}

static void table_open(struct table *table, const char *path, int *failure)
{
    struct stat status = {0};
    table->start = table->end = 0;
    table->failure = failure;
    /* A workload may have left a FIFO or a device here. */
    table->fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (table->fd < 0 || fstat(table->fd, &status) < 0)
        note_failure(table);
    if (!S_ISREG(status.st_mode))
        table_close(table);
}

static char *next_line(struct table *table)
{
    for (;;) {
        char *line = table->text + table->start;
        size_t length = table->end - table->start;
        char *newline = memchr(line, '\n', length);
        if (newline) {
            *newline = '\0';
            table->start += (size_t)(newline - line) + 1;
            return line;
        }
        memmove(table->text, line, length);
        ssize_t got = table->fd < 0
                          ? 0
                          : read(table->fd, table->text + length, sizeof table->text - length - 1);
        if (got < 0)
            note_failure(table);
        /* The end of the file, or a line too long to hold: either way the last that is read. */
        if (got <= 0 && length == 0)
            return NULL;
        if (got <= 0) {
            table_close(table);
            table->text[length] = '\n';
            got = 1;
        }
        table->start = 0;
        table->end = length + (size_t)got;
    }
}

/* Splits the next line that has at least `needed` fields. */
static bool table_next(struct table *table, size_t needed)
{
    for (char *line; (line = next_line(table));) {
        line[strcspn(line, "\r")] = '\0';
        for (size_t i = 0; i < FIELDS_MAX; i++)
            table->fields[i] = strsep(&line, ":");
        if (table->fields[needed - 1])
            return true;
    }
    return false;
}

static uint32_t parse_id(const char *text)
{
    uint64_t id = 0;
    size_t digits = strspn(text, "0123456789");
    if (digits == 0 || digits > 10 || text[digits])
        return NO_ID;
    while (*text)
        id = id * 10 + (uint64_t)(*text++ - '0');
    return id < NO_ID ? (uint32_t)id : NO_ID;
}

/* Replaces `name` with the account's. A number needs no account. */
static void find_account(char name[NAME_MAX], struct user *user, int *failure)
{
    UNZEROED AUTO(table_close) struct table passwd;
    struct identity *identity = &user->identity;
    identity->uid = *name ? parse_id(name) : 0;
    user->has_account = false;
    memcpy(user->home, "/", 2);
    for (table_open(&passwd, "/etc/passwd", failure); table_next(&passwd, 6);) {
        char **fields = passwd.fields;
        bool by_name = identity->uid == NO_ID;
        if (by_name ? strcmp(fields[0], name) != 0 : parse_id(fields[2]) != identity->uid)
            continue;
        user->has_account = true;
        identity->uid = parse_id(fields[2]);
        identity->gid = parse_id(fields[3]);
        if (strlen(fields[0]) < NAME_MAX)
            memcpy(name, fields[0], strlen(fields[0]) + 1);
        if (*fields[5] && strlen(fields[5]) < PATH_MAX)
            memcpy(user->home, fields[5], strlen(fields[5]) + 1);
        return;
    }
}

static gid_t find_group(const char *name, int *failure)
{
    UNZEROED AUTO(table_close) struct table groups;
    for (table_open(&groups, "/etc/group", failure); table_next(&groups, 3);)
        if (strcmp(groups.fields[0], name) == 0)
            return parse_id(groups.fields[2]);
    return NO_ID;
}

bool init_has_group(gid_t gid)
{
    UNZEROED AUTO(table_close) struct table groups;
    int failure = 0;
    for (table_open(&groups, "/etc/group", &failure); table_next(&groups, 3);)
        if (parse_id(groups.fields[2]) == gid)
            return true;
    return false;
}

static void add_memberships(const char *name, struct identity *identity, int *failure)
{
    UNZEROED AUTO(table_close) struct table groups;
    for (table_open(&groups, "/etc/group", failure); table_next(&groups, 4);)
        for (char *members = groups.fields[3]; members && *members;)
            if (strcmp(strsep(&members, ","), name) == 0 && parse_id(groups.fields[2]) != NO_ID &&
                identity->group_count < IDENTITY_GROUPS_MAX)
                identity->groups[identity->group_count++] = parse_id(groups.fields[2]);
}

int init_add_groups(const char *list, struct identity *identity)
{
    char names[sizeof(struct process_extras){0}.groups];
    int failure = 0;
    memcpy(names, list, strlen(list) + 1);
    for (char *rest = names; rest && *rest;) {
        const char *name = strsep(&rest, ":");
        gid_t gid = parse_id(name) != NO_ID ? parse_id(name) : find_group(name, &failure);
        errno = failure ? failure : gid > UINT16_MAX ? ENOENT : E2BIG;
        if (gid > UINT16_MAX || identity->group_count == IDENTITY_GROUPS_MAX)
            return -1;
        identity->groups[identity->group_count++] = gid;
    }
    return 0;
}

int init_find_user(const char *text, struct user *user)
{
    struct identity *identity = &user->identity;
    char name[NAME_MAX] = "";
    int failure = 0;
    const char *group = strchrnul(text, ':');
    if ((size_t)(group - text) >= sizeof name) {
        errno = ENAMETOOLONG;
        return -1;
    }
    memcpy(name, text, (size_t)(group - text));
    identity->gid = 0;
    identity->group_count = 0;
    find_account(name, user, &failure);
    if (identity->uid == NO_ID && strcmp(name, "root") == 0)
        identity->uid = 0;
    if (group[0] && group[1])
        identity->gid =
            parse_id(group + 1) != NO_ID ? parse_id(group + 1) : find_group(group + 1, &failure);
    else if (*name)
        add_memberships(name, identity, &failure);
    errno = failure ? failure : ENOENT;
    return failure || identity->uid == NO_ID || identity->gid == NO_ID ? -1 : 0;
}
