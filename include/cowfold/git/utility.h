/* The host's standard utilities, used as pure functions of bytes. */
#pragma once

#include "cowfold/base/buf.h"

#define SHA1_HEX_LENGTH 40

/* Appends the hunks of a unified diff, without the two lines that name the files. */
int utility_diff(const struct buf *before, const struct buf *after, struct buf *out,
                 struct err *err);

/* The SHA-1 in hex, which git's formats need. */
char *utility_sha1(const struct buf *data, struct err *err);
