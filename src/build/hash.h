/* SHA-256, for the keys of the cache. */
#pragma once

#include <openssl/sha.h>
#include <stdint.h>

#include "cowfold/base/json.h"

struct key {
    char hex[2 * SHA256_DIGEST_LENGTH + 1];
};

struct hash {
    SHA256_CTX state;
};

/* Comes before all the rest. */
int hash_load(struct err *err);

/* `purpose` keeps the keys of different things apart. With NULL it is the plain digest. */
struct hash hash_begin(const char *purpose);
void hash_bytes(struct hash *hash, const void *data, size_t length);
struct key hash_end(struct hash *hash);

/* Each of these is delimited, so no two sequences of them give the same bytes. */
void hash_text(struct hash *hash, const char *text); /* which may be NULL */
void hash_number(struct hash *hash, int64_t number);
void hash_json(struct hash *hash, const cJSON *value);
void hash_list(struct hash *hash, const struct strv *list);

struct key hash_pair(const char *purpose, const char *first, const char *second);
