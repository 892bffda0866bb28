/* Reads a stream that is gzip, zstd, xz or plain, going by its first bytes, because media types
 * are often wrong. Checksums are verified, and members or frames may follow one another. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "cowfold/base/memory.h"

#define DECOMPRESS_MAGIC_SIZE 6
#define DAMAGED_HINT "The image is damaged or incomplete. Save, build or download it again."

struct decompressor;

#define AUTO_DECOMPRESSOR AUTO(decompressor_release)

bool decompress_is_needed(const unsigned char magic[DECOMPRESS_MAGIC_SIZE]);

struct decompressor *decompressor_new(int fd);
void decompressor_release(struct decompressor **decompressor);

/* How many bytes it has taken from its descriptor. */
int64_t decompressor_consumed(const struct decompressor *decompressor);

/* The memory that its window takes, which is known after the first read. */
int64_t decompressor_window(const struct decompressor *decompressor);

/* Fills `out`, or part of it at the end of the stream. Damage is ERR_ARGUMENT. */
ssize_t decompressor_read(struct decompressor *decompressor, void *out, size_t size,
                          struct err *err);
