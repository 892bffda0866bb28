/* What an operator writes, in three parts: a configuration file, an --env-file, and the words of a
 * command line, one a line. The second is also read as git's settings. */
#include <stdlib.h>
#include <string.h>

#include "../../src/cli/config.h"
#include "../../src/cli/flags.h"
#include "cowfold/base/log.h"
#include "cowfold/git/git_config.h"
#include "cowfold/spec/hide.h"
#include "cowfold/store/limits.h"
#include "cowfold/tools/policy.h"
#include "cowfold/tools/tool.h"
#include "fuzz.h"

#define ALL_GROUPS (~0U)

void fuzz_prepare(void)
{
    REQUIRE(log_open("error", NULL, &(struct err){0}) == 0);
}

static void check_volume(const char *text)
{
    AUTO_MOUNT_SPEC struct mount_spec spec = {0};
    AUTO_MOUNT_SPEC struct mount_spec again = {0};
    struct err err;
    if (mount_spec_parse_volume(text, &spec, &err) < 0) {
        fuzz_check_error(&err);
        return;
    }
    /* A record keeps it as text, which must still mean the same mount. */
    AUTO_FREE char *kept = mount_spec_format(&spec);
    REQUIRE(mount_spec_parse_volume(kept, &again, &err) == 0 && again.mode == spec.mode);
    REQUIRE(text_equal(again.source, spec.source) && text_equal(again.target, spec.target));
    REQUIRE(spec.target[0] == '/' && !strstr(spec.target, "/../"));
}

static void check_mounts(const struct mount_settings *mounts)
{
    struct hide_rules rules;
    STRV_FOREACH (volume, &mounts->volumes)
        check_volume(volume);
    STRV_FOREACH (cache, &mounts->caches) {
        AUTO_MOUNT_SPEC struct mount_spec spec = {0};
        if (mount_spec_parse_cache(cache, &spec, &(struct err){0}) == 0)
            REQUIRE(!strchr(spec.source, '/') && spec.source[0] != '.');
    }
    hide_rules_init(&rules, mounts, "/home/me/project", WORKSPACE);
    REQUIRE(hide_judge(&rules, "src/app/.env", false) || mounts->no_default_hide);
    hide_rules_done(&rules);
}

/* Settings reach a keeper and a later command through a record. */
static void check_settings(const struct settings *settings)
{
    AUTO(settings_done) struct settings again = {0};
    AUTO_JSON cJSON *written = settings_to_json(settings, ALL_GROUPS);
    struct err err;
    REQUIRE(settings_apply(&again, ALL_GROUPS, written, ARGS_FROM_RECORD, &err) == 0);
    AUTO_JSON cJSON *rewritten = settings_to_json(&again, ALL_GROUPS);
    REQUIRE(fuzz_same_json(written, rewritten));

    const struct limit_settings *limits = &settings->limits;
    REQUIRE(limits->memory == 0 || limits->memory >= 6 * MIB);
    REQUIRE(limits->cpus >= 0 && limits->pids >= 0 && limits->disk >= 0);
    REQUIRE(settings->process.timeout >= 0 && settings->life.ttl >= 0);
    STRV_FOREACH (pair, &settings->process.env)
        REQUIRE(strchr(pair, '=') && pair[0] != '=');
    check_mounts(&settings->mounts);
    if (policy_check(settings, &err) < 0 || tool_check_selection(&settings->server, &err) < 0 ||
        limits_capabilities(settings, &(uint64_t){0}, &err) < 0)
        fuzz_check_error(&err);
}

static void read_files(struct input configuration, struct input variables)
{
    AUTO(settings_done) struct settings settings = {0};
    const struct config_target target = {ALL_GROUPS, &settings, NULL};
    struct err err;
    fuzz_write(SCRATCH "/config.json", configuration);
    fuzz_write(SCRATCH "/env", variables);
    if (config_load(SCRATCH "/config.json", &target, &err) < 0)
        fuzz_check_error(&err);
    strv_done(&settings.process.env_files);
    strv_add(&settings.process.env_files, SCRATCH "/env");
    if (config_read_env_files(&settings.process, &err) < 0)
        fuzz_check_error(&err);
    check_settings(&settings);
}

static void read_flags(struct input lines)
{
    const struct command command = {
        .name = "run", .groups = ALL_GROUPS, .flags = job_report_args, .runs_command = true};
    AUTO(settings_done) struct settings settings = {0};
    AUTO_STRV struct strv words = {0};
    AUTO_STRV struct strv operands = {0};
    AUTO_JSON cJSON *options = json_object();
    struct err err;
    while (lines.length)
        strv_add_owned(&words, input_text(&lines, "\n"));
    if (flags_parse(&command, &words, options, &operands, &err) < 0) {
        fuzz_check_error(&err);
        return;
    }
    if (json_get(options, "help"))
        return;
    AUTO_JSON cJSON *complete = flags_with_inherited(&command, options);
    if (settings_apply(&settings, ALL_GROUPS, complete, ARGS_FROM_FLAGS, &err) < 0)
        fuzz_check_error(&err);
    check_settings(&settings);
}

static void read_git_settings(struct input lines)
{
    while (lines.length) {
        AUTO_FREE char *line = input_text(&lines, "\n");
        AUTO_BUF struct buf text = {0};
        char *equals = strchr(line, '=');
        if (equals)
            *equals = '\n';
        AUTO_FREE char *safe = git_config_without_secret(line);
        REQUIRE(!safe || strlen(safe) <= strlen(line));
        /* No value can add a line, and so a setting, of its own. */
        git_config_print(&text, line);
        size_t breaks = 0;
        for (size_t i = 0; i < text.length; i++)
            breaks += text.data[i] == '\n';
        REQUIRE(breaks == (text.length ? 2 : 0));
    }
}

void fuzz_one(struct input *input)
{
    struct input configuration = input_part(input);
    struct input variables = input_part(input);
    read_files(configuration, variables);
    read_git_settings(variables);
    read_flags(*input);
}
