#include "endpoint.h"

#include <poll.h>
#include <string.h>
#include <time.h>

#include "cowfold/base/clock.h"
#include "cowfold/base/text.h"
#include "transport.h"

#define HUB_HOST "registry-1.docker.io"
#define REDIRECTS_MAX 10
#define TRIES_MAX 6
#define FIRST_PAUSE 100 /* each is 3 times the last: 12 s in all */
#define PAUSE_MAX 60000
#define PAUSE_STEP 20

const char *endpoint_mirror(const char *setting, const char *registry)
{
    size_t length = strcspn(setting, "=/");
    if (setting[length] != '=')
        return text_equal(registry, REFERENCE_HUB) ? setting : NULL;
    bool matches = length == strlen(registry) && strncasecmp(setting, registry, length) == 0;
    return matches ? setting + length + 1 : NULL;
}

int endpoint_open(struct endpoint *endpoint, struct image_job *job,
                  const struct reference *reference, const char *mirror, struct err *err)
{
    const char *server = mirror ? mirror : reference->registry;
    bool has_scheme = strstr(server, "://");
    if (text_equal(server, REFERENCE_HUB))
        server = HUB_HOST;
    /* A mirror's path is a namespace in it, as a Harbor project is. */
    AUTO_FREE char *text = string_format("%s%s", has_scheme ? "" : "https://", server);
    char *path = strchrnul(strstr(text, "://") + 3, '/');
    AUTO_STRV struct strv names = {0};
    strv_split(&names, path, "/");
    if (names.count == 0 || !text_equal(names.items[0], "v2")) {
        strv_done(&names);
        strv_add(&names, "v2");
        strv_split(&names, path, "/");
    }
    strv_add(&names, reference->repository);
    AUTO_FREE char *joined = strv_join(&names, "/");
    AUTO_FREE char *base = string_format("%.*s/%s/", (int)(path - text), text, joined);
    endpoint->job = job;
    endpoint->reference = reference;
    endpoint->is_mirror = mirror;
    if (!http_url_parse(NULL, base, &endpoint->base))
        return err_set(err, ERR_ARGUMENT, "Write it as HOST[:PORT], or a mirror as https://HOST.",
                       "the %s is not a valid address", mirror ? "mirror" : "registry");
    const char *authority = endpoint->base.authority;
    endpoint->is_insecure = transport_is_insecure(&job->settings, authority) ||
                            (!mirror && transport_is_insecure(&job->settings, reference->registry));
    endpoint->may_be_plain = endpoint->is_insecure && !has_scheme;
    return transport_load_tls(&job->settings,
                              text_equal(authority, HUB_HOST) ? REFERENCE_HUB : authority,
                              &endpoint->tls, err);
}

void endpoint_close(struct endpoint *endpoint)
{
    http_url_done(&endpoint->base);
    http_tls_done(&endpoint->tls);
}

static bool same_origin(const struct http_url *one, const struct http_url *other)
{
    return one->is_plain == other->is_plain && text_equal(one->authority, other->authority);
}

bool endpoint_owns(const struct endpoint *endpoint, const struct http_url *url)
{
    return same_origin(&endpoint->base, url);
}

bool endpoint_try_plain(struct endpoint *endpoint)
{
    if (!endpoint->may_be_plain)
        return false;
    endpoint->may_be_plain = false;
    AUTO_FREE char *plain = string_format("http%s", endpoint->base.text + strlen("https"));
    return http_url_parse(NULL, plain, &endpoint->base);
}

static enum http_outcome exchange(struct endpoint *endpoint, CURL *curl,
                                  struct http_request *request, bool is_verified,
                                  struct http_response *response, struct err *err)
{
    const struct image_job *job = endpoint->job;
    const struct http_url *url = request->url;
    request->tls = &endpoint->tls;
    request->trusts_anyone = endpoint_owns(endpoint, url)
                                 ? endpoint->is_insecure
                                 : transport_is_insecure(&job->settings, url->authority);
    /* A mirror is the operator's choice, not the caller's. */
    request->public_only = job->public_only && !endpoint->is_mirror;
    request->deadline = endpoint->answered ? 0 : job->deadline;
    request->stop = &endpoint->stop;
    if (url->is_plain && !endpoint->base.is_plain && !request->trusts_anyone && !is_verified)
        return err_set(err, ERR_POLICY, "If that is meant, name it with --insecure-registry.",
                       "%s sends us to %s without TLS", endpoint->base.authority, url->authority);
    if (transport_choose_proxy(&job->settings, request, err) < 0)
        return HTTP_FAILED;
    return http_exchange(curl, request, response, err);
}

