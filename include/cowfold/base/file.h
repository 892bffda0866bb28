/* Whole files and directory trees. `dir` may be AT_FDCWD. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "cowfold/base/buf.h"
#include "cowfold/base/strv.h"

/* Appends a file of at most `limit` bytes to `out`. A missing one is ERR_NOT_FOUND. */
int file_read(int dir, const char *path, size_t limit, struct buf *out, struct err *err);
int file_read_fd(int fd, const char *name, size_t limit, struct buf *out, struct err *err);

/* As access(2): 1 if it may be used so, 0 if not, and -1 if the host failed to tell. */
int file_is_accessible(int dir, const char *path, int mode, struct err *err);

/* Replaces `path` (mode 0600) by rename. With `durable`, the bytes reach the disk first. */
int file_replace(int dir, const char *path, const void *data, size_t length, bool durable,
                 struct err *err);

/* The same, with the name that the file has until it is whole. */
int file_replace_by(int dir, const char *draft, const char *path, const void *data, size_t length,
                    bool durable, struct err *err);

/* The path from the root, with no link resolved. */
char *file_absolute(const char *path, struct err *err);

/* Makes `path` and any missing parents. */
int file_make_dirs(int dir, const char *path, mode_t mode, struct err *err);

/* Adds the names in a directory, without `.` and `..`, in no order. */
int file_list(int dir, const char *path, struct strv *names, struct err *err);

/* Removes `path` and all beneath it, at any depth, following no link and crossing no mount.
 * Nothing else may be changing the tree. A missing path is success. */
int file_remove_tree(int dir, const char *path, struct err *err);
