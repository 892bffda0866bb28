/* Registry credentials, from where `login` puts them, be it ours, Podman's or Docker's. */
#pragma once

#include "../image_job.h"

#define HUB_SERVER "https://index.docker.io/v1/" /* Docker's key for docker.io */
#define HELPER_PREFIX "docker-credential-"
#define CREDENTIALS_SIZE_MAX (4 * MIB)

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

/* The files that it searches, in order; and Docker's, which may be NULL. */
void credentials_files(const struct image_job *job, struct strv *paths);
char *credentials_docker_file(void);

/* A key is HOST, HOST/NAMESPACE, or a URL whose path means nothing. Returns it with a last slash.
 */
char *credentials_normal_key(const char *key);

/* The key under which Docker files a registry. */
const char *credentials_server(const char *registry);

/* The member of `object` with the longest key that covers the repository, which may be "". */
cJSON *credentials_match(const cJSON *object, const char *registry, const char *repository);

/* The name of the helper that a file gives for the repository, or NULL. */
const char *credentials_helper(const cJSON *file, const char *registry, const char *repository);

/* Returns the helper's exit status. */
int credentials_run_helper(const struct image_job *job, const char *helper, const char *verb,
                           const char *input, struct buf *output, struct err *err);
