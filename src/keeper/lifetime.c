#include "lifetime.h"

#include <sched.h>

#include "cowfold/base/fd.h"
#include "cowfold/store/main_state.h"

/* How often a sandbox with an idle timeout is looked at while it is busy. */
#define BUSY_RECHECK 1000
/* A kept sandbox has no owner to stop it once a person has looked at it. */
#define KEPT_IDLE 60000
/* Nor has one that was started only for the files that its main process left. */
#define EXITED_IDLE 5000

struct lifetime {
    const struct store *store;
    struct record *record;
    struct processes *processes;
    struct loop *loop;
    int signals;
    int lifeline;
    int init_ended;
    struct task_condition init_changed;
    const char *end_reason;
    bool discard;
    bool retired;
    int64_t stops_after;    /* so long idle, it stops; or 0 */
    struct buf end_waiters; /* sockets, as ints */
};

struct lifetime *lifetime_new(const struct store *store, struct record *record,
                              struct processes *processes, struct loop *loop)
{
    struct lifetime *lifetime = memory_new(sizeof *lifetime);
    *lifetime = (struct lifetime){store, record,           processes,
                                  loop,  .init_ended = -1, .discard = !record_lasts(record)};
    return lifetime;
}

void lifetime_end(struct lifetime *lifetime, bool discard, const char *reason)
{
    lifetime->discard |= discard;
    if (!lifetime->end_reason)
        lifetime->end_reason = reason;
    loop_cancel(lifetime->loop);
}

static bool is_busy(const struct lifetime *lifetime)
{
    return processes_are_in_demand(lifetime->processes) || !processes_are_idle(lifetime->processes);
}

bool lifetime_is_spare(const struct lifetime *lifetime)
{
    return lifetime->record->kept && !is_busy(lifetime);
}

bool lifetime_retire(struct lifetime *lifetime)
{
    if (record_lasts(lifetime->record) || is_busy(lifetime) ||
        record_retire(lifetime->store, lifetime->record) < 0)
        return false;
    lifetime->retired = true;
    lifetime_end(lifetime, true, "was removed");
    /* Clearing up must not get ahead of a front that has only to exit. */
    sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0});
    return true;
}

/* Ends the sandbox if its time is up. Otherwise returns when to look again. */
static int64_t check_timeouts(struct lifetime *lifetime)
{
    const struct life_settings *life = &lifetime->record->settings.life;
    int64_t now = clock_now();
    int64_t expiry =
        life->ttl ? now + lifetime->record->created + life->ttl - clock_wall() : NO_DEADLINE;
    if (expiry <= now)
        lifetime_end(lifetime, true, "reached its time to live");
    int64_t after = lifetime->stops_after;
    bool stops = after && (!life->idle_timeout || life->idle_timeout > after);
    int64_t idle_timeout = stops ? after : life->idle_timeout;
    if (!idle_timeout)
        return expiry;
    if (processes_are_in_demand(lifetime->processes) || !processes_are_resting(lifetime->processes))
        processes_note_use(lifetime->processes);
    int64_t look = processes_last_use(lifetime->processes) + idle_timeout;
    if (look <= now)
        lifetime_end(lifetime, !stops, "was idle for too long");
    /* Nothing tells us when a background child exits, so the idle time starts at the last look. */
    int64_t step = idle_timeout / 10 > BUSY_RECHECK ? idle_timeout / 10 : BUSY_RECHECK;
    look = now + step < look ? now + step : look;
    return look < expiry ? look : expiry;
}

static void watch(struct task *task, void *opaque)
{
    static const char *const reasons[] = {"was stopped by a signal", "lost its creator",
                                          "lost its init"};
    struct lifetime *lifetime = opaque;
    for (;;) {
        struct pollfd fds[] = {{lifetime->signals, POLLIN, 0},
                               {lifetime->lifeline, POLLIN, 0},
                               {lifetime->init_ended, POLLIN, 0}};

        if (task_await(task, &lifetime->init_changed, fds, COUNT(fds), check_timeouts(lifetime)) <
            0)
            return;
        /* An init that has been halted meanwhile is not lost. */
        for (size_t i = 0; i < COUNT(fds) - (lifetime->init_ended < 0); i++)
            if (fds[i].revents)
                lifetime_end(lifetime, false, reasons[i]);
    }
}

void lifetime_watch(struct lifetime *lifetime, int signals, int lifeline)
{
    AUTO_MAIN_STATE struct main_state state = {0};
    main_state_read(lifetime->store, lifetime->record, &state, &(struct err){0});
    lifetime->stops_after = lifetime->record->kept ? KEPT_IDLE : state.started ? EXITED_IDLE : 0;
    lifetime->signals = signals;
    lifetime->lifeline = lifeline;
    task_start(lifetime->loop, watch, lifetime);
}

void lifetime_watch_init(struct lifetime *lifetime, int ended)
{
    lifetime->init_ended = ended;
    task_notify(&lifetime->init_changed);
}

const char *lifetime_end_reason(const struct lifetime *lifetime)
{
    return lifetime->end_reason;
}

bool lifetime_discards(const struct lifetime *lifetime)
{
    return lifetime->discard;
}

bool lifetime_is_retired(const struct lifetime *lifetime)
{
    return lifetime->retired;
}

void lifetime_add_waiter(struct lifetime *lifetime, int socket)
{
    buf_add(&lifetime->end_waiters, &socket, sizeof socket);
}

void lifetime_tell_waiters(struct lifetime *lifetime)
{
    for (size_t at = 0; at < lifetime->end_waiters.length; at += sizeof(int))
        fd_close((int *)(lifetime->end_waiters.data + at));
}
