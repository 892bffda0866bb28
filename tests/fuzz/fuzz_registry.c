/* A registry's answers to a pull, a push or a login, which the first byte picks. Each part is one
 * answer: a status, lines of NAME=VALUE, an empty line and a body. Status 0 is a cut connection. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../../rootfs-tools/oci/original.h"
#include "../../rootfs-tools/oci/outgoing.h"
#include "../../rootfs-tools/registry/account.h"
#include "../../rootfs-tools/registry/push.h"
#include "../../rootfs-tools/registry/registry.h"
#include "../../rootfs-tools/registry/transport.h"
#include "fuzz.h"

#define HOST "registry.test"
#define BLOB "layer"
#define LOGIN "{\"auths\": {\"" HOST "\": {\"auth\": \"YTpi\"}}}"

enum http_outcome __wrap_http_exchange(CURL *curl, const struct http_request *request,
                                       struct http_response *response, struct err *err);
bool __wrap_endpoint_back_off(struct endpoint *endpoint, struct backoff *backoff,
                              const struct http_response *response);
int __wrap_transport_load_tls(const struct pull_settings *settings, const char *authority,
                              struct http_tls *tls, struct err *err);
cJSON *__wrap_outgoing_send(struct image_job *job, const cJSON *image,
                            const struct destination *destination, struct err *err);

static struct input *answers;
static bool is_challenged; /* by anyone, so far */

static void check_request(const struct http_request *request)
{
    REQUIRE(!request->trusts_anyone || http_host_is_loopback(request->url->host));
    STRV_FOREACH (header, &request->headers) {
        REQUIRE(!strpbrk(header, "\r\n"));
        if (!text_after(header, "Authorization:"))
            continue;
        REQUIRE(is_challenged && (!request->url->is_plain || request->trusts_anyone));
        /* Only the request for a token may take a secret to another host. */
        if (request->method || request->sink || text_after(header, "Authorization: Bearer"))
            REQUIRE(text_equal(request->url->authority, HOST));
    }
}

enum http_outcome __wrap_http_exchange(CURL *curl, const struct http_request *request,
                                       struct http_response *response, struct err *err)
{
    (void)curl;
    check_request(request);
    http_response_done(response);
    if (!answers->length)
        return err_set(err, ERR_SYSTEM, "Try again.", "there are no more answers");
    struct input body = input_part(answers);
    struct input head = input_until(&body, "\n\n");
    AUTO_FREE char *status = input_text(&head, "\n");
    response->status = (long)(strtoul(status, NULL, 10) % 1000);
    is_challenged |= response->status == 401;
    while (head.length)
        strv_add_owned(&response->headers, input_text(&head, "\n"));
    if (!response->status) {
        err_set(err, ERR_SYSTEM, "Try again.", "the connection is cut");
        return HTTP_CUT;
    }
    if (!request->sink || response->status / 100 != 2)
        buf_add(&response->body, body.data, body.length);
    else if (body.length &&
             request->sink(request->receiver, response, body.data, body.length, err) < 0)
        return HTTP_FAILED;
    return HTTP_ANSWERED;
}

bool __wrap_endpoint_back_off(struct endpoint *endpoint, struct backoff *backoff,
                              const struct http_response *response)
{
    (void)endpoint, (void)response;
    return ++backoff->failures < 6;
}

int __wrap_transport_load_tls(const struct pull_settings *settings, const char *authority,
                              struct http_tls *tls, struct err *err)
{
    (void)settings, (void)authority, (void)tls, (void)err;
    return 0;
}

/* In place of a stored image: one blob, which another repository is known to have. */
cJSON *__wrap_outgoing_send(struct image_job *job, const cJSON *image,
                            const struct destination *destination, struct err *err)
{
    char digest[DIGEST_SIZE];
    (void)job, (void)image;
    digest_of(BLOB, strlen(BLOB), digest);
    AUTO_JSON cJSON *blob = original_descriptor(MEDIA_TAR, digest, strlen(BLOB));
    json_add_bool(json_add(blob, "sources", json_object()), HOST "/base", false);
    int has = destination->has(destination->context, blob, err);
    if (has < 0 || (!has && destination->put(destination->context, blob, -1, err) < 0))
        return NULL;
    return json_object();
}

static int collect(void *received, const char *data, size_t length, struct err *err)
{
    (void)err;
    buf_add(received, data, length);
    return 0;
}

static int pull(struct image_job *job, bool only_blob, struct err *err)
{
    AUTO_REFERENCE struct reference reference = {0};
    AUTO_REGISTRY(registry);
    AUTO_MANIFEST struct manifest manifest = {0};
    AUTO_BUF struct buf received = {0};
    struct blob blob = {.size = strlen(BLOB)};
    digest_of(BLOB, strlen(BLOB), blob.digest);
    REQUIRE(reference_parse(HOST "/app", &reference, err) == 0);
    REQUIRE(registry_open(&registry, job, &reference, NULL, err) == 0);
    if (!only_blob)
        return registry_resolve(&registry, &manifest, err);
    int result = registry_fetch_blob(&registry, registry.curl, &blob, collect, &received, err);
    REQUIRE(result < 0 ? received.length <= strlen(BLOB) : received.length == strlen(BLOB));
    return result;
}

void fuzz_prepare(void)
{
    REQUIRE(freopen("/dev/null", "w", stdout));
}

void fuzz_one(struct input *input)
{
    struct image_job job = {.settings.auth_file = (char[]){SCRATCH "/auth.json"},
                            .platform = (char[]){"linux/amd64"},
                            .events = {.lock = PTHREAD_MUTEX_INITIALIZER, .shared = -1},
                            .staging = open(SCRATCH, O_DIRECTORY | O_CLOEXEC)};
    AUTO_JSON cJSON *entries = json_array();
    struct err err = {0};
    unsigned action = input_byte(input) % 4;
    answers = input;
    is_challenged = false;
    fuzz_write(job.settings.auth_file, (struct input){LOGIN, strlen(LOGIN)});
    int result = action == 0   ? push_image(&job, NULL, HOST "/app", entries, &err)
                 : action == 1 ? account_login(&job, HOST, "c", "d", entries, &err)
                               : pull(&job, action == 2, &err);
    close(job.staging);
    free(job.events.title);
    if (result < 0)
        fuzz_check_error(&err);
}
