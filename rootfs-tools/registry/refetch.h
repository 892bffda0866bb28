/* Fetches the blob of a layer that was pulled, which the store has only unpacked. */
#pragma once

#include "../image_job.h"

struct refetch {
    struct strv failed; /* sources that are not worth asking again */
};

/* Tries the note's sources (see original.h), and keeps the blob. A failure is only warned of. */
bool refetch_blob(struct refetch *refetch, struct image_job *job, const char *layer,
                  const cJSON *note);
