#include "cowfold/config.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "cowfold/file.h"
#include "cowfold/flags.h"
#include "cowfold/log.h"
#include "cowfold/quota.h"
#include "cowfold/text.h"
#include "cowfold/workspace.h"

static int check_keys(const cJSON *object, struct err *err)
{
    AUTO_STRV struct strv known = {0};
    const cJSON *member;
    if (!cJSON_IsObject(object))
        return err_set(err, ERR_ARGUMENT, "Write {\"memory\": \"1g\", ...}: see cowfold-config(5).",
                       "the configuration is not a JSON object");
    for (const struct settings_group *group = settings_groups; group->bit; group++)
        args_names(group->args, &known);
    args_names(receipt_args, &known);
    cJSON_ArrayForEach (member, object) {
        if (text_equal(member->string, "config"))
            return err_set(err, ERR_ARGUMENT, "Remove that key.",
                           "one configuration file cannot name another");
        if (!strv_contains(&known, member->string))
            return args_unknown("key", member->string, &known, err);
    }
    return 0;
}

static int apply_keys(const cJSON *object, const struct config_target *target, struct err *err)
{
    AUTO(settings_done) struct settings unused = {0};
    struct receipt_settings unused_ci = {0};
    if (settings_apply(target->settings, target->groups, object, ARGS_FROM_CALL, err) < 0 ||
        settings_apply(&unused, ~target->groups, object, ARGS_FROM_CALL, err) < 0)
        return -1;
    int result =
        args_apply(receipt_args, object, ARGS_FROM_CALL, target->ci ? target->ci : &unused_ci, err);
    args_done(receipt_args, &unused_ci);
    return result;
}

static int load_file(const char *path, bool required, const struct config_target *target,
                     struct err *err)
{
    AUTO_BUF struct buf text = {0};
    if (file_read(AT_FDCWD, path, MIB, &text, err) < 0)
        return required || (err->number != ENOENT && err->number != ENOTDIR) ? -1 : 0;
    if (text_strip_bom(&text, err) < 0)
        return err_prefix(err, "%s", path);
    if (strspn(buf_text(&text), " \t\r\n") == text.length)
        return 0;
    AUTO_JSON cJSON *object = json_parse(text.data, text.length, err);
    if (!object || check_keys(object, err) < 0 || apply_keys(object, target, err) < 0)
        return err_prefix(err, "%s", path);
    return 0;
}

int config_load(const char *chosen, const struct config_target *target, struct err *err)
{
    if (load_file(SETTINGS_SYSTEM_FILE, false, target, err) < 0)
        return -1;
    if (chosen)
        return load_file(chosen, true, target, err);
    const char *base = getenv("XDG_CONFIG_HOME");
    const char *home = getenv("HOME");
    AUTO_FREE char *path = base && base[0] == '/' ? string_format("%s/cowfold/config.json", base)
                           : home && home[0] == '/'
                               ? string_format("%s/.config/cowfold/config.json", home)
                               : NULL;
    return path ? load_file(path, false, target, err) : 0;
}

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

/* MCP clients strip these variables, and keepers read them for their gateways. */
static void export_proxy(const struct pull_settings *pull)
{
    if (pull->proxy) {
        setenv("http_proxy", pull->proxy, true);
        setenv("https_proxy", pull->proxy, true);
    }
    if (pull->no_proxy)
        setenv("no_proxy", pull->no_proxy, true);
}

int config_resolve(struct settings *settings, struct strv *warnings, struct err *err)
{
    char **workdir = &settings->process.workdir;
    if (*workdir && **workdir != '/') {
        AUTO_FREE char *absolute = string_format(WORKSPACE "/%s", *workdir);
        string_set(workdir, absolute);
    }
    quota_expand_size(&settings->limits);
    if (settings->server.tools && strcasecmp(settings->server.tools, "bash") == 0 &&
        !settings->mounts.project)
        settings->mounts.project = string_copy(".");
    export_proxy(&settings->pull);
    if ((settings->life.name && settings_check_name("sandbox", settings->life.name, err) < 0) ||
        config_read_env_files(&settings->process, err) < 0 ||
        workspace_resolve(settings, warnings, err) < 0 ||
        quota_capabilities(settings, &(uint64_t){0}, err) < 0)
        return -1;
    return net_settings_resolve(&settings->network, mount_settings_any(&settings->mounts), warnings,
                                err);
}
