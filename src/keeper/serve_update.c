/* Changing the rules and limits of a live sandbox: all of them, or none.
 *
 * Limits can be put back, and a rule cannot, since a connection may already have used it. So the
 * order is the limits, the record, and last the rules. */
#include "connection.h"
#include "cowfold/base/log.h"

/* Those of `from` that the update names, with the back end's own needs on top. */
static struct cgroup_limits cgroup_part(const struct keeper *keeper, const struct update *update,
                                        const struct limit_settings *from)
{
    return keeper->backend->operations->limits(
        &(struct limit_settings){.memory = update->memory ? from->memory : 0,
                                 .cpus = update->cpus > 0 ? from->cpus : 0,
                                 .pids = update->pids ? from->pids : 0});
}

static int check(struct task *task, const struct keeper *keeper, const struct update *update,
                 const struct cgroup_limits *limits, struct err *err)
{
    if (update->pids && keeper->backend->operations->pids_are_fixed)
        return err_set(err, ERR_UNSUPPORTED,
                       "A named sandbox takes a new limit while it is stopped: see `cowfold stop`.",
                       "the %s runtime cannot change --pids-limit while a sandbox runs",
                       settings_runtime(keeper->record->settings.hardening.runtime));
    if (network_check_rules(keeper->network, &update->allow, err) < 0 ||
        disk_watch_check_limit(task, keeper->disk, update->disk, err) < 0)
        return -1;
    return cgroup_check_change(keeper->cgroup, limits, err);
}

/* Exchanges all that an update changes. Other parts hold pointers into the rest of the record. */
static void exchange(struct record *record, struct record *other)
{
    const struct record was = *record;
    record->settings.limits = other->settings.limits;
    record->settings.network.granted = other->settings.network.granted;
    record->enforced = other->enforced;
    other->settings.limits = was.settings.limits;
    other->settings.network.granted = was.settings.network.granted;
    other->enforced = was.enforced;
}

static void put_back(const struct keeper *keeper, const struct update *update, bool written)
{
    const struct cgroup_limits limits =
        cgroup_part(keeper, update, &keeper->record->settings.limits);
    struct err err;
    if (cgroup_change(keeper->cgroup, &limits, &err) < 0)
        log_err(&err);
    if (written && record_write(keeper->store, keeper->record, &err) < 0)
        log_err(&err);
}

static int update_in_gate(const struct connection *connection, const struct update *update,
                          struct err *err)
{
    const struct keeper *keeper = connection->keeper;
    AUTO_JSON cJSON *copy = record_to_json(keeper->record);
    AUTO_RECORD struct record other = {0};
    if (record_from_json(copy, &other, err) < 0 || update_apply(update, &other.settings, err) < 0)
        return -1;
    const struct cgroup_limits limits = cgroup_part(keeper, update, &other.settings.limits);
    if (check(connection->task, keeper, update, &limits, err) < 0 ||
        connection_check(connection, err) < 0)
        return -1;
    if (update->trial)
        return 0;
    other.enforced.disk = other.settings.limits.disk > 0;
    if (cgroup_change(keeper->cgroup, &limits, err) < 0 ||
        record_write(keeper->store, &other, err) < 0) {
        put_back(keeper, update, false);
        return -1;
    }
    exchange(keeper->record, &other);
    if (update->allow.count == 0 || network_take_rules(connection->task, keeper->network, err) == 0)
        return 0;
    exchange(keeper->record, &other);
    put_back(keeper, update, true);
    return -1;
}

int serve_update(struct connection *connection, const struct update *request, struct nothing *reply,
                 struct err *err)
{
    (void)reply;
    if (connection_lock_gate(connection, err) < 0)
        return -1;
    int result = update_in_gate(connection, request, err);
    processes_unlock_gate(connection->keeper->processes);
    return result;
}
