/* The host's standard utilities, used as pure functions of bytes. */
#pragma once

#include "cowfold/base/buf.h"

#define SHA1_HEX_LENGTH 40
#define SHA256_HEX_LENGTH 64

/* Appends the hunks of a unified diff, without the two lines that name the files. */
int utility_diff(const struct buf *before, const struct buf *after, struct buf *out,
                 struct err *err);

/* In hex, the one of git's two hashes that has so many digits. */
char *utility_hash(const struct buf *data, size_t digits, struct err *err);
