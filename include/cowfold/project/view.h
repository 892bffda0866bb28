#pragma once
/* The project as a running sandbox sees it. An overlay shows its lower layer's changes late or
 * never, and tells no watcher, so a back end writes them through the sandbox's own mount. */

#include "cowfold/project/share.h"

/* On a file of the upper layer while it is rewritten in place, so that it stays after a kill. */
#define VIEW_TORN "user.overlay.cowfold-torn"

struct view_edit {
    const char *path;
    struct stat own;    /* what the live upper layer must still hold there; a mode of 0 for none */
    struct stat wanted; /* its type, permissions and time; a mode of 0 removes it */
    int content;        /* of a regular file */
    const char *link;
    bool in_place; /* the old bytes are kept elsewhere, so a watcher of the file may keep its inode
                    */
};

/* For a worker that has the share's mount. All set errno. */
struct view_operations {
    /* Fails with EAGAIN, having changed nothing, if the sandbox has written there or is writing. */
    int (*write)(const struct shares *shares, const struct share *share,
                 const struct view_edit *edit);
    /* Makes it look at the host afresh, for all that no process has open. */
    int (*forget)(const struct share *share);
    /* The same for one name, which no upper layer has, while no process runs. The directories above
     * it come into the upper layer, and for a moment so does a whiteout. A directory that shows
     * there stays as it is. */
    int (*forget_name)(const struct shares *shares, const struct share *share, const char *path);
    /* The cover on a secret holds the directories above it, which then cannot be forgotten, nor
     * shown under another name. This puts whiteouts in place of those beneath `directory`. */
    void (*release)(const struct shares *shares, const struct share *share, const char *directory);
};
