/* Copying one directory out of a stack of immutable overlayfs layers, as a mount would show it. */
#pragma once

#include "cowfold/base/strv.h"

/* `layers` are paths in `dir`, lowest first. `path` is absolute, and links on the way are followed
 * within the stack. Returns 1 having made the directory `name` in `parent`, or 0 if the stack has
 * no such directory. The caller needs power over the files (see worker.h), and empties `parent`
 * afterwards, since other things are made in it too. */
int tree_extract(int dir, const struct strv *layers, const char *path, int parent, const char *name,
                 struct err *err);
