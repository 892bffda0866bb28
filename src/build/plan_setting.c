/* The instructions that change an image's configuration. */
#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "cowfold/base/path.h"
#include "cowfold/spec/service_settings.h"
#include "planner.h"

#define EXPOSED_MAX 4096

cJSON *plan_set(cJSON *object, const char *key, cJSON *value)
{
    cJSON_DeleteItemFromObjectCaseSensitive(object, key);
    return json_add(object, key, value);
}

/* The member, which becomes an empty object if it is anything else. */
static cJSON *object_in(cJSON *parent, const char *key)
{
    cJSON *member = json_get(parent, key);
    return cJSON_IsObject(member) ? member : plan_set(parent, key, json_object());
}

static void set_string(cJSON *object, const char *key, const char *text)
{
    plan_set(object, key, NULL);
    json_add_string(object, key, text);
}

static void set_strings(cJSON *object, const char *key, const struct strv *list)
{
    plan_set(object, key, NULL);
    json_add_strings(object, key, list);
}

cJSON *plan_settings(const struct stage *stage)
{
    return object_in(stage->config, "config");
}

void plan_variables(const struct planner *planner, struct strv *variables)
{
    strv_add_all(variables, &planner->stage->arguments);
    strv_put_all(variables, &planner->env);
}

void plan_set_label(const struct stage *stage, const char *name, const char *value)
{
    set_string(object_in(plan_settings(stage), "Labels"), name, value);
}

void plan_command(const struct planner *planner, const struct instruction *instruction,
                  const char *script, struct strv *argv)
{
    if (instruction->is_json || !*script) {
        strv_add_all(argv, &instruction->words);
        return;
    }
    json_strings(plan_settings(planner->stage), "Shell", argv);
    if (argv->count == 0)
        STRV_ADD(argv, "/bin/sh", "-c");
    strv_add(argv, script);
}

char *plan_path(const struct planner *planner, const char *path)
{
    const char *workdir = json_string(plan_settings(planner->stage), "WorkingDir");
    AUTO_FREE char *whole = string_format("/%s/%s", *path != '/' && workdir ? workdir : "", path);
    return path_tidy(whole);
}

static int check_variable(const char *name, struct err *err)
{
    if (*name && !strchr(name, '='))
        return 0;
    return err_set(err, ERR_ARGUMENT, "Write NAME=VALUE.", "'%.100s' cannot be a variable's name",
                   name);
}

int plan_arguments(struct planner *planner, const struct instruction *instruction,
                   struct strv *arguments, struct err *err)
{
    AUTO_STRV struct strv visible = {0};
    STRV_FOREACH (word, &instruction->words) {
        const char *equals = strchr(word, '=');
        AUTO_FREE char *name = string_copy_n(word, strcspn(word, "="));
        const char *value = strv_lookup(planner->request->arguments, name);
        bool has_default = !value && equals;
        AUTO_FREE char *usual = has_default ? expand_word(&planner->scope, equals + 1, err) : NULL;
        if ((has_default && !usual) || check_variable(name, err) < 0)
            return -1;
        value = value ? value : usual ? usual : strv_lookup(planner->globals, name);
        strv_add(planner->declared, name);
        if (!value)
            continue;
        AUTO_FREE char *pair = string_format("%s=%s", name, value);
        strv_put(arguments, pair);
        /* For the defaults of those that follow on this line. */
        if (planner->stage && !strv_lookup(&planner->variables, name))
            strv_add(&planner->variables, pair);
        else if (planner->stage && !strv_lookup(&planner->env, name))
            strv_add(&visible, pair);
    }
    strv_put_all(&planner->variables, &visible);
    return 0;
}

