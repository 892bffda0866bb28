#include "digest.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void digest_done(struct digest *digest)
{
    EVP_MD_CTX_free(digest->state);
    digest->state = NULL;
}

void digest_add(struct digest *digest, const void *data, size_t length)
{
    if (!digest->state) {
        digest->state = memory_check(EVP_MD_CTX_new());
        if (!EVP_DigestInit_ex(digest->state, EVP_sha256(), NULL))
            abort();
    }
    if (!EVP_DigestUpdate(digest->state, data, length))
        abort();
}

void digest_finish(struct digest *digest, char text[DIGEST_SIZE])
{
    unsigned char sum[32];
    digest_add(digest, "", 0);
    if (!EVP_DigestFinal_ex(digest->state, sum, NULL))
        abort();
    digest_done(digest);
    char *at = stpcpy(text, DIGEST_PREFIX);
    for (size_t i = 0; i < sizeof sum; i++)
        snprintf(at + 2 * i, 3, "%02x", sum[i]);
}

void digest_of(const void *data, size_t length, char text[DIGEST_SIZE])
{
    struct digest digest = {0};
    digest_add(&digest, data, length);
    digest_finish(&digest, text);
}

int digest_check(const char *what, const char *expected, const char *actual, struct err *err)
{
    if (strcmp(expected, actual) == 0)
        return 0;
    return err_set(err, ERR_ARGUMENT,
                   "It was damaged or tampered with. Get the image again from a source you trust.",
                   "%s has the wrong digest: %s, not %s", what, actual, expected);
}
