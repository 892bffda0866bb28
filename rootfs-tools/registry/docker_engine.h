/* --docker-fallback: images from the Docker Engine API, which Podman serves too. Nothing else in
 * cowfold touches an engine. */
#pragma once

#include "../image_job.h"
#include "cowfold/spec/reference.h"

/* Has the engine pull the image if need be, and imports its export. */
int docker_engine_pull(struct image_job *job, const struct reference *reference, cJSON *entries,
                       struct err *err);
