/* Merging texts with the host's diff3 and diff, as pure functions of bytes. */
#pragma once

#include "cowfold/base/buf.h"

/* Appends the merge, and returns 1 if that has conflict markers and 0 if it has none. With no
 * `base`, every difference is a conflict. No text may hold a NUL. */
int merge_texts(const struct buf *base, const struct buf *sandbox, const struct buf *host,
                struct buf *out, struct err *err);

/* How many lines of `text` open or close one of those conflicts. */
size_t merge_count_markers(const struct buf *text);
