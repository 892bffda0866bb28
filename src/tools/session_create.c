/* Making a sandbox for a tool call, from an image that the policy allows. */
#include <errno.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/log.h"
#include "cowfold/base/text.h"
#include "cowfold/spec/reference.h"
#include "cowfold/store/snapshot.h"
#include "cowfold/tools/policy.h"
#include "cowfold/tools/tool.h"

#define DEFAULT_IMAGE_PATIENCE 3000
#define DEFAULT_IMAGE_RETRY 60000

static void relay_progress(void *listener, const struct pull_progress *progress)
{
    const struct tool_call *call = listener;
    if (call->progress && progress)
        call->progress(call->listener, (progress->fetched + progress->unpacked) / 2,
                       progress->total, progress->title);
}

static int refuse_image(const char *reference, struct err *err)
{
    return err_set(
        err, ERR_POLICY,
        "Name an image that describe_environment lists, or ask the user to add --allow-image.",
        "the image '%.200s' is not allowed", reference);
}

struct sandbox_order session_order(const struct session *session, const struct settings *settings)
{
    return (struct sandbox_order){.settings = settings,
                                  .defaults = policy_default_limits(session->settings),
                                  .server = session->id,
                                  .persistent = settings->life.name != NULL,
                                  .keeps_work = true,
                                  .as_served = policy_is_unchanged(session->settings, settings)};
}

static int plan(struct tool_call *call, const struct settings *settings,
                struct pull_request *request, struct new_sandbox *sandbox, struct err *err)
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
    struct sandbox_order order = session_order(call->session, settings);
    order.image = *request;
    return sandbox_plan(call->task, &call->session->runtime, &order, sandbox, err);
}

static int plan_default(struct tool_call *call, const struct settings *settings,
                        struct new_sandbox *sandbox, struct err *err)
{
    struct session *session = call->session;
    struct pull_request request = {.reference = policy_default_image(session->settings),
                                   .patience = DEFAULT_IMAGE_PATIENCE,
                                   .stored_only = clock_now() < session->default_retry};
    if (plan(call, settings, &request, sandbox, err) == 0)
        return 0;
    /* A stored image that the host failed to read is not missing. */
    if (sandbox->bad_order || err_is_host_failure(err->number) || task_cancelled(call->task) ||
        !policy_allows_image(session->settings, IMAGE_HOST))
        return -1;
    AUTO_FREE char *cause = string_copy(err->cause);
    new_sandbox_done(sandbox);
    if (plan(call, settings, &(struct pull_request){.reference = IMAGE_HOST}, sandbox, err) < 0)
        return -1;
    if (!request.stored_only)
        session->default_retry = clock_deadline(DEFAULT_IMAGE_RETRY);
    strv_format(&sandbox->warnings,
                "the default image %s is not available (%s), so this sandbox uses `host`: this "
                "machine's own programs, with no way to install system packages.",
                request.reference, cause);
    return 0;
}

cJSON *session_make(struct tool_call *call, const struct settings *settings, const char *image,
                    struct err *err)
{
    AUTO_NEW_SANDBOX(sandbox);
    AUTO_STRV struct strv warnings = {0};
    if ((image ? plan(call, settings, &(struct pull_request){.reference = image}, &sandbox, err)
               : plan_default(call, settings, &sandbox, err)) < 0 ||
        sandbox_create(call->task, &call->session->runtime, &sandbox, false, err) < 0)
        return NULL;
    strv_add_all(&warnings, &call->session->warnings);
    strv_add_all(&warnings, &sandbox.warnings);
    cJSON *description = sandbox_summary(&sandbox.record, "running");
    json_add(description, "ports", TAKE(sandbox.description.ports));
    json_add_bool(description, "reused", false);
    json_add_strings(description, "warnings", &warnings);
    log_line(LOG_INFO, "created sandbox %s from %s", sandbox.record.id, sandbox.record.image.name);
    return description;
}
