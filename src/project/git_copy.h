/* Copying the parts of a repository's state into a layer of an overlay. */
#pragma once

#include "cowfold/project/share.h"

struct git_copier {
    const struct shares *shares;
    int from;
    int to;
    int whiteout; /* in `to`, of which the others are links, since a new file costs more */
};

#define AUTO_COPIER(name, shares)                                                                  \
    AUTO(git_copier_done) struct git_copier name = {shares, -1, -1, -1}

void git_copier_done(struct git_copier *copier);

/* A directory of objects that the sandbox made is opaque, and hides those that the host adds there
 * later. Returns whether the layer at `path` in the store has one. With `mend`, for a layer that is
 * not mounted, first makes them all transparent. */
bool git_copy_hides_objects(const struct shares *shares, const char *path, const char *git_dir,
                            bool mend);

/* Makes `path` in the one layer what it is in the other, and lets nothing beneath show. */
int git_copy(struct git_copier *copier, const char *path, struct err *err);
