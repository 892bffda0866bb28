/* What the file operations share. A function that takes the child exits if it fails. */
#pragma once

#include <sys/stat.h>

#include "init.h"

#define INIT_CHUNK 8192

static inline int init_check(const struct child *child, int result)
{
    if (result < 0)
        init_child_fail(child, STEP_FILE);
    return result;
}

/* init_regular.c */
void init_require_regular(const struct child *child, mode_t mode);
int init_open_regular(const struct child *child, const char *path, int flags, struct stat *status);
int init_copy_bytes(int from, int to, int64_t most);

/* init_write.c. The bytes are stdin's, and `expected` may be NULL: see init_files_run. */
void init_write_file(const struct child *child, char *path, const char *expected);
void init_put_file(const struct child *child, char *path, int mode); /* -1 for no mode */
void init_append_file(const struct child *child, char *path);
