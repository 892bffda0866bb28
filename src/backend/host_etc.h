/* The host image's /etc: the part of the host's that holds no secret, as a layer in the store. */
#pragma once

#include "cowfold/base/buf.h"
#include "cowfold/store/store.h"

#define HOST_ETC "host-etc"

/* What a copy was made from: paths relative to /etc, and a hash of how each then stood. */
struct host_etc_sources {
    struct buf *paths; /* each ends in NUL */
    uint64_t stamp;
};

/* Copies what the rule admits to `etc` in the directory `layer`, and adds to *sources. */
int host_etc_copy(const struct store *store, int layer, struct host_etc_sources *sources,
                  struct err *err);

/* Continues a stamp with how `path` in /etc stands now. */
uint64_t host_etc_stamp(uint64_t stamp, int etc, const char *path);

/* Makes HOST_ETC in a sandbox's directory a link to a copy that is up to date, which then stays
 * for as long as the link does. */
int host_etc_attach(const struct store *store, const char *sandbox, struct err *err);
