#include "cowfold/store/limits.h"

#include <string.h>
#include <sys/resource.h>

#include "cowfold/base/text.h"
#include "cowfold/linux/privileges.h"
#include "cowfold/spec/ulimit.h"

void limits_expand_size(struct limit_settings *limits)
{
    static const struct {
        const char *name;
        double cpus;
        int64_t memory;
    } sizes[] = {{"small", 1, GIB}, {"medium", 2, 4 * GIB}, {"large", 4, 8 * GIB}};
    for (size_t i = 0; i < COUNT(sizes); i++) {
        if (!text_equal(limits->size, sizes[i].name))
            continue;
        limits->memory = limits->memory ? limits->memory : sizes[i].memory;
        limits->cpus = limits->cpus > 0 ? limits->cpus : sizes[i].cpus;
    }
    string_set(&limits->size, NULL);
}

static void wanted(const struct limit_settings *limits, bool used[CONTROLLERS])
{
    used[CONTROLLER_MEMORY] = limits->memory > 0;
    used[CONTROLLER_CPU] = limits->cpus > 0 || limits->cpu_shares > 0;
    used[CONTROLLER_PIDS] = limits->pids > 0;
}

void limits_controllers(const struct record *record, bool used[CONTROLLERS])
{
    wanted(&record->settings.limits, used);
}

static int refuse_capability(const char *name, uint64_t mask, struct err *err)
{
    if (!mask)
        return err_set(err, ERR_ARGUMENT, "Give one name from capabilities(7), such as CHOWN.",
                       "there is no capability '%.100s'", name);
    return err_set(err, ERR_POLICY,
                   mask == CAPABILITY(CAP_SYS_PTRACE)
                       ? "Leave it out: gdb, strace and the sanitizers work without it."
                   : mask == CAPABILITY(CAP_NET_ADMIN) || mask == CAPABILITY(CAP_NET_RAW)
                       ? "Leave it out, and shape the network from outside: see cowfold-network(7)."
                       : "Leave it out: start a web browser with --no-sandbox, and run a step that "
                         "mounts or that runs containers in a virtual machine.",
                   "--cap-add %.100s is refused: it would open more of the host's kernel to the "
                   "sandbox",
                   name);
}

int limits_for_commands(const struct hardening_settings *hardening, struct process_extras *extras,
                        struct strv *warnings, struct err *err)
{
    AUTO_FREE char *groups = strv_join(&hardening->groups, ":");
    *extras = (struct process_extras){0};
    STRV_FOREACH (group, &hardening->groups)
        if (!*group || strchr(group, ':') || strlen(groups) >= sizeof extras->groups)
            return err_set(err, ERR_ARGUMENT,
                           "Give one name or number each time, of up to 255 characters in all.",
                           "'%.100s' is not valid for --group-add", group);
    memcpy(extras->groups, groups, strlen(groups) + 1);
    STRV_FOREACH (text, &hardening->ulimits) {
        struct ulimit limit;
        struct rlimit own;
        if (ulimit_parse(text, &limit, err) < 0)
            return -1;
        extras->limited |= 1U << limit.resource;
        extras->limits[limit.resource][0] = limit.soft;
        extras->limits[limit.resource][1] = limit.hard;
        if (warnings && getrlimit(limit.resource, &own) == 0 && own.rlim_max < limit.hard)
            strv_format(warnings, "--ulimit %s is lowered to your own hard limit, %llu", text,
                        (unsigned long long)own.rlim_max);
    }
    return 0;
}

int limits_capabilities(const struct settings *settings, uint64_t *capabilities, struct err *err)
{
    uint64_t kept = PRIVILEGES_DEFAULT;
    STRV_FOREACH (name, &settings->hardening.cap_drop) {
        uint64_t mask = privileges_by_name(name);
        if (!mask)
            return err_set(err, ERR_ARGUMENT,
                           "Give --cap-drop ALL, or one name from capabilities(7), such as CHOWN.",
                           "there is no capability '%.100s'", name);
        kept &= ~mask;
    }
    STRV_FOREACH (name, &settings->hardening.cap_add) {
        uint64_t mask = privileges_by_name(name);
        if (!mask || (mask & ~PRIVILEGES_DEFAULT))
            return refuse_capability(name, mask, err);
        kept |= mask;
    }
    /* A file's capabilities would mean something on the host's side of a writable bind. */
    if (mount_settings_writable(&settings->mounts))
        kept &= ~CAPABILITY(CAP_SETFCAP);
    *capabilities = kept;
    return 0;
}

