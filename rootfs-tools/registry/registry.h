/* A client of the OCI distribution API for one repository. It logs in when asked to, tries again
 * after passing failures, and takes up a broken transfer where it stopped. */
#pragma once

#include "../oci/manifest.h"
#include "login.h"

struct registry {
    struct endpoint endpoint;
    struct login login;
    CURL *curl; /* the main thread's */
};

#define AUTO_REGISTRY(name)                                                                        \
    AUTO(registry_close) struct registry name = {.login.lock = PTHREAD_MUTEX_INITIALIZER}

/* Gets each byte of a blob once, in order. */
typedef int registry_sink(void *receiver, const char *data, size_t length, struct err *err);

int registry_open(struct registry *registry, struct image_job *job,
                  const struct reference *reference, const char *mirror, struct err *err);
void registry_close(struct registry *registry);

/* Finds the image that the reference means on the job's platform. */
int registry_resolve(struct registry *registry, struct manifest *manifest, struct err *err);

/* Any thread may call this with a handle of its own. The caller checks the digest. */
int registry_fetch_blob(struct registry *registry, CURL *curl, const struct blob *blob,
                        registry_sink *sink, void *receiver, struct err *err);