enum http_outcome endpoint_request(struct endpoint *endpoint, CURL *curl, struct http_url *url,
                                   const struct http_request *wanted, const char *secret,
                                   bool is_verified, struct http_response *response,
                                   struct err *err)
{
    bool has_left = false;
    for (int redirects = 0; redirects <= REDIRECTS_MAX; redirects++) {
        AUTO_STRV struct strv headers = {0};
        AUTO_URL struct http_url next = {0};
        struct http_request request = *wanted;
        strv_add_all(&headers, &wanted->headers);
        STRV_ADD(&headers, has_left ? NULL : secret);
        request.is_anonymous = (has_left || wanted->is_anonymous) && !endpoint_owns(endpoint, url);
        request.headers = headers;
        request.url = url;
        enum http_outcome outcome = exchange(endpoint, curl, &request, is_verified, response, err);
        if (response->status)
            endpoint->answered = true;
        const char *location = strv_lookup(&response->headers, "location");
        if (outcome != HTTP_ANSWERED || response->status / 100 != 3 || !location)
            return outcome;
        /* What is posted is a secret too. */
        if (!http_url_parse(url, location, &next) || (wanted->post && !same_origin(url, &next)))
            return err_set(err, ERR_SYSTEM, "Tell the registry's operator.",
                           "%s redirects to an address that cannot be used", url->authority);
        has_left |= !same_origin(url, &next);
        http_url_done(url);
        *url = next;
        next = (struct http_url){0};
    }
    return err_set(err, ERR_SYSTEM, "Tell the registry's operator.",
                   "%s redirects more than %d times", url->authority, REDIRECTS_MAX);
}

bool endpoint_status_is_transient(long status)
{
    return status == 408 || status == 429 || status >= 500;
}

/* In seconds, or -1. */
static int64_t retry_after(const struct http_response *response)
{
    const char *text = strv_lookup(&response->headers, "retry-after");
    int64_t seconds;
    if (!text)
        return -1;
    if (!text_parse_integer(text, &seconds)) {
        time_t then = curl_getdate(text, NULL);
        if (then < 0)
            return -1;
        seconds = then - time(NULL);
    }
    return seconds < 0 ? 0 : seconds > INT32_MAX ? INT32_MAX : seconds;
}

int endpoint_explain(const struct http_url *url, const struct http_response *response,
                     struct err *err)
{
    if (response->status != 429)
        return err_set(err, ERR_SYSTEM, "Try again later, and check that it is a registry.",
                       "%s answers with HTTP status %ld", url->authority, response->status);
    err_set(err, ERR_SYSTEM, "Wait, log in with `cowfold login`, or use a --registry-mirror.",
            "the rate limit of %s is reached (HTTP 429)", url->authority);
    if (retry_after(response) > 0)
        err_hint(err, "Wait %lld seconds, log in with `cowfold login`, or use a --registry-mirror.",
                 (long long)retry_after(response));
    return -1;
}

bool endpoint_back_off(struct endpoint *endpoint, struct backoff *backoff,
                       const struct http_response *response)
{
    int64_t pause = FIRST_PAUSE;
    for (int i = 0; i < backoff->failures; i++)
        pause *= 3;
    if (retry_after(response) >= 0)
        pause = retry_after(response) * 1000;
    int64_t end = clock_now() + pause;
    int64_t deadline = endpoint->job->deadline;
    /* Behind a mirror there is the registry itself, which is better than a wait. */
    int tries = endpoint->is_mirror ? TRIES_MAX / 2 : TRIES_MAX;
    if (++backoff->failures >= tries || pause > PAUSE_MAX || (deadline && end > deadline))
        return false;
    events_log(&endpoint->job->events, pause > 2000 ? LOG_WARNING : LOG_INFO,
               "a request to %s failed; trying again in %.1f s", endpoint->base.authority,
               (double)pause / 1000);
    while (!endpoint->stop && clock_now() < end)
        poll(NULL, 0, PAUSE_STEP);
    return !endpoint->stop;
}
