/* What must not be carried home unasked, because the host would execute it or be led by it. */
#pragma once

#include "changes.h"

struct hazards {
    int host;
    struct strv indirect;
    struct strv veils; /* the links between a hidden link and its target */
};

/* Adds the paths in a share that the host runs although their names do not say so: what git's
 * configuration points to, and what hooks and other hazards at the top are links to. */
int hazard_find_indirect(const struct workspace *workspace, const struct share *share,
                         struct strv *paths, struct err *err);

/* hazards_done is due even if this fails. */
int hazards_init(struct hazards *hazards, const struct changes *changes, struct err *err);
void hazards_done(struct hazards *hazards);

/* The reason, or NULL. `link` is the text of the change's link, if it is one. */
const char *hazard_of(const struct hazards *hazards, const struct change *change, const char *link);

/* If `path` is among the records that git keeps in a .git in ordinary use, the length of the
 * path of that .git; otherwise 0. */
size_t hazard_repository_length(const char *path);
