/* The host's standard utilities, used as pure functions of bytes. */
#pragma once

#include "cowfold/base/buf.h"

#define SHA1_HEX_LENGTH 40
#define SHA256_HEX_LENGTH 64

/* Appends the hunks of a unified diff, without the two lines that name the files. */
int utility_diff(const struct buf *before, const struct buf *after, struct buf *out,
                 struct err *err);

/* Each appends one text made of its inputs, and returns 1 if that has places where they disagree.
 * The first writes those in diff's group `format`, and the second between conflict markers. */
int utility_diff_groups(const struct buf *before, const struct buf *after, const char *format,
                        struct buf *out, struct err *err);
int utility_diff3(const struct buf *ours, const struct buf *base, const struct buf *theirs,
                  const char *our_label, const char *their_label, struct buf *out, struct err *err);

/* In hex, the one of git's two hashes that has so many digits. */
char *utility_hash(const struct buf *data, size_t digits, struct err *err);
