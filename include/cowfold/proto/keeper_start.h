#pragma once
/* How a front starts a keeper: as this same executable under the name below, with these
 * descriptors.
 *
 * On the first, the front sends a `struct keeper_start`. The keeper sends a `struct description`
 * once it has its record and listens, and another once it is ready for commands. Either may be an
 * error instead, which it sends only when it has cleared up. */

#define KEEPER_NAME "cowfold-keeper"

enum keeper_fd {
    KEEPER_FD_CREATOR = 3,
    KEEPER_FD_STORE,
    KEEPER_FD_INIT,     /* cowfold-init, in a sealed memfd: no sandbox holds a file of the host */
    KEEPER_FD_GATEWAY,  /* cowfold-gateway, held open since an upgrade may delete it */
    KEEPER_FD_LIFELINE, /* a sandbox that is not persistent ends when this does */
    KEEPER_FD_LOG,
    KEEPER_FD_COUNT,
};

/* Never returns. */
typedef void keeper_entry(void);
