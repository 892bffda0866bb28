/* How to get to a registry and to wherever it points: trusted certificates, and the proxy. */
#pragma once

#include "cowfold/spec/pull_settings.h"
#include "http.h"

/* $HOME/`path`, or `path` under the directory in `variable` if that is set. May be NULL. */
char *transport_user_path(const char *variable, const char *in_home, const char *path);

/* Whether HOST[:PORT] is loopback, or named by --insecure-registry. */
bool transport_is_insecure(const struct pull_settings *settings, const char *authority);

/* The system's roots, with what the certs.d directories hold for HOST[:PORT]. */
int transport_load_tls(const struct pull_settings *settings, const char *authority,
                       struct http_tls *tls, struct err *err);

/* Sets the request's proxy. A proxy looks names up where we cannot watch, so with `public_only`
 * this judges the host by its name and by what it means here. */
int transport_choose_proxy(const struct pull_settings *settings, struct http_request *request,
                           struct err *err);
