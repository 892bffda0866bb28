/* Configuration files. */
#include "config.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "cowfold/base/file.h"
#include "cowfold/base/text.h"

static int check_keys(const cJSON *object, struct err *err)
{
    AUTO_STRV struct strv known = {0};
    const cJSON *member;
    if (!cJSON_IsObject(object))
        return err_set(err, ERR_ARGUMENT, "Write {\"memory\": \"1g\", ...}: see cowfold-config(5).",
                       "the configuration is not a JSON object");
    for (const struct settings_group *group = settings_groups; group->bit; group++)
        args_names(group->args, &known);
    args_names(job_report_args, &known);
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
    struct job_report_settings unused_ci = {0};
    if (settings_apply(target->settings, target->groups, object, ARGS_FROM_CALL, err) < 0 ||
        settings_apply(&unused, ~target->groups, object, ARGS_FROM_CALL, err) < 0)
        return -1;
    int result = args_apply(job_report_args, object, ARGS_FROM_CALL,
                            target->ci ? target->ci : &unused_ci, err);
    args_done(job_report_args, &unused_ci);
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

static int load_files(const char *chosen, const struct config_target *target, struct err *err)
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

int config_load(const char *chosen, const struct config_target *target, struct err *err)
{
    const char *store = getenv("COWFOLD_STORE");
    if (load_files(chosen, target, err) < 0)
        return -1;
    if (store && *store)
        string_set(&target->settings->general.store, store);
    return 0;
}
