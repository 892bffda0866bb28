/* The rules of a .dockerignore. Paths are tidy, and relative to the context. */
#pragma once

#include "cowfold/base/strv.h"

/* Adds a rule for each line: a pattern of glob.h after - if it leaves out, or + if it brings back.
 */
void ignore_parse(const char *text, struct strv *rules);

bool ignore_hides(const struct strv *rules, const char *path);

/* Whether something beneath a hidden directory could be brought back. */
bool ignore_may_show(const struct strv *rules, const char *directory);
