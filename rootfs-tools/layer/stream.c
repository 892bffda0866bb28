#include "stream.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

#include "cowfold/base/text.h"

#define BLOCK_SIZE (256 * KIB)
#define BLOCKS 32
#define FEW_BLOCKS 4 /* beside a large window */
#define LARGE_WINDOW (12 * MIB)

struct stream {
    struct decompressor *decompressor;
    int64_t limit;
    struct err too_large;
    struct digest digest;
    pthread_t threads[2];
    size_t thread_count;
    int64_t length;
    size_t ring; /* how many blocks are in use; settled before the first is counted */
    bool lent;   /* the reader holds block `read` */

    pthread_mutex_t lock; /* for all below */
    pthread_cond_t changed;
    size_t filled, hashed, read; /* counts of blocks; the ring holds the last of them */
    bool ended;
    bool failed;
    bool abandoned;
    struct err failure;
    size_t lengths[BLOCKS];
    char blocks[BLOCKS][BLOCK_SIZE];
};

static void count_block(struct stream *stream, size_t *counter)
{
    pthread_mutex_lock(&stream->lock);
    ++*counter;
    pthread_mutex_unlock(&stream->lock);
    pthread_cond_broadcast(&stream->changed);
}

static bool wait_for_room(struct stream *stream)
{
    pthread_mutex_lock(&stream->lock);
    while (!stream->abandoned && (stream->filled - stream->read == stream->ring ||
                                  stream->filled - stream->hashed == stream->ring))
        pthread_cond_wait(&stream->changed, &stream->lock);
    bool has_room = !stream->abandoned;
    pthread_mutex_unlock(&stream->lock);
    return has_room;
}

static bool wait_for_block(struct stream *stream, size_t number)
{
    pthread_mutex_lock(&stream->lock);
    while (number == stream->filled && !stream->ended)
        pthread_cond_wait(&stream->changed, &stream->lock);
    bool is_there = number < stream->filled && !stream->failed;
    pthread_mutex_unlock(&stream->lock);
    return is_there;
}

static void *decompress_blocks(void *opaque)
{
    struct stream *stream = opaque;
    ssize_t got = 0;
    while (wait_for_room(stream)) {
        size_t slot = stream->filled % stream->ring;
        got = decompressor_read(stream->decompressor, stream->blocks[slot], BLOCK_SIZE,
                                &stream->failure);
        if (got > stream->limit - stream->length) {
            stream->failure = stream->too_large;
            got = -1;
        }
        if (got <= 0)
            break;
        if (stream->filled == 0 && decompressor_window(stream->decompressor) > LARGE_WINDOW)
            stream->ring = FEW_BLOCKS;
        stream->length += got;
        stream->lengths[slot] = (size_t)got;
        count_block(stream, &stream->filled);
    }
    pthread_mutex_lock(&stream->lock);
    stream->ended = true;
    stream->failed = got < 0;
    pthread_mutex_unlock(&stream->lock);
    pthread_cond_broadcast(&stream->changed);
    return NULL;
}

static void *hash_blocks(void *opaque)
{
    struct stream *stream = opaque;
    while (wait_for_block(stream, stream->hashed)) {
        size_t slot = stream->hashed % stream->ring;
        digest_add(&stream->digest, stream->blocks[slot], stream->lengths[slot]);
        count_block(stream, &stream->hashed);
    }
    return NULL;
}

struct stream *stream_open(int fd, int64_t limit, const struct err *too_large, struct err *err)
{
    static void *(*const stages[])(void *) = {decompress_blocks, hash_blocks};
    AUTO_STREAM struct stream *stream = memory_new(sizeof *stream);
    stream->decompressor = decompressor_new(fd);
    stream->ring = BLOCKS;
    stream->limit = limit;
    stream->too_large = *too_large;
    pthread_mutex_init(&stream->lock, NULL);
    pthread_cond_init(&stream->changed, NULL);
    for (size_t i = 0; i < COUNT(stages); i++, stream->thread_count++) {
        errno = pthread_create(&stream->threads[i], NULL, stages[i], stream);
        if (errno) {
            err_errno(err, NULL, "cannot start a thread");
            return NULL;
        }
    }
    return TAKE(stream);
}

static void join_threads(struct stream *stream)
{
    while (stream->thread_count > 0)
        pthread_join(stream->threads[--stream->thread_count], NULL);
}

void stream_release(struct stream **address)
{
    struct stream *stream = TAKE(*address);
    if (!stream)
        return;
    pthread_mutex_lock(&stream->lock);
    stream->abandoned = true;
    pthread_mutex_unlock(&stream->lock);
    pthread_cond_broadcast(&stream->changed);
    join_threads(stream);
    decompressor_release(&stream->decompressor);
    digest_done(&stream->digest);
    free(stream);
}

ssize_t stream_next(struct stream *stream, const void **block, struct err *err)
{
    if (stream->lent)
        count_block(stream, &stream->read);
    stream->lent = wait_for_block(stream, stream->read);
    if (stream->lent) {
        *block = stream->blocks[stream->read % stream->ring];
        return (ssize_t)stream->lengths[stream->read % stream->ring];
    }
    if (stream->failed)
        *err = stream->failure;
    return stream->failed ? -1 : 0;
}

int64_t stream_finish(struct stream *stream, char digest[DIGEST_SIZE], struct err *err)
{
    const void *block;
    ssize_t got;
    do
        got = stream_next(stream, &block, err);
    while (got > 0);
    if (got < 0)
        return -1;
    join_threads(stream);
    digest_finish(&stream->digest, digest);
    return stream->length;
}
