/* What the readers and the writer of tar files share. */
#pragma once

#include <archive.h>

#include "cowfold/memory.h"

#define TAR_WHITEOUT ".wh."
#define TAR_OPAQUE ".wh..wh..opq"

#define AUTO_TAR_READER AUTO(tar_release_reader)

void tar_release_reader(struct archive **tar);

/* A member's path from the root, with no empty name, "." or "..". NULL if it leaves the root. */
char *tar_clean_path(const char *path);
