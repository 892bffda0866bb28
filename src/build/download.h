/* What ADD takes from a URL. cowfold-image fetches it in a sandbox, so that a Dockerfile reaches
 * no more by ADD than by RUN. */
#pragma once

#include "builder.h"

struct download {
    char *draft; /* the file */
    char *name;
    time_t modified;
    struct key digest;
};

/* `checksum` may be NULL. The caller frees *download after a failure too. */
int download_fetch(struct builder *builder, const char *url, const char *checksum,
                   struct download *download, struct err *err);
void download_done(struct download *download);
