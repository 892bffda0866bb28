/* Folding immutable overlayfs layers into one that has the same effect, by hard links. */
#pragma once

#include "cowfold/base/strv.h"

/* How many of the highest `layers` are worth folding: two, and then each that has no more entries
 * than those above it. So a large one is seldom linked again. Takes time for no more than those. */
size_t tree_merge_choose(int dir, const struct strv *layers);

/* `layers` are paths in `dir`, lowest first. The result is the new directory `name` in `parent`.
 * The caller needs power over the files (see worker.h), and removes the result on failure. */
int tree_merge(int dir, const struct strv *layers, int parent, const char *name, struct err *err);
