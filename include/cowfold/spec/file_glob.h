/* The `glob` of the file tools. One with no slash is for names, one that starts with /workspace is
 * for whole paths, and any other starts at the directory that the call names. */
#pragma once

#include "cowfold/base/strv.h"

/* Adds `glob`, and each glob that its {a,b} groups stand for. Fails if they are too many. */
int file_glob_expand(const char *glob, struct strv *globs, struct err *err);

/* Whether there are no globs, or one takes `path` in `dir`, which is relative to /workspace. */
bool file_glob_selects(const struct strv *globs, const char *dir, const char *path);
