#include "registry.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "../layer/decompress.h"

/* With any less, a registry answers 404 or converts to schema 1. */
#define ACCEPT_MANIFESTS                                                                           \
    "Accept: application/vnd.oci.image.index.v1+json, "                                            \
    "application/vnd.oci.image.manifest.v1+json, "                                                 \
    "application/vnd.docker.distribution.manifest.list.v2+json, "                                  \
    "application/vnd.docker.distribution.manifest.v2+json"

struct transfer {
    struct registry *registry;
    CURL *curl;
    const char *name; /* a tag or a digest */
    bool is_manifest;
    int64_t size; /* or -1 for a manifest by tag */
    registry_sink *sink;
    void *receiver;
    struct buf *document; /* in place of a sink; starts anew with each try */
    int64_t done;         /* bytes given to the sink */
    int64_t position;     /* in the blob, of the response's next byte; -1 before its first */
    bool ranges_fail;
    bool logged_in; /* since the last pause, so another refusal is final */
    struct http_response response;
};

enum verdict {
    VERDICT_FAILED = -1,
    VERDICT_DONE,
    VERDICT_AGAIN,
    VERDICT_PAUSE, /* and `err` says why, in case it was the last try */
};

int registry_open(struct registry *registry, struct image_job *job,
                  const struct reference *reference, const char *mirror, struct err *err)
{
    /* No other thread is running yet, and a second call only counts. */
    if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
        return err_set(err, ERR_SYSTEM, NULL, "cannot start libcurl");
    registry->curl = http_new();
    return endpoint_open(&registry->endpoint, job, reference, mirror, err);
}

void registry_close(struct registry *registry)
{
    http_release(&registry->curl);
    login_done(&registry->login);
    endpoint_close(&registry->endpoint);
}

/* Where in the blob a response starts, or -1 if that is not where it was asked to. */
static int64_t start_of(const struct transfer *transfer, const struct http_response *response)
{
    const char *range = strv_lookup(&response->headers, "content-range");
    AUTO_FREE char *expected = string_format("bytes %" PRId64 "-", transfer->done);
    if (response->status != 206)
        return 0;
    return range && text_after(range, expected) ? transfer->done : -1;
}

static int receive(void *opaque, const struct http_response *response, const char *data,
                   size_t length, struct err *err)
{
    struct transfer *transfer = opaque;
    if (transfer->position < 0)
        transfer->position = start_of(transfer, response);
    if (transfer->position < 0)
        return err_set(err, ERR_SYSTEM, "Try again.", "the server sends the wrong part of a blob");
    transfer->position += (int64_t)length;
    if (transfer->size < 0 && transfer->position > DOCUMENT_SIZE_MAX)
        return err_set(err, ERR_POLICY, DAMAGED_HINT,
                       "the manifest is larger than the limit of 4 MiB");
    if (transfer->size >= 0 && transfer->position > transfer->size)
        return err_set(err, ERR_ARGUMENT, DAMAGED_HINT,
                       "%s has the wrong size for its digest: more than %" PRId64 " bytes",
                       transfer->name, transfer->size);
    /* A server that ignores the range sends again what we have. */
    int64_t fresh = transfer->position - transfer->done;
    if (fresh <= 0)
        return 0;
    transfer->done = transfer->position;
    data += length - (size_t)fresh;
    if (!transfer->document)
        return transfer->sink(transfer->receiver, data, (size_t)fresh, err);
    buf_add(transfer->document, data, (size_t)fresh);
    return 0;
}

static enum verdict judge_refusal(struct transfer *transfer, const char *secret, struct err *err)
{
    struct registry *registry = transfer->registry;
    struct endpoint *endpoint = &registry->endpoint;
    const struct http_response *response = &transfer->response;
    long status = response->status;
    /* Public ECR answers an expired token with 400. */
    if ((status == 401 || (status == 400 && secret)) && !transfer->logged_in) {
        transfer->logged_in = true;
        return login_renew(&registry->login, endpoint, transfer->curl, secret, response, err) < 0
                   ? VERDICT_FAILED
                   : VERDICT_AGAIN;
    }
    if (status == 401 || status == 403)
        return login_explain(&registry->login, endpoint, err);
    if (status == 404 && transfer->size < 0)
        return err_set(err, ERR_NOT_FOUND, "Check the name and the tag.",
                       "%s has no such repository or %s", endpoint->base.authority,
                       endpoint->reference->tag ? "tag" : "digest");
    if (status == 404)
        return err_set(err, ERR_NOT_FOUND, "Push the image again.",
                       "%s lacks %s, a part of the image", endpoint->base.authority,
                       transfer->name);
    return endpoint_explain(&endpoint->base, response, err);
}

static enum verdict judge_answer(struct transfer *transfer, const struct http_url *url,
                                 bool is_redirected, const char *secret, struct err *err)
{
    long status = transfer->response.status;
    if (status / 100 == 2 && transfer->done >= transfer->size)
        return VERDICT_DONE;
    if (status / 100 == 2) {
        /* A body that stated its length and had it is all that there is. */
        bool is_final = status == 200 && strv_lookup(&transfer->response.headers, "content-length");
        err_set(err, ERR_ARGUMENT, DAMAGED_HINT,
                "%s has the wrong size for its digest: %" PRId64 " bytes, not %" PRId64,
                transfer->name, transfer->done, transfer->size);
        return is_final ? VERDICT_FAILED : VERDICT_PAUSE;
    }
    /* The addresses of storage expire, and the next try gets a new one. What another host asks for
     * is never answered with credentials. */
    bool is_own = endpoint_owns(&transfer->registry->endpoint, url);
    bool has_expired = is_redirected && (is_own ? status == 403 : status >= 400 && status <= 403);
    if (is_own && !has_expired && !endpoint_status_is_transient(status))
        return judge_refusal(transfer, secret, err);
    endpoint_explain(url, &transfer->response, err);
    return has_expired || endpoint_status_is_transient(status) ? VERDICT_PAUSE : VERDICT_FAILED;
}

