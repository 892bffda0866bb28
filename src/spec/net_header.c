#include "cowfold/net_header.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "cowfold/args.h"
#include "cowfold/fd.h"
#include "cowfold/file.h"
#include "cowfold/text.h"

#define SECRET_MAX ((size_t)16 << 10)
#define LITERAL_VARIABLE "COWFOLD_HEADER_"
#define BLANKS " \t\r\n"
#define HEADER_FORM                                                                                \
    "Write it as --inject-header 'https://api.example.com/ Authorization: Bearer ${TOKEN}'."

bool net_header_is_token(const char *text)
{
    for (const char *at = text; *at; at++)
        if (!isalnum((unsigned char)*at) && !strchr("!#$%&'*+-.^_`|~", *at))
            return false;
    return *text != '\0';
}

bool net_header_is_value(const char *text, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if (iscntrl((unsigned char)text[i]) && text[i] != '\t')
            return false;
    return true;
}

bool net_header_is_one_of(const char *name, const char *const *names)
{
    while (*names && strcasecmp(name, *names) != 0)
        names++;
    return *names != NULL;
}

void net_header_done(struct net_header *header)
{
    net_rules_done(&header->prefix);
    free(header->label);
    free(header->value);
    *header = (struct net_header){0};
}

static char *trimmed(const char *text)
{
    text += strspn(text, BLANKS);
    size_t length = strlen(text);
    while (length && strchr(BLANKS, text[length - 1]))
        length--;
    return string_copy_n(text, length);
}

int net_header_parse(const char *text, struct net_header *header, struct err *err)
{
    text += strspn(text, BLANKS);
    const char *gap = text + strcspn(text, BLANKS);
    const char *colon = strchrnul(gap, ':');
    AUTO_FREE char *prefix = string_copy_n(text, (size_t)(gap - text));
    AUTO_FREE char *padded_name = string_copy_n(gap, (size_t)(colon - gap));
    AUTO_FREE char *name = trimmed(padded_name);
    if (!strstr(prefix, "://") || !*colon || !net_header_is_token(name))
        return err_set(err, ERR_ARGUMENT, HEADER_FORM,
                       "an --inject-header is not a URL prefix, a space, a name, a colon and a "
                       "value");
    if (net_header_is_one_of(
            name, CHOICES("Host", "Content-Length", "Transfer-Encoding", "Connection", "Upgrade")))
        return err_set(err, ERR_ARGUMENT, "Inject a header such as Authorization.",
                       "--inject-header cannot set %s, which frames the request", name);
    if (net_rules_add(&header->prefix, prefix, err) < 0)
        return err_prefix(err, "--inject-header");
    header->label = string_format("%s %s", prefix, name);
    header->name = header->label + strlen(prefix) + 1;
    header->value = trimmed(colon + 1);
    return 0;
}

char *net_header_to_record(const struct net_header *header, struct err *err)
{
    if (header->value[0] == '@' && header->value[1] != '/') {
        AUTO_FREE char *directory = getcwd(NULL, 0);
        if (directory)
            return string_format("%s: @%s/%s", header->label, directory, header->value + 1);
        err_errno(err, "Name the file by its absolute path.", "cannot find the working directory");
        return NULL;
    }
    if (header->value[0] == '@' || strstr(header->value, "${"))
        return string_format("%s: %s", header->label, header->value);

    /* Named after the prefix, so that a restart never finds a value meant for another host. */
    AUTO_BUF struct buf variable = {0};
    buf_add_string(&variable, LITERAL_VARIABLE);
    for (const char *at = header->label; *at; at++)
        buf_format(&variable, "%02X", (unsigned char)*at);
    if (setenv(variable.data, header->value, 1) < 0)
        memory_check(NULL);
    return string_format("%s: ${%s}", header->label, variable.data);
}

static int expand_variables(const char *text, struct buf *out, struct err *err)
{
    for (const char *start; (start = strstr(text, "${"));) {
        const char *end = strchr(start, '}');
        if (!end)
            return err_set(err, ERR_ARGUMENT, HEADER_FORM, "a ${ has no closing brace");
        AUTO_FREE char *name = string_copy_n(start + 2, (size_t)(end - start - 2));
        const char *value = getenv(name);
        if (!value && text_after(name, LITERAL_VARIABLE))
            return err_set(err, ERR_NOT_FOUND,
                           "Make the sandbox again with the value as ${VAR} or @FILE, which a "
                           "restart can read.",
                           "its value was given literally, and such a value is never stored");
        if (!value || !*value)
            return err_set(err, ERR_NOT_FOUND,
                           "Set it in cowfold's own environment (for an MCP client, in the "
                           "server's `env`), or use @FILE.",
                           "the variable %.100s is not set, or is empty", name);
        buf_add(out, text, (size_t)(start - text));
        buf_add_string(out, value);
        text = end + 1;
    }
    buf_add_string(out, text);
    return 0;
}

static int read_secret(const char *path, struct buf *out, struct err *err)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return err_errno(err, "Name a file that holds the value.", "cannot open '%s'", path);
    /* It is read again for each sandbox, which a pipe would not survive. */
    if (!fd_is_regular(fd))
        return err_set(err, ERR_ARGUMENT, "Name a regular file, or use ${VAR}.",
                       "'%s' is not a regular file", path);
    return file_read_fd(fd, path, SECRET_MAX, out, err) < 0 ? -1 : text_strip_bom(out, err);
}

static int check_secret(const char *secret, struct err *err)
{
    if (*secret && strlen(secret) <= SECRET_MAX && net_header_is_value(secret, strlen(secret)))
        return 0;
    return err_set(err, ERR_ARGUMENT, "Give one line of text, of at most 16 KiB.", "its value %s",
                   *secret ? "is too long, or has a line break or a control character in it"
                           : "is empty");
}

char *net_header_secret(const struct net_header *header, struct err *err)
{
    AUTO_BUF struct buf text = {0};
    const char *path = text_after(header->value, "@");
    int result = path ? read_secret(path, &text, err) : expand_variables(header->value, &text, err);
    AUTO_FREE char *secret = trimmed(buf_text(&text));
    if (result < 0 || check_secret(secret, err) < 0) {
        err_prefix(err, "--inject-header '%.200s'", header->label);
        return NULL;
    }
    return TAKE(secret);
}
