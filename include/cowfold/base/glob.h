/* Patterns for relative paths. `*`, `?` and `[...]` match within one name, a leading dot included;
 * a name that is just `**` matches any number of names, or none. A pattern is matched from the
 * start of the path. Empty names and `.` in it are ignored. Time is at most pattern times path. */
#pragma once

#include <stdbool.h>

bool glob_match(const char *pattern, const char *path);

/* Whether the pattern matches `path` or a directory above it. */
bool glob_covers(const char *pattern, const char *path);

/* Whether the pattern could match `directory` or something beneath it. */
bool glob_may_enter(const char *pattern, const char *directory);
