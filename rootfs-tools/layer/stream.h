/* A layer on its way from compressed bytes to tar. One thread decompresses and another hashes, a
 * few blocks apart from the reader. */
#pragma once

#include "decompress.h"
#include "digest.h"

struct stream;

#define AUTO_STREAM AUTO(stream_release)

/* Reads `fd`, and fails with `too_large` as soon as more than `limit` bytes have come out. */
struct stream *stream_open(int fd, int64_t limit, const struct err *too_large, struct err *err);

/* Waits for the threads, so the writer of `fd` must go on writing, or close it. */
void stream_release(struct stream **stream);

/* The length of the next block, which is valid until the next call; 0 at the end. */
ssize_t stream_next(struct stream *stream, const void **block, struct err *err);

/* Reads to the end, and returns the length and the digest of it all. */
int64_t stream_finish(struct stream *stream, char digest[DIGEST_SIZE], struct err *err);