/* Sets record->enforced. A limit that is `required` and cannot be is an error. */
static int enforce(struct cgroup_host *host, const struct idmap *map, struct record *record,
                   const bool required[CONTROLLERS], struct strv *warnings, struct err *err)
{
    bool used[CONTROLLERS];
    bool *enforced[] = {&record->enforced.memory, &record->enforced.cpu, &record->enforced.pids};
    AUTO_STRV struct strv lacking = {0};
    uint64_t capabilities = 0;
    if (limits_capabilities(&record->settings, &capabilities, err) < 0)
        return -1;
    /* RLIMIT_NPROC counts each user id apart, so it is a true limit only where there is one. */
    bool one_user = idmap_is_single(map) || !((capabilities & CAPABILITY(CAP_SETUID)) ||
                                              record->settings.hardening.allow_setuid);
    limits_controllers(record, used);
    for (enum controller controller = 0; controller < CONTROLLERS; controller++) {
        const char *name = cgroup_controller_name(controller);
        if (used[controller])
            cgroup_host_prepare(host, record->settings.limits.cpu_shares);
        *enforced[controller] = (used[controller] && host->parents[controller]) ||
                                (controller == CONTROLLER_PIDS && one_user);
        if (*enforced[controller] || !used[controller])
            continue;
        if (required[controller]) {
            err_set(err, ERR_UNSUPPORTED, NULL, "cannot enforce the %s limit: %s", name,
                    host->obstacle.cause);
            return err_hint(err, "%s Or accept that with --limits best-effort.",
                            host->obstacle.hint);
        }
        strv_add(&lacking, name);
    }
    AUTO_FREE char *names = strv_join(&lacking, ", ");
    if (lacking.count > 0)
        strv_format(warnings, "limits that are not enforced (%s): %s. %s", names,
                    host->obstacle.cause, host->obstacle.hint);
    record->enforced.disk = record->settings.limits.disk > 0;
    return 0;
}

int limits_settle(struct cgroup_host *host, const struct idmap *map,
                  const struct limit_settings *defaults, struct record *record,
                  struct strv *warnings, struct err *err)
{
    struct limit_settings *limits = &record->settings.limits;
    bool required[CONTROLLERS] = {false};
    limits_expand_size(limits);
    if (!text_equal(limits->rule, "best-effort"))
        wanted(limits, required);
    limits->memory = limits->memory ? limits->memory : defaults->memory;
    limits->cpus = limits->cpus > 0 ? limits->cpus : defaults->cpus;
    limits->pids = limits->pids ? limits->pids : defaults->pids;
    limits->disk = limits->disk ? limits->disk : defaults->disk;
    if (text_equal(limits->rule, "strict"))
        wanted(limits, required);
    return enforce(host, map, record, required, warnings, err);
}

int limits_renew(struct cgroup_host *host, const struct idmap *map, struct record *record,
                 struct err *err)
{
    AUTO_STRV struct strv warnings = {0};
    bool binding = !text_equal(record->settings.limits.rule, "best-effort");
    const bool required[] = {binding && record->enforced.memory, binding && record->enforced.cpu,
                             binding && record->enforced.pids};
    return enforce(host, map, record, required, &warnings, err);
}

int limits_update(struct cgroup_host *host, const struct idmap *map, const struct update *update,
                  struct record *record, struct err *err)
{
    AUTO_STRV struct strv warnings = {0};
    const struct enforced before = record->enforced;
    const bool required[] = {update->memory > 0, update->cpus > 0, update->pids > 0};
    if (enforce(host, map, record, required, &warnings, err) < 0)
        return err_hint(err, "%s", host->obstacle.hint);
    /* A limit that held stays binding, even if whoever updates could not enforce it. */
    record->enforced.memory = before.memory || required[CONTROLLER_MEMORY];
    record->enforced.cpu = before.cpu || required[CONTROLLER_CPU];
    record->enforced.pids = before.pids || required[CONTROLLER_PIDS];
    return 0;
}
