#include "cowfold/linux/idmap.h"

#include <errno.h>
#include <fcntl.h>
#include <pwd.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/path.h"
#include "cowfold/base/spawn.h"
#include "cowfold/base/text.h"
#include "cowfold/linux/cpu_affinity.h"

/* Above what useradd and systemd hand out, and below 2^31, which some programs read as negative. */
#define ROOT_BASE 0x70000000U

#define MAPPER_STACK ((size_t)64 << 10)
#define MAPPER_HINT                                                                                \
    "Install uidmap and check /etc/subuid and /etc/subgid, or start a new store with --store."

struct id_line {
    char owner[64];
    uint32_t first;
    uint32_t count;
};

/* Reads /etc/subuid or /etc/subgid. A missing file and a malformed line grant nothing. */
static struct id_line *read_subordinates(const char *path, size_t *count, struct err *err)
{
    AUTO_BUF struct buf text = {0};
    AUTO_STRV struct strv lines = {0};
    if (file_read(AT_FDCWD, path, 64 * MIB, &text, err) < 0 && !path_is_absent(err->number))
        return NULL;
    strv_split(&lines, buf_text(&text), "\r\n");
    struct id_line *parsed = memory_resize(NULL, lines.count, sizeof *parsed);
    *count = 0;
    STRV_FOREACH (line, &lines) {
        AUTO_STRV struct strv fields = {0};
        int64_t first, length;
        strv_split(&fields, line, ":");
        if (fields.count != 3 || !text_parse_integer(fields.items[1], &first) ||
            !text_parse_integer(fields.items[2], &length) || first <= 0 || length <= 0 ||
            first > UINT32_MAX || length > UINT32_MAX - first)
            continue;
        parsed[*count] = (struct id_line){.first = (uint32_t)first, .count = (uint32_t)length};
        snprintf(parsed[(*count)++].owner, sizeof parsed->owner, "%s", fields.items[0]);
    }
    return parsed;
}

static void add_range(struct id_ranges *ranges, uint32_t outside, uint32_t count)
{
    uint32_t inside = idmap_count(ranges);
    if (count > IDMAP_SIZE - inside)
        count = IDMAP_SIZE - inside;
    if (count > 0 && ranges->count < IDMAP_RANGES_MAX)
        ranges->items[ranges->count++] = (struct id_range){inside, outside, count};
}

static int add_subordinates(struct id_ranges *ranges, const char *path, const char *name,
                            struct err *err)
{
    size_t count = 0;
    AUTO_FREE struct id_line *lines = read_subordinates(path, &count, err);
    AUTO_FREE char *number = string_format("%u", geteuid());
    for (size_t i = 0; i < count; i++)
        if (text_equal(lines[i].owner, name) || text_equal(lines[i].owner, number))
            add_range(ranges, lines[i].first, lines[i].count);
    return lines ? 0 : -1;
}

static int add_unclaimed(struct id_ranges *ranges, const char *path, struct err *err)
{
    size_t count = 0;
    AUTO_FREE struct id_line *lines = read_subordinates(path, &count, err);
    uint64_t base = ROOT_BASE;
    for (size_t i = 0; i < count; i++)
        if (lines[i].first < base + IDMAP_SIZE &&
            base < (uint64_t)lines[i].first + lines[i].count) {
            base = (uint64_t)lines[i].first + lines[i].count;
            i = SIZE_MAX; /* start again: an earlier line may claim the new place */
        }
    /* With no room left the map is one that the kernel refuses, so no launch goes ahead. */
    add_range(ranges, base + IDMAP_SIZE < UINT32_MAX ? (uint32_t)base : UINT32_MAX, IDMAP_SIZE);
    return lines ? 0 : -1;
}

/* If that cannot be told, running it will say why. */
static bool can_run(const char *program)
{
    AUTO_STRV struct strv dirs = {0};
    const char *path = getenv("PATH");
    strv_split(&dirs, path ? path : "/bin:/usr/bin", ":");
    STRV_FOREACH (dir, &dirs) {
        AUTO_FREE char *candidate = string_format("%s/%s", dir, program);
        if (access(candidate, X_OK) == 0 || !path_is_absent(errno))
            return true;
    }
    return false;
}

