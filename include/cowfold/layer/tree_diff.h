/* What the upper layers of an overlay do to its lower ones, read from the layers' own directories.
 * The cost follows the upper layers and what they remove, never the rest of the lower ones.
 * Every layer may be hostile and changing: no link is followed, and what vanishes is passed over.
 * The caller needs power over the layers' files (see worker.h). */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/stat.h>

#include "cowfold/base/err.h"
#include "cowfold/base/strv.h"

/* A directory with a longer path is reported but not entered, so every path fits PATH_MAX. */
#define TREE_PATH_MAX 3800

struct tree_stack {
    int *layers; /* directory descriptors, lowest first */
    size_t count;
    size_t lower_count; /* how many of them make the tree as it was before */
    bool plain;         /* an ordinary tree, in which nothing is a whiteout */
    /* If set, a walk meets just these, with all above and beneath them: see path_is_near. */
    const struct strv *only;
};

struct tree_node {
    struct stat status; /* st_mode is 0 where there is nothing */
    int layer;          /* the descriptor of the layer that holds it */
    const char *name;   /* if set, where it is in that layer, whatever its path */
};

struct tree_entry {
    const char *path;
    struct tree_node before;
    struct tree_node after;
    bool merged;   /* a directory in which lower layers still show */
    bool covered;  /* its parent is not such a directory */
    bool too_deep; /* a directory that will not be entered */
};

#define TREE_SKIP 1

/* Returns 0, TREE_SKIP to pass over what lies beneath the entry, or -1 to end the walk. */
typedef int tree_visitor(const struct tree_entry *entry, void *context, struct err *err);

/* Visits, in the order of path_compare, each path that an upper layer holds, removes or hides
 * with an opaque directory. The two nodes may turn out equal, or both absent. */
int tree_diff_walk(const struct tree_stack *stack, tree_visitor *visit, void *context,
                   struct err *err);

/* Opens a node for reading, if it is still a regular file. */
int tree_node_open(const struct tree_node *node, const char *path, struct err *err);

/* Fails with EAGAIN unless the node is unchanged since its status was taken. */
int tree_node_check(const struct tree_node *node, const char *path, struct err *err);

/* The text of a node that is a link. */
char *tree_node_link(const struct tree_node *node, const char *path, struct err *err);

/* Whether two nodes agree in type, permissions, and bytes or link text. Owners and times do not
 * count, nor a directory's contents; a node that cannot be read equals none. */
bool tree_node_same(const struct tree_node *left, const struct tree_node *right, const char *path);
