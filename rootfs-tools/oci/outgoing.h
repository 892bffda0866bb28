/* An image on its way to an archive or a registry. Each layer leaves as the blob that it came from,
 * if the destination has that, the store kept it or its registry still serves it. Any other is
 * packed anew, and what an import would refuse is then left out, with a warning. */
#pragma once

#include "../image_job.h"

/* A blob is a descriptor, which for a layer also has a "diffId" and may have "sources". */
struct destination {
    /* Returns 1 if it has the blob, or has got it without being sent it. */
    int (*has)(void *context, const cJSON *blob, struct err *err);
    int (*put)(void *context, const cJSON *blob, int fd, struct err *err);
    void *context;
    const char *repository; /* REGISTRY/REPOSITORY, or NULL for an archive */
};

/* Sends the layers and the configuration, and returns the manifest. `image` holds image_fields, and
 * its layers may be any directories of overlayfs in the store. It keeps its id unless it has
 * "isSnapshot", or a layer's tar had to change. */
cJSON *outgoing_send(struct image_job *job, const cJSON *image,
                     const struct destination *destination, struct err *err);
