#include "hash.h"

#include <stdio.h>
#include <string.h>

#include "cowfold/base/libcrypto.h"

/* Set once. */
static struct {
    int (*begin)(SHA256_CTX *state);
    int (*add)(SHA256_CTX *state, const void *data, size_t length);
    int (*end)(unsigned char *digest, SHA256_CTX *state);
} sha256;

int hash_load(struct err *err)
{
    bool found = (sha256.begin = libcrypto_find("SHA256_Init", err)) &&
                 (sha256.add = libcrypto_find("SHA256_Update", err)) &&
                 (sha256.end = libcrypto_find("SHA256_Final", err));
    return found ? 0 : -1;
}

struct hash hash_begin(const char *purpose)
{
    struct hash hash;
    sha256.begin(&hash.state);
    if (purpose)
        hash_text(&hash, purpose);
    return hash;
}

void hash_bytes(struct hash *hash, const void *data, size_t length)
{
    sha256.add(&hash->state, data, length);
}

struct key hash_end(struct hash *hash)
{
    unsigned char digest[SHA256_DIGEST_LENGTH];
    struct key key;
    sha256.end(digest, &hash->state);
    for (size_t i = 0; i < sizeof digest; i++)
        snprintf(key.hex + 2 * i, 3, "%02x", digest[i]);
    return key;
}

void hash_number(struct hash *hash, int64_t number)
{
    hash_bytes(hash, &number, sizeof number);
}

void hash_text(struct hash *hash, const char *text)
{
    hash_number(hash, text ? (int64_t)strlen(text) : -1);
    if (text)
        hash_bytes(hash, text, strlen(text));
}

void hash_json(struct hash *hash, const cJSON *value)
{
    AUTO_FREE char *text = json_print(value);
    hash_text(hash, text);
}

void hash_list(struct hash *hash, const struct strv *list)
{
    STRV_FOREACH (item, list)
        hash_text(hash, item);
    hash_text(hash, NULL);
}

struct key hash_pair(const char *purpose, const char *first, const char *second)
{
    struct hash hash = hash_begin(purpose);
    hash_text(&hash, first);
    hash_text(&hash, second);
    return hash_end(&hash);
}