static enum verdict try_once(struct transfer *transfer, struct err *err)
{
    struct registry *registry = transfer->registry;
    struct endpoint *endpoint = &registry->endpoint;
    AUTO_URL struct http_url url = {0};
    AUTO_STRV struct strv headers = {0};
    AUTO_FREE char *secret = login_header(&registry->login);
    AUTO_FREE char *address =
        string_format("%s%s/%s", endpoint->base.text, transfer->is_manifest ? "manifests" : "blobs",
                      transfer->name);
    if (!http_url_parse(NULL, address, &url))
        return err_set(err, ERR_ARGUMENT, NULL, "'%s' does not fit a URL", transfer->name);
    AUTO_FREE char *first = string_copy(url.text);
    if (transfer->document) {
        buf_truncate(transfer->document, 0);
        transfer->done = 0;
    }
    bool resumes = transfer->done > 0 && !transfer->ranges_fail;
    if (resumes)
        strv_format(&headers, "Range: bytes=%" PRId64 "-", transfer->done);
    STRV_ADD(&headers, transfer->is_manifest ? ACCEPT_MANIFESTS : NULL);
    transfer->position = -1;
    const struct http_request request = {.headers = headers, .sink = receive, .receiver = transfer};
    enum http_outcome outcome = endpoint_request(endpoint, transfer->curl, &url, &request, secret,
                                                 transfer->size >= 0, &transfer->response, err);
    long status = transfer->response.status;
    bool is_redirected = !text_equal(url.text, first);
    if (resumes && (status == 416 || (status == 206 && transfer->position < 0))) {
        transfer->ranges_fail = true;
        return VERDICT_AGAIN;
    }
    if (outcome == HTTP_ANSWERED)
        return judge_answer(transfer, &url, is_redirected, secret, err);
    if (outcome == HTTP_FAILED)
        return VERDICT_FAILED;
    if (!endpoint->answered && endpoint_try_plain(endpoint))
        return VERDICT_AGAIN;
    if (!transfer->document && transfer->done == transfer->size)
        return VERDICT_DONE;
    /* With no name or no route, another try would only keep the caller waiting. */
    return endpoint->answered || outcome == HTTP_CUT ? VERDICT_PAUSE : VERDICT_FAILED;
}

static int run_transfer(struct transfer *transfer, struct err *err)
{
    for (struct backoff backoff = {0};;) {
        int64_t before = transfer->done;
        enum verdict verdict = try_once(transfer, err);
        if (verdict == VERDICT_AGAIN)
            continue;
        if (!transfer->document && transfer->done > before)
            backoff.failures = 0;
        if (verdict != VERDICT_PAUSE ||
            !endpoint_back_off(&transfer->registry->endpoint, &backoff, &transfer->response))
            return verdict == VERDICT_DONE ? 0 : -1;
        transfer->logged_in = false;
    }
}

static void transfer_done(struct transfer *transfer)
{
    http_response_done(&transfer->response);
}

int registry_fetch_blob(struct registry *registry, CURL *curl, const struct blob *blob,
                        registry_sink *sink, void *receiver, struct err *err)
{
    AUTO(transfer_done)
    struct transfer transfer = {.registry = registry,
                                .curl = curl,
                                .name = blob->digest,
                                .size = blob->size,
                                .sink = sink,
                                .receiver = receiver};
    return run_transfer(&transfer, err);
}

static int read_document(void *source, const struct blob *blob, bool is_manifest, struct buf *out,
                         struct err *err)
{
    struct registry *registry = source;
    AUTO(transfer_done)
    struct transfer transfer = {.registry = registry,
                                .curl = registry->curl,
                                .name = blob->digest,
                                .is_manifest = is_manifest,
                                .size = blob->size,
                                .document = out};
    return run_transfer(&transfer, err);
}

int registry_resolve(struct registry *registry, struct manifest *manifest, struct err *err)
{
    const struct reference *reference = registry->endpoint.reference;
    AUTO_BUF struct buf text = {0};
    AUTO(transfer_done)
    struct transfer transfer = {.registry = registry,
                                .curl = registry->curl,
                                .name = reference->tag ? reference->tag : reference->digest,
                                .is_manifest = true,
                                .size = -1,
                                .document = &text};
    if (run_transfer(&transfer, err) < 0)
        return -1;
    digest_of(buf_text(&text), text.length, manifest->digest);
    if (reference->digest &&
        digest_check("the manifest", reference->digest, manifest->digest, err) < 0)
        return -1;
    AUTO_JSON cJSON *document = manifest_parse(&text, "the manifest", err);
    if (!document)
        return err_hint(err, "Check that %s is a registry.", registry->endpoint.base.authority);
    /* Schema 1 has digests of another kind, and a refusal of its own. */
    const char *stated = strv_lookup(&transfer.response.headers, "docker-content-digest");
    if (reference_is_digest(stated) && json_integer(document, "schemaVersion", 2) != 1 &&
        digest_check("the manifest", stated, manifest->digest, err) < 0)
        return -1;
    struct documents documents = {
        .read = read_document, .source = registry, .platform = registry->endpoint.job->platform};
    return manifest_resolve(&documents, document, manifest, err);
}