static int set_pairs(struct planner *planner, const struct instruction *instruction,
                     struct err *err)
{
    AUTO_STRV struct strv pairs = {0};
    for (char **word = instruction->words.items; *word; word += 2) {
        AUTO_FREE char *name = expand_word(&planner->scope, word[0], err);
        AUTO_FREE char *value = name ? expand_word(&planner->scope, word[1], err) : NULL;
        if (!value)
            return -1;
        if (instruction->keyword == KEYWORD_LABEL) {
            plan_set_label(planner->stage, name, value);
            continue;
        }
        if (check_variable(name, err) < 0)
            return -1;
        strv_format(&pairs, "%s=%s", name, value);
    }
    strv_put_all(&planner->env, &pairs);
    strv_put_all(&planner->variables, &pairs);
    /* Its place among the members counts for the image's id. */
    plan_set(plan_settings(planner->stage), "Env", json_array());
    return 0;
}

static bool read_port(const char **text, long *port)
{
    char *end;
    if (**text < '0' || **text > '9')
        return false;
    *port = strtol(*text, &end, 10);
    *text = end;
    return *port <= UINT16_MAX;
}

static int expose(cJSON *ports, const char *text, struct err *err)
{
    static const char *const protocols[] = {"tcp", "udp", "sctp"};
    const char *at = strrchr(text, ':') ? strrchr(text, ':') + 1 : text;
    const char *protocol = NULL;
    long first = 0;
    bool valid = read_port(&at, &first);
    long last = first;
    if (valid && *at == '-') {
        at++;
        valid = read_port(&at, &last) && last >= first;
    }
    for (size_t i = 0; i < COUNT(protocols) && !protocol; i++)
        if (!*at || (*at == '/' && strcasecmp(at + 1, protocols[i]) == 0))
            protocol = protocols[i];
    if (!valid || !protocol)
        return err_set(err, ERR_ARGUMENT, "Write it as 80, 53/udp or 8000-8009.",
                       "'%.100s' is not a port", text);
    if (cJSON_GetArraySize(ports) + last - first >= EXPOSED_MAX)
        return err_set(err, ERR_ARGUMENT, "Expose fewer: any port can still be published.",
                       "more than %d ports are exposed", EXPOSED_MAX);
    for (long port = first; port <= last; port++) {
        AUTO_FREE char *key = string_format("%ld/%s", port, protocol);
        plan_set(ports, key, json_object());
    }
    return 0;
}

static int add_to_set(const struct planner *planner, const struct instruction *instruction,
                      struct err *err)
{
    bool is_volume = instruction->keyword == KEYWORD_VOLUME;
    cJSON *set = object_in(plan_settings(planner->stage), is_volume ? "Volumes" : "ExposedPorts");
    STRV_FOREACH (word, &instruction->words) {
        AUTO_FREE char *text = expand_word(&planner->scope, word, err);
        AUTO_STRV struct strv ports = {0};
        if (!text)
            return -1;
        if (is_volume && !*text)
            return err_set(err, ERR_ARGUMENT, "Name a directory.", "a VOLUME cannot be empty");
        if (is_volume)
            plan_set(set, text, json_object());
        else
            strv_split(&ports, text, " \t");
        STRV_FOREACH (port, &ports)
            if (expose(set, port, err) < 0)
                return -1;
    }
    return 0;
}

static int add_check_option(cJSON *check, const char *flag, struct err *err)
{
    static const char *const keys[][2] = {{"interval=", "Interval"},
                                          {"timeout=", "Timeout"},
                                          {"start-period=", "StartPeriod"},
                                          {"start-interval=", "StartInterval"}};
    const char *retries = text_after(flag, "retries=");
    int64_t number;
    if (retries && text_parse_integer(retries, &number) && number >= 0 && number <= INT32_MAX) {
        if (number)
            json_add_integer(check, "Retries", number);
        return 0;
    }
    for (size_t i = 0; i < COUNT(keys); i++) {
        const char *text = text_after(flag, keys[i][0]);
        if (!text || !text_parse_duration(text, &number) || number > INT64_MAX / 1000000)
            continue;
        /* Docker wants a unit. */
        if (number && !isalpha((unsigned char)text[strlen(text) - 1]))
            break;
        if (number)
            json_add_integer(check, keys[i][1], number * 1000000);
        return 0;
    }
    return err_set(err, ERR_ARGUMENT, retries ? "Give a number." : "Give a duration, such as 30s.",
                   "--%.100s is not valid", flag);
}

