/* The process that decompresses and unpacks layers. It is root of the store's id map, has the
 * staging directory as its root and no network, and knows no credentials. When its socket closes,
 * however that comes about, it empties the staging directory. */
#pragma once

#include "cowfold/base/uuid.h"
#include "cowfold/linux/idmap.h"
#include "digest.h"
#include "pack.h"

enum unpacker_verb {
    UNPACKER_BEGIN,  /* another image: forget the layers so far */
    UNPACKER_STACK,  /* the descriptor is a stored layer, to go on top of those so far */
    UNPACKER_UNPACK, /* the descriptor is a pipe with a layer, to go into the directory `name` */
    UNPACKER_HASH,   /* the same, but only to learn its digest */
    UNPACKER_PACK,   /* the descriptor is a pipe for a tar of the top `fold` layers */
};

struct unpacker_order {
    enum unpacker_verb verb;
    char name[UUID_SIZE];
    int64_t bytes_left;
    int64_t expansion_limit; /* in bytes */
    int64_t files_left;
    size_t fold;
    bool clamps; /* times to `epoch` */
    int64_t epoch;
};

struct unpacker_reply {
    bool failed;
    struct err err;
    char diff_id[DIGEST_SIZE];
    int64_t bytes;
    int64_t files;
    int64_t squashed;
    int64_t xattrs_dropped;
    struct pack_counts packed; /* so far */
};

/* Returns its socket. */
int unpacker_start(const struct idmap *map, int staging, pid_t *pid, struct err *err);

/* Each order has one reply. A send that fails shows when receiving. */
void unpacker_send(int unpacker, const struct unpacker_order *order, int fd);
int unpacker_receive(int unpacker, struct unpacker_reply *reply, struct err *err);

/* Both, for an order that is only a verb. */
int unpacker_ask(int unpacker, enum unpacker_verb verb, int fd, struct err *err);
