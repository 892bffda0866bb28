/* What has been learnt of an image's finished layers, so that a new layer need not ask each of them
 * again about every directory. It only saves questions: past its limit of memory, or after a
 * failure to list a directory, it passes them all on to the filesystem.
 *
 * A layer is known by its place in the image. The directories above a path must have been entered
 * in that layer before, starting with its root. */
#pragma once

#include <stdbool.h>

#include "cowfold/base/memory.h"

enum lower_kind {
    LOWER_ABSENT = 1,
    LOWER_MERGES, /* a directory, through which those beneath show */
    LOWER_OPAQUE, /* a directory that hides them */
    LOWER_OTHER,  /* no directory, which hides them too */
};

struct lower_index;
struct lower_directory;

#define AUTO_LOWER_INDEX AUTO(lower_index_release)

struct lower_index *lower_index_new(void);
void lower_index_release(struct lower_index **index);

/* Enters the roots that it has not seen yet. They are lowest first. */
void lower_index_enter_roots(struct lower_index *index, const int *roots, size_t count);

/* False only if that layer has nothing at `path`. */
bool lower_index_may_have(const struct lower_index *index, size_t layer, const char *path);

/* Returns the kind of `path` beneath that layer's `root`, or -1 with errno set. *directory starts
 * as NULL for each path, and saves looking it up for the next layer. */
int lower_index_enter(struct lower_index *index, size_t layer, int root, const char *path,
                      struct lower_directory **directory);
