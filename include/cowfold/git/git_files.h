#pragma once
/* The files by which git finds a repository's parts. They may be hostile. One that is missing,
 * unreadable or no regular file is taken as empty, since git could not use it either. Any other
 * failure is an error. */

#include "cowfold/base/buf.h"
#include "cowfold/base/err.h"
#include "cowfold/base/strv.h"

/* Reads `path` beneath `dir`, following no link. */
int git_file_read(int dir, const char *path, struct buf *out, struct err *err);
/* Adds the lines of the file `name` in a directory of the host. */
int git_file_lines(const char *directory, const char *name, struct strv *lines, struct err *err);
/* Sets *target to the real path of `path`, as seen from `directory`, if there is such a file. */
int git_file_resolve(const char *directory, const char *path, char **target, struct err *err);
/* The same for the path in a file whose one line is `prefix` and that path. */
int git_file_follow(const char *directory, const char *name, const char *prefix, char **target,
                    struct err *err);

/* Where a working tree's .git leads on the host. Both are NULL if it leads nowhere. */
struct git_checkout {
    char *git_dir; /* with its HEAD and index */
    char *common;  /* with the objects and refs, which differs for a linked worktree */
};

#define AUTO_CHECKOUT AUTO(git_checkout_done)

void git_checkout_done(struct git_checkout *checkout);
int git_checkout_find(const char *top, struct git_checkout *checkout, struct err *err);

/* Adds `repository`, which lies beneath `dir`, and the git directory of each of its linked
 * worktrees and submodules. */
int git_list_directories(int dir, const char *repository, struct strv *paths, struct err *err);

/* Adds the real path of each directory that the directory `objects` borrows from directly. */
int git_list_alternates(const char *objects, struct strv *paths, struct err *err);
