#include "cowfold/spec/update.h"

#include "cowfold/base/text.h"

const struct arg update_fields[] = {
    {ARG("allow", ARG_LIST, struct update, allow), .value = "RULE",
     .help = "Also allow a HOST[:PORT], *.DOMAIN, address, CIDR, URL prefix or preset."},
    {ARG("memory", ARG_SIZE, struct update, memory), .letter = 'm', .value = "SIZE", .min = 6 * MIB,
     .max = 65536 * GIB, .help = "The new limit on memory."},
    {ARG("cpus", ARG_NUMBER, struct update, cpus), .value = "N", .min = 0.01, .max = 4096,
     .help = "The new limit on CPU time, in processors."},
    {ARG("pids-limit", ARG_INTEGER, struct update, pids), .value = "N", .min = 1, .max = 4194304,
     .help = "The new limit on processes and threads."},
    {ARG("disk", ARG_SIZE, struct update, disk), .value = "SIZE", .min = MIB, .max = 65536 * GIB,
     .help = "The new limit on what the sandbox writes."},
    {ARG("trial", ARG_BOOL, struct update, trial), .flags = ARG_INTERNAL},
    {0},
};

bool update_is_empty(const struct update *update)
{
    return !update->allow.count && !update->memory && update->cpus == 0 && !update->pids &&
           !update->disk;
}

/* Returns `given`. */
static bool note(struct limit_settings *limits, const char *name, bool given)
{
    if (given && !strv_contains(&limits->updated, name))
        strv_add(&limits->updated, name);
    return given;
}

int update_apply(const struct update *update, struct settings *settings, struct err *err)
{
    struct limit_settings *limits = &settings->limits;
    if (note(limits, "memory", update->memory))
        limits->memory = update->memory;
    if (note(limits, "cpus", update->cpus > 0))
        limits->cpus = update->cpus;
    if (note(limits, "pids-limit", update->pids))
        limits->pids = update->pids;
    if (note(limits, "disk", update->disk))
        limits->disk = update->disk;
    return net_settings_grant(&settings->network, &update->allow, err);
}

void update_undo(struct settings *settings, const struct limit_settings *usual)
{
    struct limit_settings *limits = &settings->limits;
    if (strv_contains(&limits->updated, "memory"))
        limits->memory = usual->memory;
    if (strv_contains(&limits->updated, "cpus"))
        limits->cpus = usual->cpus;
    if (strv_contains(&limits->updated, "pids-limit"))
        limits->pids = usual->pids;
    if (strv_contains(&limits->updated, "disk"))
        limits->disk = usual->disk;
    strv_done(&limits->updated);
    strv_done(&settings->network.granted);
}
