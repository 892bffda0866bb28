#pragma once
/* Kept sandboxes: those that ended with their owner while they held changes to a project. One
 * becomes a stopped persistent sandbox, until a server resumes it or one of these bounds is met. */

#include "cowfold/store/record.h"

#define KEPT_DAYS 14
#define KEPT_MOST 16 /* of one project: so many from servers, and so many from `run` */

/* When it goes, by the wall clock, unless it is used before. */
int64_t kept_until(const struct record *record);

/* False only if the sandbox has certainly written nothing to the share with this key. */
bool kept_has_written(const struct store *store, const struct record *record, const char *key);

/* With the sandbox's lock held and its processes dead: puts its files on the disk, frees its name,
 * and records it as kept from now. It may be repeated. Leaves a tree for store_collect. */
int kept_set_aside(const struct store *store, struct record *record, bool checked, struct err *err);

/* Adds the ids of those that KEPT_MOST leaves no room for, which are the longest unused. */
int kept_find_surplus(const struct store *store, struct strv *ids, struct err *err);
