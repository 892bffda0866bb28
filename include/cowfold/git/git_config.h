/* Git's configuration, which git itself reads for us. A setting is as `git config -z --list` prints
 * it: a key and, unless that stands alone, a newline and a value. */
#pragma once

#include "cowfold/git/git_files.h"

/* The value if `setting` has a key that matches the lower-case `pattern`, and otherwise NULL. */
const char *git_config_value(const char *setting, const char *pattern);

/* Adds the settings in one file's text, and follows no include. */
int git_config_parse(const struct buf *text, struct strv *settings, struct err *err);
void git_config_print(struct buf *text, const char *setting);

/* Where a value leads that is a path: from the home directory, or else from `directory`. */
char *git_config_path(const char *value, const char *directory);

/* The file that `setting` includes, if it is an include in the file `origin`. Otherwise NULL. */
char *git_config_included(const char *setting, const char *origin);

/* False only if a file's text can neither hold nor include a credential. It saves running git. */
bool git_config_is_suspect(const struct buf *text);

/* A copy of `setting` without its credential, or NULL if nothing would be left. */
char *git_config_without_secret(const char *setting);

/* All that the host's git would obey in a checkout, the strongest last. The lists go together. */
struct git_config {
    struct strv settings;
    struct strv origins; /* the file of each */
    struct strv scopes;  /* "system" and "global" are the operator's; any other may be hostile */
};

void git_config_done(struct git_config *config);

/* The variables by which git finds the operator's own files. */
extern const char *const git_config_variables[];

/* It stays empty if the host has no git. */
int git_config_in_force(const struct git_checkout *checkout, struct git_config *config,
                        struct err *err);
