/* A whole file in memory, of which only the pages that are used are read. It must be one that is
 * replaced by rename, and never shortened. */
#pragma once

#include <stddef.h>

#include "cowfold/base/err.h"

struct file_map {
    const void *data; /* NULL for an empty file */
    size_t length;
};

int file_map(int dir, const char *path, struct file_map *map, struct err *err);
void file_map_done(struct file_map *map);
