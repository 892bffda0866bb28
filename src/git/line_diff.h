/* Comparing two texts line by line. They may be hostile, so time and memory grow only with their
 * size: where thousands of repeated lines differ, the result is right but may not be the least. */
#pragma once

#include "cowfold/base/buf.h"

/* Appends the hunks of a unified diff. Each text is smaller than 1 GiB. */
void line_diff(const struct buf *before, const struct buf *after, struct buf *out);
