/* Registry credentials, from where `podman login` and `docker login` put them. */
#pragma once

#include "../image_job.h"

#define HUB_SERVER "https://index.docker.io/v1/" /* Docker's key for docker.io */

/* All NULL for none. */
struct credentials {
    char *user;
    char *password;
    char *identity_token; /* an OAuth refresh token, in place of the password */
    char *origin;         /* the file or helper that they came from */
};

#define AUTO_CREDENTIALS AUTO(credentials_done)

void credentials_done(struct credentials *credentials);

/* A helper or a default file that fails is only warned of, because the image may be public. */
int credentials_find(struct image_job *job, const char *registry, const char *repository,
                     struct credentials *credentials, struct err *err);
