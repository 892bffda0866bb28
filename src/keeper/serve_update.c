/* Changing the rules and limits of a live sandbox: all of them, or none.
 *
 * Limits can be put back, and a rule cannot, since a connection may already have used it. So the
 * order is the limits, the record, and last the rules. */
#include "connection.h"
#include "cowfold/base/log.h"

static struct cgroup_limits cgroup_part(const struct update *update)
{
    return (struct cgroup_limits){
        .memory = update->memory, .cpus = update->cpus, .pids = update->pids};
}

static int check(struct task *task, const struct keeper *keeper, const struct update *update,
                 struct err *err)
{
    const struct cgroup_limits limits = cgroup_part(update);
    if (network_check_rules(keeper->network, &update->allow, err) < 0 ||
        disk_watch_check_limit(task, keeper->disk, update->disk, err) < 0)
        return -1;
    return cgroup_check_change(keeper->cgroup, &limits, err);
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
    const struct limit_settings *own = &keeper->record->settings.limits;
    const struct cgroup_limits limits = {.memory = update->memory ? own->memory : 0,
                                         .cpus = update->cpus > 0 ? own->cpus : 0,
                                         .pids = update->pids ? own->pids : 0};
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
    const struct cgroup_limits limits = cgroup_part(update);
    AUTO_JSON cJSON *copy = record_to_json(keeper->record);
    AUTO_RECORD struct record other = {0};
    if (record_from_json(copy, &other, err) < 0 || update_apply(update, &other.settings, err) < 0 ||
        check(connection->task, keeper, update, err) < 0 || connection_check(connection, err) < 0)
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
