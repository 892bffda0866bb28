/* Putting files where a COPY says, by Docker's rules. This runs in a workshop, whose root is the
 * new layer over those beneath it. */
#pragma once

#include "cowfold/build/plan.h"
#include "selection.h"

struct placer {
    const struct copy_order *order;
    const struct idmap *map;
    int root;
    int accounts; /* the tree whose /etc/passwd and /etc/group count */
    /* If not negative, hands over each regular file of a context in turn, which the map's root may
     * have no right to open. */
    int feed;

    /* Set by placer_begin. */
    char *destination; /* absolute, and free of links */
    bool into;         /* it is a directory, or is to be one */
    bool has_owner;
    uid_t uid;
    gid_t gid;
};

/* `several` says that more than one file or directory is coming. */
int placer_begin(struct placer *placer, bool several, struct err *err);
void placer_done(struct placer *placer);

/* Copies one source of a selection, with all beneath it, and moves *index to the next. `placed` has
 * a slot for each item, in which it notes where hard links are to lead. */
int placer_copy(const struct placer *placer, const struct selection *selection, size_t *index,
                char **placed, struct err *err);

/* Makes a file of root's from `fd` or, if that is negative, from bytes. */
struct placed_file {
    const char *name;
    mode_t mode;
    struct timespec modified;
    int fd;
    const char *data;
    size_t length;
};

int placer_write(const struct placer *placer, const struct placed_file *file, struct err *err);

/* Makes the order's `directories` and `files`. */
int placer_make_missing(struct placer *placer, struct err *err);
