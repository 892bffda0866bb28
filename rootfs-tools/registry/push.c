#include "push.h"

#include <string.h>

#include "../oci/original.h"
#include "../oci/outgoing.h"
#include "cowfold/base/fd.h"
#include "cowfold/store/image.h"
#include "request.h"

#define UPLOADS "blobs/uploads/"

struct push {
    struct image_job *job;
    struct registry *registry;
    struct http_url session; /* an upload that a refused mount has opened */
};

static void report(const struct push *push, const cJSON *blob, const char *outcome,
                   const char *detail)
{
    AUTO_FREE char *text = string_format(
        "%.12s: %s%s", json_string(blob, "digest") + strlen(DIGEST_PREFIX), outcome, detail);
    events_step(&push->job->events, text);
}

static int exists(struct push *push, const cJSON *blob, struct err *err)
{
    AUTO_RESPONSE struct http_response response = {0};
    AUTO_FREE char *address = string_format("blobs/%s", json_string(blob, "digest"));
    const struct request request = {.method = "HEAD", .address = address};
    if (request_persist(push->registry, &request, &response, err) < 0)
        return -1;
    /* Any refusal comes again for the upload, and then with its reason. */
    return response.status == 200;
}

/* Only a saving, so any failure is left for the upload to meet. */
static bool mount_from(struct push *push, const cJSON *blob, const char *repository)
{
    AUTO_RESPONSE struct http_response response = {0};
    AUTO_BUF struct buf address = {0};
    buf_add_string(&address, UPLOADS "?");
    http_add_field(&address, "mount", json_string(blob, "digest"));
    http_add_field(&address, "from", repository);
    const struct request request = {
        .method = "POST", .address = address.data, .body = &(struct http_body){0}};
    login_also_read(&push->registry->login, repository);
    http_url_done(&push->session);
    enum http_outcome outcome =
        request_once(push->registry, &request, &response, &push->session, &(struct err){0});
    if (outcome != HTTP_ANSWERED || response.status != 202)
        http_url_done(&push->session);
    if (outcome == HTTP_ANSWERED && response.status == 201)
        return true;
    login_also_read(&push->registry->login, NULL);
    return false;
}

static int has_blob(void *context, const cJSON *blob, struct err *err)
{
    struct push *push = context;
    const struct reference *target = push->registry->endpoint.reference;
    AUTO_FREE char *host = string_format("%s/", target->registry);
    const cJSON *source;
    int found = exists(push, blob, err);
    if (found > 0)
        report(push, blob, "already there", "");
    if (found != 0)
        return found;
    cJSON_ArrayForEach (source, json_get(blob, "sources")) {
        const char *repository = text_after(source->string, host);
        if (repository && !text_equal(repository, target->repository) &&
            mount_from(push, blob, repository)) {
            report(push, blob, "mounted from ", repository);
            return 1;
        }
    }
    return 0;
}

static enum http_outcome open_session(struct push *push, struct http_response *response,
                                      struct err *err)
{
    const struct request request = {
        .method = "POST", .address = UPLOADS, .body = &(struct http_body){0}};
    enum http_outcome outcome =
        request_once(push->registry, &request, response, &push->session, err);
    if (outcome == HTTP_ANSWERED && (response->status != 202 || !push->session.text))
        return request_explain(push->registry, response, err);
    return outcome;
}

static void show_sent(void *events, int64_t bytes)
{
    events_set_done(events, bytes);
}

