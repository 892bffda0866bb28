/* Running git, confined, on the host's repository or on the sandbox's version of the project.
 * Everything here runs in a worker. */
#pragma once

#include "cowfold/git/git_files.h"
#include "cowfold/git/git_jail.h"
#include "cowfold/project/share.h"

/* The share that shows a path of the host, the project before any other, or NULL. */
struct share *git_view_holder(const struct shares *shares, const char *path);

/* Finds the repository of the working tree at `top` on the host. Returns 1, or 0 if there is none
 * or the sandbox is not shown it. */
int git_view_find(const struct shares *shares, const char *top, struct git_checkout *checkout,
                  struct err *err);

/* Each sets up a zeroed jail: with no files, with the host's repository but no working tree, or
 * with the project as the sandbox has it. All is read-only. */
void git_view_empty(const struct shares *shares, struct git_jail *jail);
void git_view_host(const struct shares *shares, const struct git_checkout *checkout,
                   struct git_jail *jail);
void git_view_sandbox(const struct shares *shares, struct git_jail *jail);

/* The same, where git may write to the host's repository, as its owner. */
int git_view_host_writable(const struct shares *shares, const struct git_checkout *checkout,
                           struct git_jail *jail, struct err *err);

/* Adds the files that a jail's index stages at or beneath `paths`, which are sorted and outermost.
 */
int git_view_list_staged(const struct git_jail *jail, const struct strv *paths, struct strv *staged,
                         struct err *err);

/* The digits in a hash of the project's repository; those of SHA-1 if git cannot tell. */
size_t git_view_hash_length(const struct shares *shares);

/* Adds the tree that lies beneath a layered share's upper layers: the host's, or the copy of it. */
void git_view_lowest(const struct shares *shares, const struct share *share, struct strv *layers);

/* Adds to `ignored`, in the order of strv_sort, those of `paths` that git ignores in the sandbox:
 * by its .gitignore files and the user's own rules, and never one that it tracks. The paths are
 * relative to the project and need not exist, but none lies beneath a link. A directory's ends in
 * a slash. */
int git_view_ignored(const struct shares *shares, const struct strv *paths, struct strv *ignored,
                     struct err *err);
