/* A sandbox's root as a plan: the parent lists the steps, and the cloned child walks them without
 * allocating. Targets are relative to the root, and no step follows a link unless it says so. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "cowfold/base/strv.h"

#define MOUNTS_LAYERS_MAX 500 /* overlayfs's limit on lower layers */

enum mount_kind {
    MOUNT_DIR,        /* make a directory unless the name exists */
    MOUNT_FILE,       /* make a file that holds `source` */
    MOUNT_LINK,       /* make a link to `source` */
    MOUNT_FILESYSTEM, /* mount a new filesystem of type `source` */
    MOUNT_HOST,       /* bind the host's `source`, with what is mounted beneath it */
    MOUNT_REBIND,     /* make the target, if it exists, a mount of its own */
    MOUNT_MASK,       /* cover the target, if it exists: a file with the root's `source` */
};

struct mount_step {
    enum mount_kind kind;
    char *target;
    char *source;
    struct strv options; /* key, value, ... */
    unsigned attributes; /* MOUNT_ATTR_* */
    mode_t mode;
    uid_t uid; /* of a MOUNT_DIR */
    gid_t gid;
    bool follows;  /* links on the way are followed, as the sandbox would */
    bool optional; /* the walk goes on if it fails */
    int tree;      /* what is to be mounted, if it is there already */
};

struct mount_list {
    struct mount_step *steps;
    size_t count;
};

struct root_plan {
    struct mount_list scaffold; /* files of a generated layer, above the image's */
    struct strv layers;         /* lowest first; these paths are relative to the store */
    struct strv sealed;         /* earlier uppers, which lie above the generated layer */
    char *upper;
    char *work;
    char *stage;            /* an existing directory, which the child mounts over in private */
    bool durable;           /* whether fsync in the sandbox must reach the disk */
    bool host;              /* it is of the built-in image */
    struct mount_list root; /* steps in the merged root */
    struct mount_list sys;  /* later ones, since sysfs shows the network of whoever mounts it */
};

void root_plan_done(struct root_plan *plan);

/* Each appends a step, copying its strings. */
void mounts_dir(struct mount_list *list, const char *target, mode_t mode);
void mounts_parents(struct mount_list *list, const char *path); /* above an absolute path */
void mounts_file(struct mount_list *list, const char *target, const char *text);
void mounts_link(struct mount_list *list, const char *target, const char *destination);
void mounts_filesystem(struct mount_list *list, const char *target, const char *type,
                       unsigned attributes, const char *const *options);
void mounts_host(struct mount_list *list, const char *target, const char *source,
                 unsigned attributes);
void mounts_rebind(struct mount_list *list, const char *target, unsigned attributes);
void mounts_mask(struct mount_list *list, const char *target);
void mounts_cover(struct mount_list *list, const char *target, const char *file);

/* Drops the steps for which `keeps` is false. */
void mounts_keep(struct mount_list *list, bool (*keeps)(const struct mount_step *step));

/* Where a walk stopped. The strings live in memory that the parent has too. */
struct mount_failure {
    const char *action;
    const char *object;
};

/* In the child, which is in new user and private mount namespaces with the store as its directory:
 * becomes the map's root, and returns the merged root. Then, in the sandbox's network namespace:
 * takes the remaining steps and pivots into it. Both set errno and *failure. */
int mounts_build_root(struct root_plan *plan, struct mount_failure *failure);
int mounts_enter_root(int root, struct root_plan *plan, struct mount_failure *failure);

/* Before those: makes the list's first filesystem of this type, and lends it until its step is
 * taken. After -1, that step tries again. */
int mounts_make_early(struct mount_list *list, const char *type);

/* For such a child that is to have no image: becomes the map's root, and returns a tmpfs on the
 * plan's stage in which its steps have been taken. mounts_enter_root comes next. */
int mounts_build_bare_root(struct root_plan *plan, struct mount_failure *failure);

/* A detached copy of the mounts at `path` in `dir`, with `attributes` set on all. Sets errno. */
int mounts_clone_tree(int dir, const char *path, unsigned attributes);

/* Attaches a detached tree on the descriptor `target`. Sets errno. */
int mounts_attach(int tree, int target);

/* A new detached filesystem. Sets errno. */
int mounts_new_filesystem(const char *type, const char *const *options, unsigned attributes);

/* An overlay's directories, as descriptors. */
struct overlay {
    int lowers[MOUNTS_LAYERS_MAX]; /* lowest first */
    size_t count;
    int upper;
    int work;
    bool durable; /* whether fsync must reach the disk */
    bool live;    /* the lowest is a directory of the host, which may change */
};

/* Mounts it on `target`. Allocates nothing, changes the working directory, and sets errno. */
int mounts_overlay(const struct overlay *overlay, int target);