static enum http_outcome upload(struct push *push, const cJSON *blob, int fd,
                                struct http_response *response, struct err *err)
{
    enum http_outcome outcome =
        push->session.text ? HTTP_ANSWERED : open_session(push, response, err);
    if (outcome != HTTP_ANSWERED)
        return outcome;
    AUTO_BUF struct buf address = {0};
    buf_format(&address, "%s%s", push->session.text, strchr(push->session.text, '?') ? "" : "?");
    http_add_field(&address, "digest", json_string(blob, "digest"));
    http_url_done(&push->session);
    const struct http_body body = {fd, json_integer(blob, "size", 0), show_sent,
                                   &push->job->events};
    const struct request request = {"PUT", address.data, "application/octet-stream", &body};
    outcome = request_once(push->registry, &request, response, NULL, err);
    if (outcome != HTTP_ANSWERED || response->status / 100 == 2)
        return outcome;
    request_explain(push->registry, response, err);
    /* The registry has forgotten the session, or has part of an earlier try in it. */
    return response->status == 404 || response->status == 416 ? HTTP_CUT : HTTP_FAILED;
}

static int put_blob(void *context, const cJSON *blob, int fd, struct err *err)
{
    struct push *push = context;
    AUTO_RESPONSE struct http_response response = {0};
    AUTO_FREE char *size = text_size(json_integer(blob, "size", 0));
    AUTO_FREE char *title = string_format("Pushing %.19s", json_string(blob, "digest"));
    events_begin_transfer(&push->job->events, title, "sent", json_integer(blob, "size", 0));
    for (struct backoff backoff = {0};;) {
        enum http_outcome outcome = upload(push, blob, fd, &response, err);
        if (outcome == HTTP_ANSWERED)
            break;
        if (outcome != HTTP_CUT ||
            !endpoint_back_off(&push->registry->endpoint, &backoff, &response))
            return -1;
        /* It may be only the answer that was lost. */
        int found = exists(push, blob, err);
        if (found < 0)
            return -1;
        if (found)
            break;
    }
    report(push, blob, "sent ", size);
    return 0;
}

static int put_manifest(struct push *push, const cJSON *manifest, char digest[DIGEST_SIZE],
                        struct err *err)
{
    AUTO_RESPONSE struct http_response response = {0};
    AUTO_FREE char *text = json_print_utf8(manifest, false);
    AUTO_FREE char *address =
        string_format("manifests/%s", push->registry->endpoint.reference->tag);
    AUTO_CLOSE int spool = image_job_spool_text(push->job, text, err);
    const struct http_body body = {.fd = spool, .size = (int64_t)strlen(text)};
    const struct request request = {"PUT", address, MEDIA_MANIFEST, &body};
    if (spool < 0 || request_persist(push->registry, &request, &response, err) < 0)
        return -1;
    if (response.status / 100 != 2)
        return request_explain(push->registry, &response, err);
    const char *stated = strv_lookup(&response.headers, "docker-content-digest");
    digest_of(text, strlen(text), digest);
    return reference_is_digest(stated) ? digest_check("the manifest", digest, stated, err) : 0;
}

int push_image(struct image_job *job, const cJSON *image, const char *name, cJSON *entries,
               struct err *err)
{
    AUTO_REFERENCE struct reference target = {0};
    AUTO_REGISTRY(registry);
    struct push push = {.job = job, .registry = &registry};
    char digest[DIGEST_SIZE];
    registry.login.purpose = LOGIN_TO_PUSH;
    if (reference_parse_name(name, &target, err) < 0 ||
        registry_open(&registry, job, &target, NULL, err) < 0)
        return -1;
    AUTO_FREE char *repository = string_format("%s/%s", target.registry, target.repository);
    const struct destination destination = {has_blob, put_blob, &push, repository};
    AUTO_JSON cJSON *manifest = outgoing_send(job, image, &destination, err);
    http_url_done(&push.session);
    if (!manifest || put_manifest(&push, manifest, digest, err) < 0)
        return err_prefix(err, "cannot push %s", target.name);
    struct err trouble;
    if (image_note_digest(&job->store, target.name,
                          json_string(json_get(manifest, "config"), "digest"), digest,
                          &trouble) < 0)
        events_log(&job->events, LOG_WARNING, "the digest was not noted: %s", trouble.cause);
    json_add_owned(json_add(entries, NULL, json_object()), "name",
                   string_format("%s@%s", repository, digest));
    return 0;
}
