#include "docker_engine.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../layer/unpack.h"
#include "../oci/import.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/text.h"
#include "cowfold/spec/platform.h"
#include "credentials.h"
#include "http.h"
#include "transport.h"

#define DEFAULT_HOST "unix:///var/run/docker.sock"
#define ENGINE_HINT "Start the engine, or name it with DOCKER_HOST or --docker-host."

struct engine {
    struct image_job *job;
    const struct reference *reference;
    const char *name; /* the image, as the engine knows it */
    CURL *curl;
    const char *socket;
    char *base; /* the URL that paths are added to */
    struct http_tls tls;
    struct buf line; /* of a stream, still without its end */
    int spool;
    int64_t spooled;
};

static void engine_done(struct engine *engine)
{
    http_release(&engine->curl);
    free(engine->base);
    http_tls_done(&engine->tls);
    buf_done(&engine->line);
    fd_close(&engine->spool);
}

/* If that cannot be told, reading it will say why. */
static bool is_there(const char *path)
{
    return path && (access(path, F_OK) == 0 || err_is_host_failure(errno));
}

static int load_tls(struct http_tls *tls, struct err *err)
{
    const char *variable = getenv("DOCKER_CERT_PATH") ? "DOCKER_CERT_PATH" : "DOCKER_CONFIG";
    AUTO_FREE char *authority = transport_user_path(variable, ".docker", "ca.pem");
    AUTO_FREE char *certificate = transport_user_path(variable, ".docker", "cert.pem");
    if (is_there(certificate)) {
        tls->certificate = TAKE(certificate);
        tls->key = transport_user_path(variable, ".docker", "key.pem");
    }
    tls->only_roots = is_there(authority);
    return tls->only_roots ? file_read(AT_FDCWD, authority, 16 * MIB, &tls->roots, err) : 0;
}

static int locate(struct engine *engine, struct err *err)
{
    const char *host = engine->job->settings.docker_host;
    const char *verify = getenv("DOCKER_TLS_VERIFY");
    if (!host)
        host = getenv("DOCKER_HOST");
    if (!host || !*host)
        host = DEFAULT_HOST;
    engine->socket = text_after(host, "unix://");
    if (engine->socket) {
        engine->base = string_copy("http://docker");
        return 0;
    }
    const char *address = strstr(host, "://") ? strstr(host, "://") + 3 : host;
    bool secure = text_after(host, "https://") || (verify && *verify);
    if (address != host && !text_after(host, "tcp://") && !text_after(host, "http"))
        return err_set(err, ERR_ARGUMENT, "Use unix://PATH or tcp://HOST:PORT; ssh -L can forward.",
                       "an engine cannot be reached by %.*s", (int)(address - host), host);
    AUTO_FREE char *authority = string_copy_n(address, strcspn(address, "/"));
    bool has_port = strchr(authority, ':') && !text_ends_with(authority, "]");
    engine->base = string_format("http%s://%s%s", secure ? "s" : "", authority,
                                 has_port ? ""
                                 : secure ? ":2376"
                                          : ":2375");
    return secure ? load_tls(&engine->tls, err) : 0;
}

/* `request` holds what is particular to this call. A status of 404 is ERR_NOT_FOUND. */
static int call(struct engine *engine, const char *path, struct http_request request,
                struct http_response *response, struct err *err)
{
    AUTO_FREE char *address = string_format("%s%s", engine->base, path);
    AUTO_URL struct http_url url = {0};
    if (!http_url_parse(NULL, address, &url))
        return err_set(err, ERR_ARGUMENT, ENGINE_HINT, "the engine's address is not valid");
    if (engine->socket)
        string_set(&url.authority, engine->socket);
    request.url = &url;
    request.unix_socket = engine->socket;
    request.tls = &engine->tls;
    request.receiver = engine;
    enum http_outcome outcome = http_exchange(engine->curl, &request, response, err);
    if (outcome != HTTP_ANSWERED)
        return response->status ? -1 : err_hint(err, ENGINE_HINT);
    if (response->status == 200)
        return 0;
    AUTO_JSON cJSON *body = json_parse(buf_text(&response->body), response->body.length, err);
    const char *message = json_string(body, "message");
    return err_set(err, response->status == 404 ? ERR_NOT_FOUND : ERR_SYSTEM,
                   "Check that the engine has the image, or can pull it.",
                   "the engine answers %ld: %.300s", response->status, message ? message : "");
}

/* New engines refuse old versions of the API, so we speak the engine's own. */
static int greet(struct engine *engine, struct err *err)
{
    AUTO_RESPONSE struct http_response response = {0};
    if (call(engine, "/_ping", (struct http_request){0}, &response, err) < 0)
        return -1;
    const char *version = strv_lookup(&response.headers, "api-version");
    if (version && *version && !version[strspn(version, "0123456789.")]) {
        AUTO_FREE char *base = string_format("%s/v%s", engine->base, version);
        string_set(&engine->base, base);
    }
    return 0;
}

static int check_stored(struct engine *engine, struct err *err)
{
    AUTO_RESPONSE struct http_response response = {0};
    AUTO_FREE char *path = string_format("/images/%s/json", engine->name);
    if (call(engine, path, (struct http_request){0}, &response, err) < 0)
        return -1;
    AUTO_JSON cJSON *image = json_parse(buf_text(&response.body), response.body.length, err);
    AUTO_FREE char *platform =
        platform_make(json_string(image, "Os"), json_string(image, "Architecture"),
                      json_string(image, "Variant"));
    return image_job_check_platform(engine->job, platform, err);
}

