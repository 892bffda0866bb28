/* SHA-256 digests, written sha256:HEX. */
#pragma once

#include <openssl/evp.h>

#include "cowfold/spec/reference.h"

/* The zero value has hashed nothing. */
struct digest {
    EVP_MD_CTX *state;
};

#define AUTO_DIGEST AUTO(digest_done)

void digest_done(struct digest *digest);
void digest_add(struct digest *digest, const void *data, size_t length);
void digest_finish(struct digest *digest, char text[DIGEST_SIZE]);
void digest_of(const void *data, size_t length, char text[DIGEST_SIZE]);

/* Fails unless the two are equal. `what` names the content. */
int digest_check(const char *what, const char *expected, const char *actual, struct err *err);
