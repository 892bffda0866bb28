/* A server that has a repository, be it the registry itself or a mirror, and the rules for talking
 * to it and to the hosts that it sends us to. */
#pragma once

#include "../image_job.h"
#include "cowfold/spec/reference.h"
#include "http.h"

struct endpoint {
    struct image_job *job;
    const struct reference *reference;
    struct http_url base; /* .../v2/REPOSITORY/ */
    bool is_mirror;
    bool is_insecure;
    bool may_be_plain;    /* it has not answered yet, and may if asked without TLS */
    atomic_bool answered; /* so it exists, and a failure to connect may pass */
    struct http_tls tls;
    atomic_bool stop; /* ends every transfer and every pause */
};

/* Counts the failures of one request. */
struct backoff {
    int failures;
};

/* The URL in [REGISTRY=]URL, if that is a mirror of this registry. */
const char *endpoint_mirror(const char *setting, const char *registry);

/* `mirror` is a URL, or NULL for the reference's own registry. */
int endpoint_open(struct endpoint *endpoint, struct image_job *job,
                  const struct reference *reference, const char *mirror, struct err *err);
void endpoint_close(struct endpoint *endpoint);

/* Whether that is the endpoint's own scheme, host and port. */
bool endpoint_owns(const struct endpoint *endpoint, const struct http_url *url);

/* Switches to plain HTTP, if that is allowed and still untried. */
bool endpoint_try_plain(struct endpoint *endpoint);

/* Makes a request and follows its redirects; *url becomes the last. `secret` is a header for the
 * first host alone, and only that and the endpoint see the client certificate. With `is_verified`,
 * the answer has a known digest, and may come without TLS. */
enum http_outcome endpoint_request(struct endpoint *endpoint, CURL *curl, struct http_url *url,
                                   const struct http_request *wanted, const char *secret,
                                   bool is_verified, struct http_response *response,
                                   struct err *err);

bool endpoint_status_is_transient(long status);

/* Words an unwelcome status from `url`. Returns -1. */
int endpoint_explain(const struct http_url *url, const struct http_response *response,
                     struct err *err);

/* Pauses before another try, for as long as the response asks. False if there is to be none. */
bool endpoint_back_off(struct endpoint *endpoint, struct backoff *backoff,
                       const struct http_response *response);
