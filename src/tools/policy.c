#include "cowfold/tools/policy.h"

#include "cowfold/base/text.h"
#include "cowfold/spec/reference.h"
#include "cowfold/store/limits.h"

#define USUAL_MEMORY (512 * MIB)
#define USUAL_PIDS 256
#define USUAL_DISK (10 * GIB)
#define MOST_MEMORY (8 * GIB)
#define MOST_CPUS 4
#define MOST_SANDBOXES 1024
#define MOST_SNAPSHOTS 1024

const char *policy_default_image(const struct settings *policy)
{
    return policy->server.default_image ? policy->server.default_image : POLICY_DEFAULT_IMAGE;
}

struct limit_settings policy_most_limits(const struct settings *policy)
{
    const struct limit_settings *given = &policy->limits;
    struct limit_settings most = {.memory = policy->server.max_memory,
                                  .cpus = policy->server.max_cpus,
                                  .pids = given->pids ? given->pids : LIMITS_DEFAULT_PROCESSES,
                                  .disk = given->disk};
    if (!most.memory)
        most.memory = given->memory > MOST_MEMORY ? given->memory : MOST_MEMORY;
    if (most.cpus == 0)
        most.cpus = given->cpus > MOST_CPUS ? given->cpus : MOST_CPUS;
    return most;
}

struct limit_settings policy_default_limits(const struct settings *policy)
{
    struct limit_settings most = policy_most_limits(policy);
    return (struct limit_settings){.memory =
                                       most.memory < USUAL_MEMORY ? most.memory : USUAL_MEMORY,
                                   .cpus = most.cpus < 1 ? most.cpus : 1,
                                   .pids = USUAL_PIDS,
                                   .disk = USUAL_DISK};
}

struct limit_settings policy_usual_limits(const struct settings *policy)
{
    const struct limit_settings *given = &policy->limits;
    struct limit_settings usual = policy_default_limits(policy);
    usual.memory = given->memory ? given->memory : usual.memory;
    usual.cpus = given->cpus > 0 ? given->cpus : usual.cpus;
    usual.pids = given->pids ? given->pids : usual.pids;
    usual.disk = given->disk ? given->disk : usual.disk;
    return usual;
}

int64_t policy_most_sandboxes(const struct settings *policy)
{
    return policy->server.max_sandboxes ? policy->server.max_sandboxes : MOST_SANDBOXES;
}

int64_t policy_most_snapshots(const struct settings *policy)
{
    return policy->server.max_snapshots ? policy->server.max_snapshots : MOST_SNAPSHOTS;
}

/* A sandbox that was made early must not differ from a new one. */
static int check_pool(const struct settings *settings, struct err *err)
{
    const struct life_settings *life = &settings->life;
    if (settings->server.pool && (life->name || life->ttl || life->idle_timeout ||
                                  text_equal(settings->mounts.project_mode, "copy")))
        return err_set(
            err, ERR_ARGUMENT, "Leave out one of them.",
            "--pool does not go with --name, --ttl, --idle-timeout or --project-mode copy");
    return 0;
}

int policy_check(const struct settings *policy, struct err *err)
{
    struct limit_settings most = policy_most_limits(policy);
    if (policy->limits.memory > most.memory)
        return err_set(err, ERR_ARGUMENT, "Lower one, or raise the other.",
                       "--memory is above --max-memory");
    if (policy->limits.cpus > most.cpus)
        return err_set(err, ERR_ARGUMENT, "Lower one, or raise the other.",
                       "--cpus is above --max-cpus");
    return check_pool(policy, err) < 0
               ? -1
               : reference_check_prefixes(&policy->server.allow_images, err);
}

static int refuse(const char *argument, double asked, double most, const char *flag,
                  struct err *err)
{
    err_set(err, ERR_POLICY, NULL, "%s of %.15g is above this server's limit of %.15g", argument,
            asked, most);
    return err_hint(err, "Use less, or ask the user to raise %s.", flag);
}

static int choose(int64_t *value, int64_t asked, int64_t most, int64_t unit, const char *argument,
                  const char *flag, struct err *err)
{
    int64_t asked_units = asked / unit;
    int64_t most_units = most / unit;
    if (most && asked > most)
        return refuse(argument, (double)asked_units, (double)most_units, flag, err);
    *value = asked ? asked : *value;
    return 0;
}

