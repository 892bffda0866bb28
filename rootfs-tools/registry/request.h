/* The requests to a registry that fetch nothing: those of a push and of a login. */
#pragma once

#include "registry.h"

struct request {
    const char *method;
    const char *address; /* a URL, which may be relative to the repository's */
    const char *type;    /* of the body */
    const struct http_body *body;
};

/* Makes the request, and again after logging in if the registry asks for that. HTTP_CUT stands for
 * every failure that may pass, be it a status, and HTTP_ANSWERED for any other status than 401.
 * If `location` is not NULL, it is set to where the answer points, if it does. */
enum http_outcome request_once(struct registry *registry, const struct request *request,
                               struct http_response *response, struct http_url *location,
                               struct err *err);

/* The same, but it tries again after a failure that may pass. */
int request_persist(struct registry *registry, const struct request *request,
                    struct http_response *response, struct err *err);

/* Words an unwelcome answer, with the registry's own reason. Returns -1. */
int request_explain(struct registry *registry, const struct http_response *response,
                    struct err *err);
