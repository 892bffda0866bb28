/* Questions to the bytes of git's index, which take a confined git many times as long. The bytes
 * may be hostile. -1 is for an index that is split, sparse or damaged: ask git then. */
#pragma once

#include "cowfold/base/buf.h"
#include "cowfold/base/strv.h"

/* Adds those of `paths`, which are sorted and outermost, at or beneath which a file is staged. */
int git_index_find(const void *bytes, size_t size, const struct strv *paths, struct strv *found);

/* Returns 1 if the two stage the same, as before and after a refresh, and 0 if not. */
int git_index_compare(const struct buf *one, const struct buf *other);

/* Fills an empty list with the paths of the entries, which git has sorted. Of a split or sparse
 * index those are only some, and of a damaged one none. */
void git_index_paths(const struct buf *index, struct strv *paths);
