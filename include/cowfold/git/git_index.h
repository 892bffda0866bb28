/* The one edit that we make to a copy of git's index (gitformat-index(5), versions 2 to 4). */
#pragma once

#include "cowfold/base/buf.h"
#include "cowfold/base/strv.h"

/* Sets "assume unchanged" on each entry at or beneath one of `paths`, which are in the order of
 * path_compare with none beneath another, and adds its name to `names`. Returns whether any was set
 * in an index that is well formed; the checksum at its end is then out of date. */
bool git_index_assume_unchanged(struct buf *index, const struct strv *paths, struct strv *names);
