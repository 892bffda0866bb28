#include "cowfold/tools/pool.h"

#include <sys/param.h>

#include "cowfold/base/log.h"
#include "cowfold/base/text.h"
#include "cowfold/tools/policy.h"

#define IDLE_TIME 300000
#define REST_LEAST 20
#define REST_MOST 100

static bool has_room(const struct session *session)
{
    int64_t ready = cJSON_GetArraySize(session->pool.ready);
    return ready < session->settings->server.pool &&
           ready + (int64_t)(session->sandboxes.count + session->creating) <
               policy_most_sandboxes(session->settings);
}

static void drop_all(struct task *task, struct session *session)
{
    struct err err;
    while (!task_cancelled(task) && session->pool.ready->child) {
        AUTO_JSON cJSON *description = cJSON_DetachItemFromArray(session->pool.ready, 0);
        if (sandbox_destroy(task, &session->runtime, json_string(description, "sandboxId"), &err) <
                0 &&
            !task_cancelled(task))
            log_err(&err);
    }
}

static void expire(struct task *task, void *opaque)
{
    struct session *session = opaque;
    while (clock_now() < session->pool.wanted + IDLE_TIME &&
           task_poll(task, NULL, 0, session->pool.wanted + IDLE_TIME) == 0)
        continue;
    session->pool.expiring = false;
    drop_all(task, session);
}

/* Leaves the processors to the first command of the one that was taken. Where a start is slow, so
 * is that command. */
static int rest(struct task *task, const struct pool *pool)
{
    int64_t time = MIN(MAX(pool->start_time / 3, REST_LEAST), REST_MOST);
    return task_poll(task, NULL, 0, clock_deadline(time));
}

static void refill(struct task *task, void *opaque)
{
    struct session *session = opaque;
    struct tool_call call = {.task = task, .session = session};
    struct err err;
    while (rest(task, &session->pool) == 0 && has_room(session)) {
        int64_t began = clock_now();
        cJSON *description = session_open(task, session, &err) < 0
                                 ? NULL
                                 : session_make(&call, session->settings, NULL, &err);
        session->pool.start_time = clock_now() - began;
        /* A call that finds the pool empty makes its own, and hears of the failure. */
        if (!json_add(session->pool.ready, NULL, description))
            break;
    }
    session->pool.filling = false;
}

void pool_fill(struct session *session, struct loop *loop)
{
    struct pool *pool = &session->pool;
    if (!session->settings->server.pool)
        return;
    pool->wanted = clock_now();
    if (!pool->filling)
        task_start(loop, refill, session);
    if (!pool->expiring)
        task_start(loop, expire, session);
    pool->filling = pool->expiring = true;
}

static bool is_default_kind(const struct settings *policy, const struct settings *settings,
                            const char *image, const cJSON *description)
{
    return (!image || text_equal(image, json_string(description, "image"))) &&
           policy_is_unchanged(policy, settings);
}

cJSON *pool_take(const struct tool_call *call, const struct settings *settings, const char *image)
{
    struct session *session = call->session;
    cJSON *ready = session->pool.ready;
    pool_fill(session, task_loop(call->task));
    while (ready->child && is_default_kind(session->settings, settings, image, ready->child)) {
        AUTO_JSON cJSON *description = cJSON_DetachItemFromArray(ready, 0);
        /* A person may have removed it. */
        if (record_is_running(&session->runtime.store, json_string(description, "sandboxId")))
            return TAKE(description);
    }
    return NULL;
}
