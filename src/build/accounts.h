/* Who USER[:GROUP] is in an image. */
#pragma once

#include "cowfold/linux/idmap.h"

/* Names are looked up beneath `root`. Ids that the map lacks are refused. */
int accounts_find(int root, const struct idmap *map, const char *owner, uid_t *uid, gid_t *gid,
                  struct err *err);

/* Whether the answer depends on the image. */
bool accounts_are_needed(const char *owner);
