/* Stages an image's layers from a registry. Several download at once into files on the store's
 * disk, and each is unpacked from its file while that still grows. */
#pragma once

#include "registry.h"

int download_stage(struct registry *registry, const struct manifest *manifest, struct err *err);