int idmap_detect(struct idmap *map, struct err *err)
{
    *map = (struct idmap){0};
    if (geteuid() == 0)
        return add_unclaimed(&map->uids, "/etc/subuid", err) < 0
                   ? -1
                   : add_unclaimed(&map->gids, "/etc/subgid", err);
    add_range(&map->uids, geteuid(), 1);
    add_range(&map->gids, getegid(), 1);
    /* The mappers are setuid programs, which no_new_privs disarms. */
    if (prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1 || !can_run("newuidmap") ||
        !can_run("newgidmap"))
        return 0;
    errno = 0;
    const struct passwd *account = getpwuid(geteuid());
    /* Name services differ in how they say that there is no such account. ESPIPE is glibc's word
     * for any failure to seek in the file. */
    if (!account && (err_is_host_failure(errno) || errno == ESPIPE))
        return err_errno(err, NULL, "cannot look up your account");
    if (!account)
        return 0;
    if (add_subordinates(&map->uids, "/etc/subuid", account->pw_name, err) < 0 ||
        add_subordinates(&map->gids, "/etc/subgid", account->pw_name, err) < 0)
        return -1;
    if (map->uids.count == 1 || map->gids.count == 1)
        map->uids.count = map->gids.count = 1;
    return 0;
}

uint32_t idmap_count(const struct id_ranges *ranges)
{
    uint32_t count = 0;
    for (size_t i = 0; i < ranges->count; i++)
        count += ranges->items[i].count;
    return count;
}

bool idmap_is_single(const struct idmap *map)
{
    return idmap_count(&map->uids) == 1;
}

static void add_words(struct strv *words, const struct id_ranges *ranges)
{
    for (const struct id_range *range = ranges->items; range < ranges->items + ranges->count;
         range++) {
        strv_format(words, "%u", range->inside);
        strv_format(words, "%u", range->outside);
        strv_format(words, "%u", range->count);
    }
}

static int write_proc(pid_t pid, const char *name, const char *text, struct err *err)
{
    AUTO_FREE char *path = string_format("/proc/%d/%s", pid, name);
    if (fd_write_attribute(AT_FDCWD, path, text) < 0)
        return err_errno(err, idmap_restriction_hint(), "cannot set the user namespace's %s", name);
    return 0;
}

/* For root, and for a user's own id: such a map has one range. */
static int write_range(pid_t pid, const char *name, const struct id_ranges *ranges, struct err *err)
{
    AUTO_FREE char *text =
        string_format("0 %u %u\n", ranges->items[0].outside, ranges->items[0].count);
    return write_proc(pid, name, text, err);
}

struct mapper {
    char *const *argv;
    int streams[3];
    pid_t parent;
    struct cpu_affinity *apart; /* or NULL, to leave the parent where it is */
    int error;
};

/* In a child that has our memory, while we sleep. We would wake on its processor and wait there
 * until it had finished, and once it is setuid we may not move it. So it moves us. */
static int become_mapper(void *opaque)
{
    struct mapper *mapper = opaque;
    if (mapper->apart)
        *mapper->apart = cpu_affinity_separate(mapper->parent);
    spawn_reset_signals();
    if (fd_arrange(mapper->streams, COUNT(mapper->streams)) == 0 && fd_close_others(NULL, 0) == 0)
        execvpe(mapper->argv[0], mapper->argv, (char *[]){NULL});
    mapper->error = errno;
    return 1;
}

static pid_t start_mapper(const char *program, pid_t pid, const struct id_ranges *ranges,
                          int complaints, struct cpu_affinity *apart, struct err *err)
{
    AUTO_STRV struct strv argv = {0};
    AUTO_FREE char *stack = memory_resize(NULL, MAPPER_STACK, 1);
    AUTO_CLOSE int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    strv_add(&argv, program);
    strv_format(&argv, "%d", pid);
    add_words(&argv, ranges);
    struct mapper mapper = {argv.items, {null, null, complaints}, getpid(), apart, 0};
    int flags = CLONE_VM | CLONE_VFORK | SIGCHLD;
    pid_t child = null < 0 ? -1 : clone(become_mapper, stack + MAPPER_STACK, flags, &mapper);
    if (child > 0 && !mapper.error)
        return child;
    if (child > 0) {
        spawn_wait(child);
        errno = mapper.error;
    }
    return err_errno(err, MAPPER_HINT, "cannot start '%s'", program);
}

