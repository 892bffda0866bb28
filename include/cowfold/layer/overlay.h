/* The marks that overlayfs reads in a layer's own directory. */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>

#define OVERLAY_OPAQUE "user.overlay.opaque"

bool overlay_is_whiteout(const struct stat *status);

/* 1 or 0, or -1 with errno set if that cannot be told. */
int overlay_is_opaque(int directory);
