/* Making a sandbox for a tool call, from an image that the policy allows. */
#include <errno.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/log.h"
#include "cowfold/base/text.h"
#include "cowfold/spec/reference.h"
#include "cowfold/store/limits.h"
#include "cowfold/store/snapshot.h"
#include "cowfold/tools/policy.h"
#include "cowfold/tools/tool.h"

#define DEFAULT_IMAGE_PATIENCE 3000
#define DEFAULT_IMAGE_RETRY 60000

static void relay_progress(void *listener, int64_t done, int64_t total, const char *message)
{
    const struct tool_call *call = listener;
    if (call->progress)
        call->progress(call->listener, done, total, message);
}

static int refuse_image(const char *reference, struct err *err)
{
    return err_set(
        err, ERR_POLICY,
        "Name an image that describe_environment lists, or have the operator add --allow-image.",
        "the image '%.200s' is not allowed", reference);
}

static int obtain(struct tool_call *call, struct pull_request *request, struct record *record,
                  struct strv *warnings, struct err *err)
{
    const struct settings *policy = call->session->settings;
    const struct strv *allowed = &policy->server.allow_images;
    const char *reference = request->reference;
    bool may_pull = true;
    request->settings = &policy->pull;
    request->progress = relay_progress;
    request->listener = call;
    if (text_after(reference, SNAPSHOT_PREFIX)) {
        if (session_check_snapshot(call->session, snapshot_name(reference), err) < 0)
            return -1;
    } else if (text_equal(reference, IMAGE_HOST) ||
               text_equal(reference, policy_default_image(policy))) {
        if (!policy_allows_image(policy, reference))
            return refuse_image(reference, err);
    } else {
        if (reference_check_call(reference, allowed, text_equal(policy->network.mode, "public"),
                                 &may_pull, err) < 0)
            return -1;
        request->public_only = allowed->count == 0;
    }
    request->stored_only |= !may_pull;
    return sandbox_choose_image(call->task, &call->session->runtime, request, record, warnings,
                                err);
}

static int obtain_default(struct tool_call *call, struct record *record, struct strv *warnings,
                          struct err *err)
{
    struct session *session = call->session;
    struct pull_request request = {.reference = policy_default_image(session->settings),
                                   .patience = DEFAULT_IMAGE_PATIENCE,
                                   .stored_only = clock_now() < session->default_retry};
    if (obtain(call, &request, record, warnings, err) == 0)
        return 0;
    /* A stored image that the host failed to read is not missing. */
    if (err_is_host_failure(err->number) || task_cancelled(call->task) ||
        !policy_allows_image(session->settings, IMAGE_HOST))
        return -1;
    if (!request.stored_only)
        session->default_retry = clock_deadline(DEFAULT_IMAGE_RETRY);
    strv_format(warnings,
                "the default image %s is not available (%s), so this sandbox uses `host`: this "
                "machine's own "
                "programs, with no way to install system packages.",
                request.reference, err->cause);
    image_done(&record->image);
    return obtain(call, &(struct pull_request){.reference = IMAGE_HOST}, record, warnings, err);
}

cJSON *session_make(struct tool_call *call, const struct settings *settings, const char *image,
                    struct err *err)
{
    struct session *session = call->session;
    AUTO_STRV struct strv warnings = {0};
    strv_add_all(&warnings, &session->warnings);
    struct runtime *runtime = &session->runtime;
    const struct limit_settings defaults = policy_default_limits(session->settings);
    AUTO_RECORD struct record record = {.server = string_copy(session->id),
                                        .persistent = settings->life.name != NULL};
    settings_copy(settings, &record.settings);
    if (limits_settle(&runtime->cgroups, &runtime->store.map, &defaults, &record, &warnings, err) <
            0 ||
        (image ? obtain(call, &(struct pull_request){.reference = image}, &record, &warnings, err)
               : obtain_default(call, &record, &warnings, err)) < 0)
        return NULL;
    AUTO_JSON cJSON *live = sandbox_create(call->task, runtime, &record, err);
    if (!live)
        return NULL;
    cJSON *description = sandbox_summary(&record, "running");
    json_move(description, live, "ports");
    json_add_bool(description, "reused", false);
    json_add_strings(description, "warnings", &warnings);
    log_line(LOG_INFO, "created sandbox %s from %s", record.id, record.image.name);
    return description;
}