static int start_mappers(const struct idmap *map, pid_t pid, struct idmap_writing *writing,
                         struct err *err)
{
    AUTO_CLOSE int mapper_end = -1;
    AUTO(cpu_affinity_end) struct cpu_affinity apart = {0};
    pid_t *mappers = writing->mappers;
    if (fd_pipe(&writing->complaints, &mapper_end) < 0)
        return err_errno(err, NULL, "cannot make a pipe");
    if ((mappers[0] = start_mapper("newuidmap", pid, &map->uids, mapper_end, &apart, err)) < 0 ||
        (mappers[1] = start_mapper("newgidmap", pid, &map->gids, mapper_end, NULL, err)) < 0)
        return -1;
    if (cpu_affinity_end(&apart) < 0)
        return err_errno(err, NULL, "cannot take back this process's processors");
    return 0;
}

int idmap_begin(const struct idmap *map, pid_t pid, struct idmap_writing *writing, struct err *err)
{
    if (geteuid() != 0 && !idmap_is_single(map))
        return start_mappers(map, pid, writing, err);
    /* The kernel lets a user map their own group only once they cannot drop the others. */
    if (geteuid() != 0 && write_proc(pid, "setgroups", "deny", err) < 0)
        return -1;
    if (write_range(pid, "uid_map", &map->uids, err) < 0)
        return -1;
    return write_range(pid, "gid_map", &map->gids, err);
}

static bool await_mappers(struct idmap_writing *writing)
{
    bool mapped = true;
    for (size_t i = 0; i < COUNT(writing->mappers); i++) {
        if (writing->mappers[i] > 0 && spawn_wait(writing->mappers[i]) != 0)
            mapped = false;
        writing->mappers[i] = -1;
    }
    return mapped;
}

int idmap_finish(struct idmap_writing *writing, struct err *err)
{
    char said[256] = "";
    if (await_mappers(writing))
        return 0;
    fd_read_full(writing->complaints, said, sizeof said - 1);
    return err_set(err, ERR_SYSTEM, MAPPER_HINT, "cannot map this store's subordinate ids: %.*s",
                   (int)strcspn(said, "\n"), said);
}

void idmap_writing_done(struct idmap_writing *writing)
{
    await_mappers(writing);
    fd_close(&writing->complaints);
}

int idmap_become_root(void)
{
    /* Raw calls: the C library's would signal threads that a cloned child does not have.
     * With one id, setgroups is denied, and the caller keeps groups that were theirs anyway. */
    if (syscall(SYS_setgroups, 0, NULL) < 0 && errno != EPERM)
        return -1;
    return syscall(SYS_setresgid, 0, 0, 0) < 0 || syscall(SYS_setresuid, 0, 0, 0) < 0 ? -1 : 0;
}

/* Only a process outside the namespace may write a map of several ids. */
__attribute__((noreturn)) static void map_parent(const struct idmap *map, int channel)
{
    struct err err = {0};
    char ready;
    if (fd_read_full(channel, &ready, 1) != 1)
        _exit(1);
    struct idmap_writing writing = IDMAP_WRITING_NONE;
    bool failed =
        idmap_begin(map, getppid(), &writing, &err) < 0 || idmap_finish(&writing, &err) < 0;
    idmap_writing_done(&writing);
    if (failed)
        fd_write_all(channel, &err, sizeof err);
    _exit(failed);
}

int idmap_unshare(const struct idmap *map, struct err *err)
{
    AUTO_CLOSE int channel = -1;
    AUTO_CLOSE int child_end = -1;
    pid_t child = fd_pair(SOCK_STREAM, &channel, &child_end) < 0 ? -1 : fork();
    if (child < 0)
        return err_errno(err, NULL, "cannot start a process to map ids");
    if (child == 0) {
        fd_close(&channel);
        map_parent(map, child_end);
    }
    fd_close(&child_end);
    struct err failure;
    err_set(&failure, ERR_SYSTEM, "Try again.", "the process that maps ids was killed");
    if (unshare(CLONE_NEWUSER) < 0 || fd_send(channel, "", 1, NULL, 0) < 0)
        err_errno(&failure, idmap_restriction_hint(), "cannot make a user namespace");
    else
        fd_read_full(channel, &failure, sizeof failure);
    fd_close(&channel);
    if (spawn_wait(child) != 0) {
        *err = failure;
        return -1;
    }
    return 0;
}

int idmap_enter(const struct idmap *map, struct err *err)
{
    if (idmap_unshare(map, err) < 0)
        return -1;
    if (idmap_become_root() < 0)
        return err_errno(err, idmap_restriction_hint(), "cannot become root of a user namespace");
    return 0;
}

int idmap_give(const struct idmap *map, int dir, const char *path)
{
    if (geteuid() != 0)
        return 0;
    return fchownat(dir, path, map->uids.items[0].outside, map->gids.items[0].outside,
                    AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH);
}
