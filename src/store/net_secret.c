#include "cowfold/store/net_secret.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/text.h"

#define SECRET_MAX ((size_t)16 << 10)

/* A file's path is made absolute, and a literal value moves into this process's environment. */
static char *to_record(const struct net_header *header, struct err *err)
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
    buf_add_string(&variable, NET_SECRET_LITERAL);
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
            return err_set(err, ERR_ARGUMENT, NET_HEADER_FORM, "a ${ has no closing brace");
        AUTO_FREE char *name = string_copy_n(start + 2, (size_t)(end - start - 2));
        const char *value = getenv(name);
        if (!value && text_after(name, NET_SECRET_LITERAL))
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

char *net_secret_read(const struct net_header *header, struct err *err)
{
    AUTO_BUF struct buf text = {0};
    const char *path = text_after(header->value, "@");
    int result = path ? read_secret(path, &text, err) : expand_variables(header->value, &text, err);
    AUTO_FREE char *secret = net_header_trim(buf_text(&text));
    if (result < 0 || check_secret(secret, err) < 0) {
        err_prefix(err, "--inject-header '%.200s'", header->label);
        return NULL;
    }
    return TAKE(secret);
}

int net_secret_withhold(struct net_settings *settings, struct strv *warnings, struct err *err)
{
    AUTO_POLICY struct net_policy policy = {0};
    if (settings->headers.count == 0)
        return 0;
    if (net_policy_compile(settings, &policy, err) < 0)
        return -1;
    strv_done(&settings->headers);
    for (size_t i = 0; i < policy.header_count; i++) {
        const struct net_header *header = &policy.headers[i];
        AUTO_FREE char *secret = net_secret_read(header, err);
        char *recorded = secret ? to_record(header, err) : NULL;
        if (!recorded)
            return -1;
        strv_add_owned(&settings->headers, recorded);
        const struct net_rule *prefix = header->prefix.items;
        struct net_target host = {.name = prefix->name, .port = prefix->port};
        if (prefix->kind == NET_HOST_EXACT && net_policy_judge(&policy, &host) == NET_REACH_NONE)
            strv_format(warnings, "--inject-header '%s' allows nothing by itself: add --allow %.*s",
                        header->label, (int)strcspn(header->label, " "), header->label);
    }
    return 0;
}

void net_secret_take_literals(struct strv *pairs)
{
    for (char **pair = environ; pair && *pair; pair++)
        if (text_after(*pair, NET_SECRET_LITERAL))
            strv_add(pairs, *pair);
    net_secret_lend_literals(pairs, false);
}

void net_secret_lend_literals(const struct strv *pairs, bool lent)
{
    STRV_FOREACH (pair, pairs) {
        AUTO_FREE char *name = string_copy_n(pair, strcspn(pair, "="));
        const char *value = strv_lookup(pairs, name);
        if (!lent || !value)
            unsetenv(name);
        else if (setenv(name, value, 1) < 0)
            memory_check(NULL);
    }
}

void net_secret_variables(const struct net_settings *settings, struct strv *names)
{
    STRV_FOREACH (header, &settings->headers)
        for (const char *at = header; (at = strstr(at, "${"));) {
            at += strlen("${");
            strv_add_owned(names, string_copy_n(at, strcspn(at, "}")));
        }
}
