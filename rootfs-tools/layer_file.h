/* One file of an unpacked layer: the marks that overlayfs reads on it, and copying it to another
 * layer. Failures are -1 with errno set. */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>

#define OVERLAY_OPAQUE "user.overlay.opaque"

/* Whether an image may set this extended attribute. */
bool layer_file_keeps_xattr(const char *name);

bool layer_file_is_whiteout(const struct stat *status);
int layer_file_is_opaque(int directory); /* 1 or 0 */

/* The owner, the mode, and the extended attributes that an image may set. */
int layer_file_copy_attributes(int from, int to, const struct stat *status);

/* Copies a regular file with its attributes, and returns the copy's descriptor. */
int layer_file_copy(int from_dir, const char *path, const struct stat *status, int dir,
                    const char *name);

/* Copies a link or a FIFO. */
int layer_file_copy_special(int from_dir, const char *path, const struct stat *status, int dir,
                            const char *name);
