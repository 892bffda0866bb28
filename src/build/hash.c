#include "hash.h"

#include <dlfcn.h>
#include <openssl/opensslv.h>
#include <stdio.h>
#include <string.h>

#define SPELL(number) #number
#define VERSIONED(number) "libcrypto.so." SPELL(number)
#define LIBRARY VERSIONED(OPENSSL_SHLIB_VERSION)

/* Set once. These calls need none of the library's own setting up, which takes milliseconds. */
static struct {
    int (*begin)(SHA256_CTX *state);
    int (*add)(SHA256_CTX *state, const void *data, size_t length);
    int (*end)(unsigned char *digest, SHA256_CTX *state);
} sha256;

int hash_load(struct err *err)
{
    void *library = dlopen(LIBRARY, RTLD_LAZY);
    if (library && (sha256.begin = dlsym(library, "SHA256_Init")) &&
        (sha256.add = dlsym(library, "SHA256_Update")) &&
        (sha256.end = dlsym(library, "SHA256_Final")))
        return 0;
    return err_set(err, ERR_SYSTEM, "Install OpenSSL's libraries.", "cannot load SHA-256: %s",
                   dlerror());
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
