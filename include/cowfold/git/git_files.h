#pragma once
/* Reading git's own files, which may be hostile. One that is missing, unreadable or no regular file
 * is taken as empty, since git could not use it either. Any other failure is an error. */

#include "cowfold/base/buf.h"
#include "cowfold/base/err.h"
#include "cowfold/base/strv.h"

/* Reads `path` beneath `dir`, following no link. */
int git_file_read(int dir, const char *path, struct buf *out, struct err *err);
/* Adds the lines of the file `name` in a directory of the host. */
int git_file_lines(const char *directory, const char *name, struct strv *lines, struct err *err);
/* Sets *target to where a file leads whose one line is `prefix` and a path, if it leads anywhere.
 */
int git_file_follow(const char *directory, const char *name, const char *prefix, char **target,
                    struct err *err);

/* The value, if `line` of a configuration file sets `key` in whichever section. Otherwise NULL. */
char *git_config_value(const char *line, const char *key);

/* Sets *repository to the one that a project's .git file names, if that names the project in turn.
 * It stays NULL, perhaps with a warning, if there is none to mount. */
int git_locate_repository(const char *project, char **repository, struct strv *warnings,
                          struct err *err);
