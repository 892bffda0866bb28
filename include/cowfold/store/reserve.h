#pragma once
/* The store's reserve: a file that holds disk space back from sandboxes. When one has filled the
 * filesystem, that is the room for our own records, without which it could be neither started,
 * cleaned nor applied. Each function does what it can, and any process may call it at any time. */

#include "cowfold/base/text.h"
#include "cowfold/store/store.h"

#define RESERVE_SIZE (8 * MIB)

/* Before our own writes: gives the space back if the filesystem is nearly full. */
void reserve_spend(const struct store *store);

/* Before a sandbox's: takes it again, but for the little that deleting files needs. */
void reserve_restock(const struct store *store);

/* The free bytes of the store's filesystem, with the reserve's. Few inodes count as few bytes. */
int64_t reserve_free_space(const struct store *store);
