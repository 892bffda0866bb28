/* One file of an unpacked layer: the attributes that it may have, and copying it to another layer.
 * Failures are -1 with errno set. */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>

/* Whether an image may set this extended attribute. */
bool layer_file_keeps_xattr(const char *name);

/* The owner, the mode, and the extended attributes that an image may set. */
int layer_file_copy_attributes(int from, int to, const struct stat *status);

/* Copies a regular file with its attributes, and returns the copy's descriptor. */
int layer_file_copy(int from_dir, const char *path, const struct stat *status, int dir,
                    const char *name);

/* Copies a link or a FIFO. */
int layer_file_copy_special(int from_dir, const char *path, const struct stat *status, int dir,
                            const char *name);
