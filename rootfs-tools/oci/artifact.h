/* Tells images from the other things that are kept in manifests: signatures, attestations, bills of
 * materials, charts. Only OCI 1.1 has them declare themselves. Before it they took a configuration
 * type of their own, or, for registries that refused those, an image's. */
#pragma once

#include "cowfold/base/json.h"

/* False for an entry of an index that says it is something else, or has a type that OCI says to
 * pass over. */
bool artifact_entry_may_be_image(const cJSON *descriptor);

/* Each returns the type of the artifact, or NULL for what may be an image. The first needs only
 * the manifest. The second is for one that has passed it. */
const char *artifact_type_by_manifest(const cJSON *manifest);
const char *artifact_type_by_config(const cJSON *manifest, const cJSON *config);

/* The refusal, which is ERR_NOT_FOUND. Returns -1. */
int artifact_refuse(const char *type, struct err *err);