int policy_choose(struct settings *settings, struct limit_settings *limits,
                  const struct life_settings *life, struct err *err)
{
    const struct limit_settings most = policy_most_limits(settings);
    struct limit_settings *chosen = &settings->limits;
    limits_expand_size(limits);
    if (limits->cpus > most.cpus)
        return refuse("cpuLimit", limits->cpus, most.cpus, "--max-cpus", err);
    chosen->cpus = limits->cpus > 0 ? limits->cpus : chosen->cpus;
    if (choose(&chosen->memory, limits->memory, most.memory, MIB, "memoryLimitMb", "--max-memory",
               err) < 0 ||
        choose(&chosen->pids, limits->pids, most.pids, 1, "pidsLimit", "--pids-limit", err) < 0 ||
        choose(&chosen->disk, limits->disk, most.disk, MIB, "diskLimitMb", "--disk", err) < 0 ||
        choose(&settings->life.ttl, life->ttl, settings->life.ttl, 1, "ttlMs", "--ttl", err) < 0 ||
        choose(&settings->life.idle_timeout, life->idle_timeout, settings->life.idle_timeout, 1,
               "idleTimeoutMs", "--idle-timeout", err) < 0)
        return -1;
    if (life->name)
        string_set(&settings->life.name, life->name);
    /* The operator's labels stay, since `gc` may rely on them. */
    strv_put_beneath(&settings->life.labels, &life->labels);
    return 0;
}

int policy_choose_runtime(struct settings *settings, const char *asked, struct err *err)
{
    char **runtime = &settings->hardening.runtime;
    if (asked && !settings_runtime_reaches(asked, *runtime))
        return err_set(err, ERR_POLICY, "Leave runtime out, or ask the user to change --runtime.",
                       "this server runs every sandbox under %s", settings_runtime(*runtime));
    if (asked && !settings_runtime_reaches(*runtime, asked))
        string_set(runtime, asked);
    return 0;
}

bool policy_is_unchanged(const struct settings *policy, const struct settings *settings)
{
    AUTO_JSON cJSON *usual = settings_to_json(policy, GROUPS_SANDBOX);
    AUTO_JSON cJSON *asked = settings_to_json(settings, GROUPS_SANDBOX);
    return cJSON_Compare(usual, asked, true);
}

int policy_timeout(const struct settings *policy, int64_t asked, int64_t usual, int64_t *timeout,
                   struct err *err)
{
    *timeout = policy->process.timeout ? policy->process.timeout : usual;
    return choose(timeout, asked, policy->process.timeout, 1, "timeoutMs", "--timeout", err);
}

bool policy_allows_image(const struct settings *policy, const char *reference)
{
    const struct strv *allowed = &policy->server.allow_images;
    if (allowed->count == 0 || text_equal(reference, policy->server.default_image))
        return true;
    if (text_equal(reference, IMAGE_HOST))
        return strv_contains(allowed, IMAGE_HOST);
    return reference_check_call(reference, allowed, false, &(bool){false}, &(struct err){0}) == 0;
}

/* A sandbox that a person made with no limit is theirs to offer, unless this operator set one. */
static bool limit_within(double value, double most, bool set_by_operator)
{
    return value == 0 ? !set_by_operator : most == 0 || value <= most;
}

static bool limits_within(const struct settings *policy, const struct limit_settings *limits)
{
    const struct limit_settings most = policy_most_limits(policy);
    const struct limit_settings *given = &policy->limits;
    return limit_within((double)limits->memory, (double)most.memory,
                        given->memory || policy->server.max_memory) &&
           limit_within(limits->cpus, most.cpus, given->cpus > 0 || policy->server.max_cpus > 0) &&
           limit_within((double)limits->pids, (double)most.pids, given->pids) &&
           limit_within((double)limits->disk, (double)most.disk, given->disk);
}

static bool hardening_within(const struct settings *policy, const struct settings *settings)
{
    uint64_t allowed = 0;
    uint64_t kept = 0;
    struct err unused;
    return limits_capabilities(policy, &allowed, &unused) == 0 &&
           limits_capabilities(settings, &kept, &unused) == 0 && !(kept & ~allowed) &&
           (!policy->hardening.read_only || settings->hardening.read_only) &&
           (policy->hardening.allow_setuid || !settings->hardening.allow_setuid) &&
           (!policy->process.user || text_equal(policy->process.user, settings->process.user));
}

bool policy_admits(const struct settings *policy, const struct record *record)
{
    const struct settings *settings = &record->settings;
    return mount_settings_within(&settings->mounts, &policy->mounts) &&
           net_settings_within(&settings->network, &policy->network) &&
           policy_allows_image(policy, record->image.name) &&
           limits_within(policy, &settings->limits) && hardening_within(policy, settings);
}

void policy_undo_updates(const struct settings *policy, struct settings *settings)
{
    const struct limit_settings usual = policy_usual_limits(policy);
    update_undo(settings, &usual);
}

bool policy_admits_as_made(const struct settings *policy, const struct record *record)
{
    struct record made = {.image = record->image};
    settings_copy(&record->settings, &made.settings);
    policy_undo_updates(policy, &made.settings);
    bool admitted = policy_admits(policy, &made);
    settings_done(&made.settings);
    return admitted;
}

bool policy_admits_running(const struct settings *policy, const struct settings *settings)
{
    const struct life_settings *life = &settings->life;
    const struct life_settings *most = &policy->life;
    return settings_runtime_reaches(settings->hardening.runtime, policy->hardening.runtime) &&
           limit_within((double)life->ttl, (double)most->ttl, most->ttl) &&
           limit_within((double)life->idle_timeout, (double)most->idle_timeout, most->idle_timeout);
}
