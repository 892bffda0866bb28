/* Authorization at one endpoint, shared by its threads. It starts anonymous, and credentials go
 * only to the endpoint and to the token service that the endpoint names. */
#pragma once

#include "challenge.h"
#include "credentials.h"
#include "endpoint.h"

enum login_purpose {
    LOGIN_TO_PULL,
    LOGIN_TO_PUSH,
    LOGIN_TO_VERIFY, /* the credentials that it was given, for no repository */
};

struct login {
    enum login_purpose purpose;
    char *also_reads; /* another repository, to mount from */
    pthread_mutex_t lock;
    struct challenge challenge;
    bool searched; /* for credentials */
    struct credentials credentials;
    char *header; /* "Authorization: ...", or NULL */
};

void login_done(struct login *login);

/* Has tokens cover reading that repository too, or with NULL no longer. For a lone thread. */
void login_also_read(struct login *login, const char *repository);

/* A copy of the header to send now, or NULL. */
char *login_header(struct login *login);

/* Answers a response that refused the header `stale`, unless another thread has done so. */
int login_renew(struct login *login, struct endpoint *endpoint, CURL *curl, const char *stale,
                const struct http_response *refusal, struct err *err);

/* Words a refusal that logging in did not cure. Returns -1. */
int login_explain(struct login *login, const struct endpoint *endpoint, struct err *err);
