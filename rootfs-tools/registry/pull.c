#include "pull.h"

#include <string.h>

#include "../oci/install.h"
#include "cowfold/base/clock.h"
#include "cowfold/store/image.h"
#include "docker_engine.h"
#include "download.h"

static int pull_from(struct image_job *job, const struct reference *reference, const char *mirror,
                     cJSON *entries, struct err *err)
{
    AUTO_REGISTRY(registry);
    AUTO_MANIFEST struct manifest manifest = {0};
    strv_add(&manifest.names, reference->name);
    manifest.source = string_format("%s/%s", reference->registry, reference->repository);
    if (registry_open(&registry, job, reference, mirror, err) < 0 ||
        registry_resolve(&registry, &manifest, err) < 0 ||
        image_job_check_platform(job, manifest.platform, err) < 0 ||
        download_stage(&registry, &manifest, err) < 0)
        return -1;
    return install_commit(job, &manifest, entries, err);
}

static int pull_natively(struct image_job *job, const struct reference *reference, cJSON *entries,
                         struct err *err)
{
    int64_t patience = job->deadline - clock_now();
    STRV_FOREACH (setting, &job->settings.mirrors) {
        const char *mirror = endpoint_mirror(setting, reference->registry);
        if (!mirror)
            continue;
        if (pull_from(job, reference, mirror, entries, err) == 0)
            return 0;
        events_log(&job->events, LOG_WARNING, "a mirror failed: %s", err->cause);
        if (job->deadline)
            job->deadline = clock_now() + patience;
    }
    return pull_from(job, reference, NULL, entries, err);
}

/* The entry that another job has stored, if it will do. */
static cJSON *find_stored(const struct image_job *job, const char *name, const char *asked_at)
{
    AUTO_JSON cJSON *entry = image_find(&job->store, name, &(struct err){0});
    const char *stored_at = json_string(entry, "storedAt");
    if (!stored_at ||
        image_job_check_platform(job, json_string(entry, "platform"), &(struct err){0}) < 0)
        return NULL;
    bool is_stale = text_equal(job->settings.policy, "always") && strcmp(stored_at, asked_at) <= 0;
    return is_stale ? NULL : TAKE(entry);
}

static int fall_back(struct image_job *job, const struct reference *reference, cJSON *entries,
                     struct err *err)
{
    struct err native = *err;
    events_log(&job->events, LOG_WARNING, "%s; trying the Docker engine", native.cause);
    if (docker_engine_pull(job, reference, entries, err) == 0)
        return 0;
    return err_prefix(err, "%.300s; and the Docker fallback failed", native.cause);
}

int pull_image(struct image_job *job, const char *text, cJSON *entries, struct err *err)
{
    AUTO_REFERENCE struct reference reference = {0};
    AUTO_FREE char *asked_at = clock_iso8601(clock_wall());
    if (reference_parse(text, &reference, err) < 0)
        return -1;
    if (image_job_claim(job, reference.name, err) < 0)
        return err_prefix(err, "cannot pull %s", reference.name);
    if (json_add(entries, NULL, find_stored(job, reference.name, asked_at)))
        return 0;
    int result = pull_natively(job, &reference, entries, err);
    /* An engine is no way around a limit or a policy. */
    if (result < 0 && job->settings.docker_fallback && err->code != ERR_POLICY)
        result = fall_back(job, &reference, entries, err);
    return result < 0 ? err_prefix(err, "cannot pull %s", reference.name) : 0;
}
