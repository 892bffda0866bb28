/* The CI options, and what they mean before a job starts. */
#include <fcntl.h>

#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/spec/net_rule.h"
#include "job_report.h"

#define REPORT_MAX (64 * MIB)
#define OPTION(key, kind, field) ARG(key, kind, struct job_report_settings, field)

const struct arg job_report_args[] = {
    {OPTION("report", ARG_STRING, report), .value = "FILE",
     .help = "Write what the job used, changed and connected to, as JSON."},
    {OPTION("only-write", ARG_LIST, only_write), .value = "GLOB",
     .help = "Fail a job that changes anything else but /tmp. A glob is relative to /workspace, or "
             "absolute for what lies outside it."},
    {OPTION("fail-on-denied", ARG_BOOL, fail_on_denied),
     .help = "Fail a job that was denied a connection."},
    {OPTION("allow-from", ARG_LIST, allow_from), .value = "REPORT",
     .help = "Allow what a trusted run connected to, and nothing else but --allow."},
    {OPTION("apply", ARG_LIST, apply), .value = "GLOB",
     .help = "If the job succeeds, write these changes to the project on the host."},
    {OPTION("artifact", ARG_LIST, artifacts), .value = "GLOB:DIR",
     .help = "Copy what matches to this directory of the host, whatever the exit status."},
    {0},
};

static int add_connection(const cJSON *connection, struct net_settings *network,
                          struct strv *warnings, struct err *err)
{
    AUTO_RULES struct net_rules parsed = {0};
    const char *rule = json_string(connection, "rule");
    const char *method = json_string(connection, "method");
    if (!rule)
        return err_set(err, ERR_ARGUMENT, "Give each a `rule` that --allow would take.",
                       "an allowed connection has no rule");
    const char *host_port = text_after(rule, NET_HOST_NAME ":");
    if (!host_port && net_rules_add(&parsed, rule, err) < 0)
        return -1;
    struct strv *list = host_port ? &network->host_ports : &network->allow;
    if (!strv_contains(list, host_port ? host_port : rule))
        strv_add(list, host_port ? host_port : rule);
    /* Methods hold for every URL rule at once, so only the operator widens them. */
    if (method && !network->methods && !text_equal(method, "GET") && !text_equal(method, "HEAD"))
        strv_format(warnings, "the report has a %s to %s, which needs --allow-methods", method,
                    rule);
    return 0;
}

static int read_report(const char *path, struct net_settings *network, struct strv *warnings,
                       struct err *err)
{
    AUTO_JSON cJSON *report = json_read_file(AT_FDCWD, path, REPORT_MAX, err);
    const cJSON *connections = json_get(report, "connections");
    const cJSON *allowed = json_get(connections, "allowed");
    const cJSON *connection;
    if (!report)
        return -1;
    if (!cJSON_IsArray(allowed) || cJSON_GetArraySize(allowed) > ARGS_ITEMS_MAX)
        return err_set(err, ERR_ARGUMENT, "Name a file that `cowfold run --report` wrote.",
                       "'%s' has no list of up to %d allowed connections", path, ARGS_ITEMS_MAX);
    if (json_bool(connections, "truncated"))
        return err_set(err, ERR_ARGUMENT, "Give the rules with --allow.",
                       "the list of connections in '%s' was cut short", path);
    cJSON_ArrayForEach (connection, allowed)
        if (add_connection(connection, network, warnings, err) < 0)
            return err_prefix(err, "%s", path);
    return 0;
}

int job_report_allow_from(const struct job_report_settings *asked, struct net_settings *network,
                          struct strv *warnings, struct err *err)
{
    if (asked->allow_from.count == 0)
        return 0;
    if (text_equal(network->mode, "public") || text_equal(network->mode, "bridge"))
        return err_set(err, ERR_ARGUMENT, "Give --network allowlist.",
                       "--allow-from would restrict nothing, as the network is public");
    /* A run that connected to nothing gives an empty list, not the public default. */
    if (!network->mode)
        network->mode = string_copy("allowlist");
    STRV_FOREACH (path, &asked->allow_from)
        if (read_report(path, network, warnings, err) < 0)
            return -1;
    return 0;
}

/* Leaves each relative to /workspace if it lies there, as the paths of changes are. */
static int tidy_globs(const char *option, struct strv *globs, bool outside, struct err *err)
{
    for (size_t i = 0; i < globs->count; i++) {
        AUTO_FREE char *tidy = *globs->items[i] ? path_tidy(globs->items[i]) : NULL;
        const char *inside = tidy && *tidy == '/' ? path_within(tidy, WORKSPACE) : tidy;
        if (!inside && !(tidy && outside))
            return err_set(err, ERR_ARGUMENT, "Give a glob relative to /workspace, such as 'dist'.",
                           "--%s '%.200s' names nothing in /workspace", option, globs->items[i]);
        string_set(&globs->items[i], !inside ? tidy : *inside ? inside : ".");
    }
    return 0;
}

int job_report_check(struct job_report_settings *asked, const struct settings *settings,
                     struct err *err)
{
    if (tidy_globs("only-write", &asked->only_write, true, err) < 0 ||
        tidy_globs("apply", &asked->apply, false, err) < 0)
        return -1;
    if (asked->apply.count && !mount_settings_holds_changes(&settings->mounts))
        return err_set(err, ERR_ARGUMENT, "Give --project DIR, in the mode overlay or copy.",
                       "--apply needs a project whose changes the sandbox holds");
    if (asked->fail_on_denied && !net_settings_connects(&settings->network))
        return err_set(err, ERR_ARGUMENT,
                       "Give --network allowlist with no rule, which denies and records each.",
                       "--fail-on-denied cannot see attempts to connect when the network is none");
    return 0;
}
