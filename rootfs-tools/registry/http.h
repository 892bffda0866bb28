/* One HTTP exchange, on libcurl. Redirects are left to the caller, who knows what may follow. */
#pragma once

#include <curl/curl.h>
#include <stdatomic.h>

#include "cowfold/base/buf.h"
#include "cowfold/base/strv.h"

struct http_url {
    char *text;
    char *host;      /* in lower case, without brackets */
    char *authority; /* HOST[:PORT], which is all that a message may show: the rest may be secret */
    bool is_plain;   /* http: */
};

#define AUTO_URL AUTO(http_url_done)

struct http_tls {
    struct buf roots; /* PEM; libcurl's own if empty */
    bool only_roots;  /* and not the system's directory of certificates as well */
    char *certificate;
    char *key;
};

struct http_response {
    long status;
    struct strv headers; /* name=value, with the name in lower case */
    struct buf body;     /* unless a sink took it; cut short if it is long */
};

#define AUTO_RESPONSE AUTO(http_response_done)

/* Takes the body of a successful response, piece by piece. */
typedef int http_sink(void *receiver, const struct http_response *response, const char *data,
                      size_t length, struct err *err);

/* The first `size` bytes of a file. */
struct http_body {
    int fd;
    int64_t size;
    void (*on_sent)(void *listener, int64_t so_far); /* may be NULL */
    void *listener;
};

struct http_request {
    const struct http_url *url;
    const char *unix_socket;
    const char *proxy;
    const struct http_tls *tls;
    bool trusts_anyone;
    bool is_anonymous; /* the client certificate is withheld */
    bool public_only;
    bool may_idle; /* a long silence is no failure */
    struct strv headers;
    const char *post;
    const char *method; /* HEAD, or one that has a `body`; NULL for GET, or with `post` */
    const struct http_body *body;
    int64_t deadline; /* or 0 */
    const atomic_bool *stop;
    http_sink *sink;
    void *receiver;
};

enum http_outcome {
    HTTP_FAILED = -1, /* for good */
    HTTP_ANSWERED,
    HTTP_UNREACHED, /* no connection came about */
    HTTP_CUT,       /* one did, and broke */
};

#define AUTO_CURL AUTO(http_release)

/* A handle keeps its connections between exchanges, and serves one thread. */
CURL *http_new(void);
void http_release(CURL **curl);

/* Takes an http: or https: URL, relative to `base` unless that is NULL, and drops any user. */
bool http_url_parse(const struct http_url *base, const char *text, struct http_url *url);
void http_url_done(struct http_url *url);
bool http_host_is_loopback(const char *host);

void http_tls_done(struct http_tls *tls);
void http_response_done(struct http_response *response);

/* Appends NAME=VALUE, escaped, to a query or a form. A NULL value adds nothing. */
void http_add_field(struct buf *form, const char *name, const char *value);

/* The refusal for `public_only`. */
int http_not_public(const struct http_url *url, struct err *err);

/* Every outcome but HTTP_ANSWERED fills `err`. */
enum http_outcome http_exchange(CURL *curl, const struct http_request *request,
                                struct http_response *response, struct err *err);
