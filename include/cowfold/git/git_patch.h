/* One file's part of a patch, in the format of `git diff --binary`. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "cowfold/base/buf.h"

#define SHA1_HEX_LENGTH 40
#define SHA256_HEX_LENGTH 64

struct git_blob {
    mode_t mode; /* 0100644, 0100755, 0120000, or 0 where there is no file */
    struct buf content;
};

bool git_patch_is_binary(const struct git_blob *before, const struct git_blob *after);

/* Appends nothing if the two are equal. `digits` is the length of the repository's hashes. */
int git_patch_add(struct buf *out, const char *path, const struct git_blob *before,
                  const struct git_blob *after, size_t digits, struct err *err);
