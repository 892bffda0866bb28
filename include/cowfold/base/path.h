/* Paths as text. Except for path_tidy, these expect tidy paths, in which "" is the top of a
 * relative tree. Only those from path_open_parent on touch the filesystem. */
#pragma once

#include <sys/stat.h>

#include "cowfold/base/err.h"
#include "cowfold/base/strv.h"

/* Drops empty names and `.`, and lets `..` remove the name before it. NULL if a relative path
 * would climb out. */
char *path_tidy(const char *path);

char *path_join(const char *directory, const char *name);
char *path_parent(const char *path);
const char *path_name(const char *path);

/* What follows `directory` in `path`: "" if they are equal, NULL if `path` lies elsewhere. */
const char *path_within(const char *path, const char *directory);

/* Orders paths as a walk by name meets them: a directory, all beneath it, then its next sibling. */
int path_compare(const char *left, const char *right);

/* Sorts so, and drops repeats and, with `outermost`, whatever lies beneath another path. */
void path_sort(struct strv *paths, bool outermost);

/* For a list of the outermost, so sorted: the one that is `path` or lies above it, or NULL; and
 * whether any is that or lies beneath it. */
const char *path_find_outer(const struct strv *paths, const char *path);
bool path_is_near(const struct strv *paths, const char *path);

/* The directory that holds `path` as O_PATH, and the status of `path` itself. Neither leaves
 * `root` or follows a link. Both set errno. */
int path_open_parent(int root, const char *path);
int path_status(int root, const char *path, struct stat *status);

/* Whether a lookup that failed with this errno shows that there is nothing to reach, for us or for
 * a sandbox. After any other failure nothing is known, and a guard must not go on as if it were. */
bool path_is_absent(int number);

/* Sets *target to where `path` leads in the absolute directory `top`, whether or not anything is
 * there, or to NULL if it leads out. Adds each link on the way to `links`. All but `top` are
 * relative to it. */
int path_follow(const char *top, const char *path, char **target, struct strv *links,
                struct err *err);
