/* Files of environment variables. */
#include <ctype.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "config.h"
#include "cowfold/base/file.h"
#include "cowfold/base/log.h"
#include "cowfold/base/text.h"
#include "cowfold/store/net_secret.h"
#include "flags.h"

/* A bare name that is not set is passed over, so a stray piece of a value must not read as one. */
static bool trim_to_variable(char *line)
{
    size_t length = strcspn(line, "= \t");
    if (line[length] == '=')
        return length > 0;
    if (line[length + strspn(line + length, " \t")])
        return false;
    line[length] = '\0';
    while (isalnum((unsigned char)*line) || *line == '_')
        line++;
    return !*line;
}

/* Whether a shell or a dotenv library would read the line's value as something else. */
static bool is_ambiguous(const char *line)
{
    const char *value = strchr(line, '=');
    return value && value[1] &&
           (strchr("\"'", value[1]) || strstr(value, " #") ||
            isblank((unsigned char)value[strlen(value) - 1]));
}

/* As Docker reads them: a value is the rest of its line, with any quotes. */
static int read_env_file(const char *path, struct strv *env, struct err *err)
{
    AUTO_BUF struct buf text = {0};
    if (file_read(AT_FDCWD, path, MIB, &text, err) < 0)
        return -1;
    if (text_strip_bom(&text, err) < 0)
        return err_prefix(err, "%s", path);
    size_t number = 1;
    bool warned = false;
    for (char *rest = text.data; rest; number++) {
        bool crlf = text_after(rest + strcspn(rest, "\r\n"), "\r\n");
        char *line = strsep(&rest, "\r\n");
        if (crlf)
            rest++;
        line += strspn(line, " \t");
        if (!*line || *line == '#')
            continue;
        if (!trim_to_variable(line))
            return err_set(err, ERR_ARGUMENT,
                           "Write KEY=VALUE on one line, with no `export` and no space before `=`.",
                           "%s: line %zu is neither KEY=VALUE nor a variable's name", path, number);
        if (env->count == ARGS_ITEMS_MAX)
            return err_set(err, ERR_ARGUMENT, "Set fewer.", "%s: there are more than %d variables",
                           path, ARGS_ITEMS_MAX);
        if (!warned && is_ambiguous(line)) {
            log_line(
                LOG_WARNING,
                "%s: line %zu: quotes, comments and trailing blanks stay in a value, as in Docker",
                path, number);
            warned = true;
        }
        AUTO_FREE char *pair = flags_inherit(line);
        if (pair)
            strv_put(env, pair);
    }
    return 0;
}

int config_read_env_files(struct process_settings *process, struct err *err)
{
    AUTO_STRV struct strv env = {0};
    STRV_FOREACH (path, &process->env_files)
        if (read_env_file(path, &env, err) < 0)
            return -1;
    strv_put_all(&env, &process->env);
    strv_done(&process->env_files);
    strv_done(&process->env);
    strv_add_all(&process->env, &env);
    return 0;
}

void config_inherit_matching(const cJSON *options, const struct net_settings *network,
                             struct strv *env)
{
    AUTO_STRV struct strv prefixes = {0};
    AUTO_STRV struct strv named = {0};
    AUTO_STRV struct strv secrets = {0};
    const cJSON *item;
    cJSON_ArrayForEach (item, json_get(options, "env")) {
        const char *text = item->valuestring;
        if (text_equal(text, "*"))
            log_line(LOG_WARNING, "-e '*' passes nothing on: give a prefix, as in -e 'CI_*'");
        else if (!strchr(text, '=') && text_ends_with(text, "*"))
            strv_add_owned(&prefixes, string_copy_n(text, strlen(text) - 1));
        else
            strv_add_owned(&named, string_copy_n(text, strcspn(text, "=")));
    }
    net_secret_variables(network, &secrets);
    STRV_FOREACH (prefix, &prefixes)
        for (char **pair = environ; *pair; pair++) {
            AUTO_FREE char *key = string_copy_n(*pair, strcspn(*pair, "="));
            if (text_after(key, prefix) && strchr(*pair, '=') && !strv_contains(&named, key) &&
                !strv_contains(&secrets, key))
                strv_put(env, *pair);
        }
}
