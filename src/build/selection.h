/* The files that a COPY takes from a tree, which may be hostile and changing.
 *
 * This is what keeps a COPY inside its context. Links are followed here, as text, with the top of
 * the tree as the root. The kernel only ever gets a path beneath the top, and follows no link. */
#pragma once

#include <sys/stat.h>

#include "cowfold/base/strv.h"
#include "cowfold/base/task.h"
#include "hash.h"

struct selected {
    char *path;  /* in the tree, free of links */
    char *name;  /* of a source itself, as it was asked for; NULL for what lies beneath one */
    char *link;  /* the text of a link */
    size_t twin; /* the index of the first that is the same file: its own, unless a hard link */
    struct stat status;
};

struct selection {
    int root;
    const struct strv *ignore; /* rules; NULL if it is no context, and so keeps its owners */
    struct task *task;         /* if set, its cancellation ends a long search or hash */
    struct stat barred;        /* a directory that is never entered */
    struct selected *items;    /* each source, and then all beneath it, in order of name */
    size_t count;
    size_t capacity;
    void *inodes;
};

#define AUTO_SELECTION AUTO(selection_done)

void selection_done(struct selection *selection);

/* Adds what a path leads to, or a pattern matches. Only a path must find something. */
int selection_add(struct selection *selection, const char *source, bool is_pattern,
                  struct err *err);

/* Where `path` leads in the tree, whether or not anything is there: tidy and relative. */
char *selection_resolve(const struct selection *selection, const char *path, struct err *err);

/* Opens a file or a directory for reading. */
int selection_open(const struct selection *selection, const struct selected *item, struct err *err);

/* Fails unless `fd` is that file, and it has not changed since it was selected. */
int selection_check(const struct selected *item, int fd, struct err *err);

/* From what the files hold. Their times count only before `epoch`, which may be -1. */
int selection_hash_content(const struct selection *selection, int64_t epoch, struct hash *hash,
                           struct err *err);

/* From their status alone. False if a file could change and keep its status. */
bool selection_hash_status(const struct selection *selection, struct hash *hash);