static int set_check(cJSON *settings, const struct instruction *instruction, struct err *err)
{
    cJSON *check = plan_set(settings, "Healthcheck", json_object());
    AUTO_STRV struct strv test = {0};
    if (instruction->words.count == 0) {
        strv_add(&test, "NONE");
    } else if (instruction->is_json) {
        strv_add(&test, "CMD");
        strv_add_all(&test, &instruction->words);
    } else {
        STRV_ADD(&test, "CMD-SHELL", instruction->rest);
    }
    json_add_strings(check, "Test", &test);
    STRV_FOREACH (flag, &instruction->flags)
        if (add_check_option(check, flag, err) < 0)
            return -1;
    return 0;
}

static void set_command(struct planner *planner, const struct instruction *instruction)
{
    cJSON *settings = plan_settings(planner->stage);
    bool is_cmd = instruction->keyword == KEYWORD_CMD;
    AUTO_STRV struct strv argv = {0};
    plan_command(planner, instruction, instruction->rest, &argv);
    set_strings(settings, is_cmd ? "Cmd" : "Entrypoint", &argv);
    planner->has_command |= is_cmd;
    /* The base's command was meant for the base's entrypoint. */
    if (!planner->has_command)
        plan_set(settings, "Cmd", NULL);
}

/* WORKDIR, USER and STOPSIGNAL. */
static int set_word(const struct planner *planner, const struct instruction *instruction,
                    struct step *step, struct err *err)
{
    cJSON *settings = plan_settings(planner->stage);
    AUTO_FREE char *word = expand_word(&planner->scope, instruction->rest, err);
    if (!word)
        return -1;
    if (instruction->keyword == KEYWORD_USER) {
        set_string(settings, "User", word);
        return 0;
    }
    if (instruction->keyword == KEYWORD_STOPSIGNAL) {
        set_string(settings, "StopSignal", word);
        return service_parse_signal(word, err) < 0 ? -1 : 0;
    }
    AUTO_FREE char *directory = plan_path(planner, word);
    const char *user = json_string(settings, "User");
    set_string(settings, "WorkingDir", directory);
    step->kind = STEP_KIND_COPY;
    step->copy.owner = user && *user ? string_copy(user) : NULL;
    strv_add(&step->copy.directories, directory);
    return 0;
}

int plan_setting(struct planner *planner, const struct instruction *instruction, struct step *step,
                 struct err *err)
{
    cJSON *settings = plan_settings(planner->stage);
    switch (instruction->keyword) {
    case KEYWORD_ARG:
        return plan_arguments(planner, instruction, &planner->stage->arguments, err);
    case KEYWORD_ENV:
    case KEYWORD_LABEL:
        return set_pairs(planner, instruction, err);
    case KEYWORD_EXPOSE:
    case KEYWORD_VOLUME:
        return add_to_set(planner, instruction, err);
    case KEYWORD_HEALTHCHECK:
        return set_check(settings, instruction, err);
    case KEYWORD_CMD:
    case KEYWORD_ENTRYPOINT:
        set_command(planner, instruction);
        return 0;
    case KEYWORD_SHELL:
        set_strings(settings, "Shell", &instruction->words);
        return 0;
    case KEYWORD_MAINTAINER:
        set_string(planner->stage->config, "author", instruction->rest);
        return 0;
    case KEYWORD_ONBUILD:
        if (!json_get(settings, "OnBuild"))
            json_add(settings, "OnBuild", json_array());
        json_add_string(json_get(settings, "OnBuild"), NULL, instruction->rest);
        return 0;
    default:
        return set_word(planner, instruction, step, err);
    }
}
