#include "refetch.h"

#include <string.h>

#include "../oci/original.h"
#include "cowfold/base/clock.h"
#include "cowfold/base/fd.h"
#include "registry.h"

#define PATIENCE 10000 /* the layer can be packed anew, so a silent registry gets little time */

struct copy {
    struct image_job *job;
    int fd;
    struct digest digest;
};

static void copy_done(struct copy *copy)
{
    fd_close(&copy->fd);
    digest_done(&copy->digest);
}

static int receive(void *receiver, const char *data, size_t length, struct err *err)
{
    struct copy *copy = receiver;
    if (fd_write_all(copy->fd, data, length) < 0)
        return err_errno(err, NULL, "cannot write it to the store");
    copy->job->deadline = 0;
    digest_add(&copy->digest, data, length);
    events_add_progress(&copy->job->events, (int64_t)length, 0);
    return 0;
}

static int fetch_from(struct image_job *job, const struct reference *reference, const char *mirror,
                      const struct blob *blob, struct err *err)
{
    AUTO_REGISTRY(registry);
    AUTO(copy_done) struct copy copy = {.job = job, .fd = original_draft(job, err)};
    AUTO_FREE char *title = string_format("Fetching %.19s from %s/%s", blob->digest,
                                          reference->registry, reference->repository);
    char actual[DIGEST_SIZE];
    job->deadline = clock_now() + PATIENCE;
    events_begin_transfer(&job->events, title, "fetched", blob->size);
    if (copy.fd < 0 || registry_open(&registry, job, reference, mirror, err) < 0 ||
        registry_fetch_blob(&registry, registry.curl, blob, receive, &copy, err) < 0)
        return -1;
    digest_finish(&copy.digest, actual);
    if (digest_check("it", blob->digest, actual, err) < 0)
        return -1;
    return original_stage(job, blob->digest, err);
}

static int fetch(struct image_job *job, const char *source, const struct blob *blob,
                 struct err *err)
{
    AUTO_REFERENCE struct reference reference = {0};
    if (reference_parse(source, &reference, err) < 0)
        return -1;
    STRV_FOREACH (setting, &job->settings.mirrors) {
        const char *mirror = endpoint_mirror(setting, reference.registry);
        if (mirror && fetch_from(job, &reference, mirror, blob, err) == 0)
            return 0;
    }
    return fetch_from(job, &reference, NULL, blob, err);
}

bool refetch_blob(struct refetch *refetch, struct image_job *job, const char *layer,
                  const cJSON *note)
{
    struct blob blob = {.size = json_integer(note, "size", 0)};
    const cJSON *source;
    memcpy(blob.digest, json_string(note, "digest"), DIGEST_SIZE);
    cJSON_ArrayForEach (source, json_get(note, "sources")) {
        struct err err;
        if (strv_contains(&refetch->failed, source->string))
            continue;
        /* A registry that a tool call chose leads to no private address now, either. */
        job->public_only = cJSON_IsTrue(source);
        bool is_kept = fetch(job, source->string, &blob, &err) == 0 &&
                       original_keep(job, layer, blob.digest, &err) == 0;
        job->public_only = false;
        job->deadline = 0;
        if (is_kept)
            return true;
        strv_add(&refetch->failed, source->string);
        events_log(&job->events, LOG_WARNING, "cannot fetch a layer's original from %s: %s",
                   source->string, err.cause);
    }
    return false;
}
