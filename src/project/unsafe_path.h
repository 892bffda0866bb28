/* What must not be carried home unasked, because the host would execute it or be led by it. */
#pragma once

#include "changes.h"

struct unsafe_paths {
    int host;
    struct strv indirect;
    struct strv hidden_links; /* the links between a hidden link and its target */
};

/* Adds the paths in a share that the host runs although their names do not say so: what git's
 * configuration points to, and what hooks and other unsafe paths at the top are links to. */
int unsafe_path_find_indirect(const struct shares *shares, const struct share *share,
                              struct strv *paths, struct err *err);

/* unsafe_paths_done is due even if this fails. */
int unsafe_paths_init(struct unsafe_paths *unsafe, const struct changes *changes, struct err *err);
void unsafe_paths_done(struct unsafe_paths *unsafe);

/* The reason, or NULL. `link` is the text of the change's link, if it is one. */
const char *unsafe_path_reason(const struct unsafe_paths *unsafe, const struct change *change,
                               const char *link);
