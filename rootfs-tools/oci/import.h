/* Images from an OCI layout, an OCI archive or a `docker save` archive. */
#pragma once

#include "../image_job.h"

enum import_mode {
    IMPORT_ALL, /* each under its own names; or, given a name, just one under that name */
    IMPORT_ONE, /* just one, to be run: it gets no name, and stored layers are not read again */
};

/* Of several images, `name` picks the one that has it. Adds to `entries` what was stored. */
int import_images(struct image_job *job, int fd, enum import_mode mode, const char *name,
                  cJSON *entries, struct err *err);
