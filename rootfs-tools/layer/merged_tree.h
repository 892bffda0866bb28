/* A new layer over those beneath it, seen as overlayfs will show them, with a current directory.
 *
 * This is what keeps an archive inside its layer. Links are followed here, as text, within the
 * view. The kernel only ever gets one name in an open directory, or a path whose directories are
 * known to be real ones.
 *
 * Failures are -1 with errno set. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

#include "cowfold/store/image.h"

#define VIEW_DEPTH_MAX 512

struct view_level {
    int fd;        /* the directory in the new layer, or -1 while it has none */
    size_t length; /* of its path */
    bool setgid;
    struct timespec modified;          /* put back on leaving, because new entries change it */
    uint16_t lowers[IMAGE_LAYERS_MAX]; /* the layers that show through here, highest first */
    size_t lower_count;
};

struct view {
    const int *lowers; /* their roots, lowest first */
    int64_t made;      /* directories that no entry asked for */
    int64_t room;      /* see view_charge */
    bool has_copies;
    bool root_hidden;
    char path[PATH_MAX];
    size_t depth;
    struct view_level levels[VIEW_DEPTH_MAX + 1];
};

#define AUTO_VIEW AUTO(view_release)

struct view *view_new(int root, const int *lowers, size_t count, int64_t room);
void view_release(struct view **view);

/* Changes to a directory, given from the root. It need not exist, and nothing is made. */
int view_enter(struct view *view, const char *path);

/* The current directory in the new layer, made if need be with the attributes that it has below.
 * The view keeps the descriptor. */
int view_directory(struct view *view);

/* Removes what the new layer has under `name`, if anything. */
int view_clear(struct view *view, const char *name);

/* Makes `name` a directory, unless it is one, and changes to it. Returns as view_directory. */
int view_make_directory(struct view *view, const char *name);

/* Takes from `room` bytes that come from elsewhere than the tar: copies and holes. Past the end it
 * fails with EFBIG, leaving `room` negative. */
int view_charge(struct view *view, int64_t bytes);

/* Brings the file `name` into the new layer if it is in a lower one. Returns as view_directory. */
int view_copy_up(struct view *view, const char *name);

/* Counts `name` as the new layer's own from now on. Returns 1 if it was such a copy. */
int view_adopt(struct view *view, const char *name);

/* Hide what lower layers have under `name`, or under any name in the current directory. */
int view_hide(struct view *view, const char *name);
int view_hide_all(struct view *view);
