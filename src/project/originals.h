#pragma once
/* The bytes that a sandbox started from, for the paths that it has written. Overlayfs keeps none,
 * and a copy of the project would cost too much, so each is copied from the host after the first
 * write and while the host's file is still the one that the baseline describes.
 *
 * An original is named by its path and its baseline entry, and never changes. So a snapshot's
 * serve all who stand on it, and one counts from the moment that it exists. */

#include "baseline.h"
#include "cowfold/layer/tree_diff.h"
#include "cowfold/project/share.h"

struct originals {
    int *dirs; /* of each state that has any; the live one, which may be -1, is last */
    size_t count;
};

struct original {
    struct tree_node node; /* a mode of 0 where there was nothing */
    char name[56];
};

void originals_open(struct originals *originals, const struct shares *shares,
                    const struct share *project);
void originals_done(struct originals *originals);

bool originals_find(const struct originals *originals, const char *path,
                    const struct baseline_entry *base, struct original *original);

/* Copies `node`, and fails with EAGAIN if that no longer has the status that it holds. */
int originals_keep(const struct originals *originals, const char *path,
                   const struct baseline_entry *base, const struct tree_node *node,
                   struct err *err);
void originals_drop(const struct originals *originals, const char *path,
                    const struct baseline_entry *base);
