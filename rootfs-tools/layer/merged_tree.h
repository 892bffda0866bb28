/* A new layer over those beneath it, seen as overlayfs will show them, with a current directory.
 *
 * This is what keeps an archive inside its layer. Links are followed here, as text, within the
 * tree. The kernel only ever gets one name in an open directory, or a path whose directories are
 * known to be real ones.
 *
 * Failures are -1 with errno set. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

#include "cowfold/store/image.h"
#include "lower_index.h"

#define MERGED_TREE_DEPTH_MAX 512

struct merged_tree_level {
    int fd;        /* the directory in the new layer, or -1 while it has none */
    size_t length; /* of its path */
    bool setgid;
    struct timespec modified;          /* put back on leaving, because new entries change it */
    uint16_t lowers[IMAGE_LAYERS_MAX]; /* the layers that show through here, highest first */
    size_t lower_count;
};

struct merged_tree {
    const int *lowers; /* their roots, lowest first */
    struct lower_index *index;
    int64_t made; /* directories that no entry asked for */
    int64_t room; /* see merged_tree_charge */
    bool has_copies;
    bool root_hidden;
    char path[PATH_MAX];
    size_t depth;
    struct merged_tree_level levels[MERGED_TREE_DEPTH_MAX + 1];
};

#define AUTO_MERGED_TREE AUTO(merged_tree_release)

struct merged_tree *merged_tree_new(int root, const int *lowers, size_t count,
                                    struct lower_index *index, int64_t room);
void merged_tree_release(struct merged_tree **tree);

/* Changes to a directory, given from the root. It need not exist, and nothing is made. */
int merged_tree_enter(struct merged_tree *tree, const char *path);

/* The current directory in the new layer, made if need be with the attributes that it has below.
 * The tree keeps the descriptor. */
int merged_tree_directory(struct merged_tree *tree);

/* Removes what the new layer has under `name`, if anything. */
int merged_tree_clear(struct merged_tree *tree, const char *name);

/* Makes `name` a directory if it is none, and changes to it. Returns as merged_tree_directory. */
int merged_tree_make_directory(struct merged_tree *tree, const char *name);

/* Takes from `room` bytes that come from elsewhere than the tar: copies and holes. Past the end it
 * fails with EFBIG, leaving `room` negative. */
int merged_tree_charge(struct merged_tree *tree, int64_t bytes);

/* Brings the file `name` into the new layer if it is in a lower one. Returns as
 * merged_tree_directory. */
int merged_tree_copy_up(struct merged_tree *tree, const char *name);

/* Counts `name` as the new layer's own from now on. Returns 1 if it was such a copy. */
int merged_tree_adopt(struct merged_tree *tree, const char *name);

/* Hide what lower layers have under `name`, or under any name in the current directory. */
int merged_tree_hide(struct merged_tree *tree, const char *name);
int merged_tree_hide_all(struct merged_tree *tree);