static int read_event(const struct buf *line, size_t length, struct err *err)
{
    AUTO_JSON cJSON *event = json_parse(buf_text(line), length, &(struct err){0});
    const char *message = json_string(json_get(event, "errorDetail"), "message");
    if (!message)
        message = json_string(event, "error");
    if (!message)
        return 0;
    return err_set(err, ERR_SYSTEM, "Check that `docker pull` gets the image.",
                   "the engine cannot pull it: %.300s", message);
}

/* A failure comes inside a 200, in lines that the chunks do not follow. */
static int watch_pull(void *receiver, const struct http_response *response, const char *data,
                      size_t length, struct err *err)
{
    struct engine *engine = receiver;
    struct buf *line = &engine->line;
    (void)response;
    buf_add(line, data, length);
    for (const char *end; line->length && (end = memchr(line->data, '\n', line->length));) {
        if (read_event(line, (size_t)(end - line->data), err) < 0)
            return -1;
        buf_drop_front(line, (size_t)(end - line->data) + 1);
    }
    events_add_progress(&engine->job->events, 0, 0);
    return line->length > MIB ? err_set(err, ERR_SYSTEM, ENGINE_HINT, "that is no engine") : 0;
}

static int add_credentials(struct engine *engine, struct strv *headers, struct err *err)
{
    AUTO_CREDENTIALS struct credentials found = {0};
    const char *registry = engine->reference->registry;
    if (credentials_find(engine->job, registry, engine->reference->repository, &found, err) < 0)
        return -1;
    if (!found.origin)
        return 0;
    AUTO_JSON cJSON *object = json_object();
    json_add_string(object, "username", found.user);
    json_add_string(object, "password", found.password);
    json_add_string(object, "identitytoken", found.identity_token);
    json_add_string(object, "serveraddress",
                    text_equal(registry, REFERENCE_HUB) ? HUB_SERVER : registry);
    AUTO_FREE char *text = json_print(object);
    AUTO_BUF struct buf encoded = {0};
    text_base64_encode(&encoded, text, strlen(text));
    for (char *at = encoded.data; (at = strpbrk(at, "+/"));)
        *at = *at == '+' ? '-' : '_';
    strv_format(headers, "X-Registry-Auth: %s", encoded.data);
    return 0;
}

static int pull(struct engine *engine, struct err *err)
{
    const struct reference *reference = engine->reference;
    AUTO_FREE char *image = string_format("%s/%s", reference->registry, reference->repository);
    AUTO_RESPONSE struct http_response response = {0};
    AUTO_STRV struct strv headers = {0};
    AUTO_BUF struct buf path = {0};
    buf_add_string(&path, "/images/create?");
    http_add_field(&path, "fromImage", image);
    /* Without it, the engine pulls every tag. */
    http_add_field(&path, "tag", reference->tag ? reference->tag : reference->digest);
    http_add_field(&path, "platform",
                   engine->job->settings.platform ? engine->job->platform : NULL);
    if (add_credentials(engine, &headers, err) < 0)
        return -1;
    events_begin_progress(&engine->job->events, "The Docker engine is pulling", 0, 0);
    const struct http_request request = {
        .headers = headers, .post = "", .sink = watch_pull, .may_idle = true};
    if (call(engine, path.data, request, &response, err) < 0)
        return -1;
    return read_event(&engine->line, engine->line.length, err);
}

static int keep_export(void *receiver, const struct http_response *response, const char *data,
                       size_t length, struct err *err)
{
    struct engine *engine = receiver;
    (void)response;
    engine->spooled += (int64_t)length;
    if (engine->spooled > engine->job->settings.max_size)
        return unpack_too_large(err);
    if (fd_write_all(engine->spool, data, length) < 0)
        return err_errno(err, NULL, "cannot copy the image into the store");
    events_add_progress(&engine->job->events, (int64_t)length, 0);
    return 0;
}

static int export(struct engine *engine, struct err *err)
{
    AUTO_RESPONSE struct http_response response = {0};
    AUTO_FREE char *path = string_format("/images/%s/get", engine->name);
    engine->spool = image_job_spool(engine->job, err);
    events_begin_progress(&engine->job->events, "Copying from the Docker engine", 0, 0);
    const struct http_request request = {.sink = keep_export, .may_idle = true};
    if (engine->spool < 0 || call(engine, path, request, &response, err) < 0)
        return -1;
    return lseek(engine->spool, 0, SEEK_SET) < 0 ? err_errno(err, NULL, "cannot read it back") : 0;
}

int docker_engine_pull(struct image_job *job, const struct reference *reference, cJSON *entries,
                       struct err *err)
{
    /* By its short name, Podman also finds what it built as localhost/NAME. */
    const char *brief = text_after(reference->name, REFERENCE_HUB "/library/");
    AUTO(engine_done)
    struct engine engine = {.job = job,
                            .reference = reference,
                            .name = brief && !strchr(brief, '/') ? brief : reference->name,
                            .curl = http_new(),
                            .spool = -1};
    if (locate(&engine, err) < 0 || greet(&engine, err) < 0)
        return -1;
    bool has_it = check_stored(&engine, err) == 0;
    /* An engine follows a registry's redirects wherever they lead, so a call may not choose one. */
    bool may_pull = !job->public_only || text_equal(reference->registry, REFERENCE_HUB);
    if (!has_it && !may_pull)
        return err_hint(err, "The operator can let the engine pull it with --allow-image.");
    if (may_pull && (!has_it || text_equal(job->settings.policy, "always"))) {
        /* An image that was built there cannot be pulled, and need not be. */
        bool pulled = pull(&engine, err) == 0;
        if (pulled ? check_stored(&engine, err) < 0 : !has_it)
            return -1;
    }
    if (export(&engine, err) < 0)
        return -1;
    return import_images(job, engine.spool, IMPORT_ALL, reference->name, entries, err);
}
