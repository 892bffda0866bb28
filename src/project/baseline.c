#include "baseline.h"

#include <stdlib.h>
#include <string.h>

#include "cowfold/base/file.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"

#define PASSES_BEFORE_ARRANGING 32
#define IS_TABLE 1

/* A stored host index starts with one of these that holds its time, and IS_TABLE unless the rest is
 * a plain list. Two paths with the same hash can only cause a conflict that is not one. */
struct item {
    uint64_t hash;
    uint64_t inode;
};

struct amendment {
    int64_t index_time;
    uint64_t hash;
    struct baseline_entry base;
};

void host_index_start(struct host_index *index, int64_t time)
{
    index->time = time;
    host_index_add(index, 0, (uint64_t)time);
}

void host_index_add(struct host_index *index, uint64_t path_hash, uint64_t inode)
{
    buf_add(&index->items, &(struct item){path_hash, inode}, sizeof(struct item));
}

int host_index_write(const struct host_index *index, int store, const char *path, bool durable,
                     struct err *err)
{
    return file_replace(store, path, buf_text(&index->items), index->items.length, durable, err);
}

/* The place of `hash` in a table, or the empty one where it belongs. NULL in one that is damaged.
 */
static const struct item *find_place(const struct item *items, size_t count, uint64_t hash)
{
    for (size_t tried = 0; tried + 1 < count; tried++) {
        const struct item *item = &items[1 + (hash % (count - 1) + tried) % (count - 1)];
        if (item->hash == hash || item->inode == INODE_ABSENT)
            return item;
    }
    return NULL;
}

static struct buf make_table(const struct item *items, size_t count)
{
    struct buf room = {0};
    size_t size = count + count / 2 + 1;
    struct item *table = memset(buf_reserve(&room, size * sizeof *table), 0, size * sizeof *table);
    buf_commit(&room, size * sizeof *table);
    table[0] = (struct item){IS_TABLE, items[0].inode};
    for (size_t i = 1; i < count; i++)
        table[find_place(table, size, items[i].hash) - table] = items[i];
    return room;
}

void host_index_arrange(struct host_index *index)
{
    AUTO_BUF struct buf list = index->items;
    index->items = make_table((const struct item *)list.data, list.length / sizeof(struct item));
}

int baseline_read(struct baseline *baseline, int store, const char *host_index_path,
                  const char *baseline_path, struct err *err)
{
    /* They are written in the other order, so the baseline is never older than the host index. */
    if ((host_index_path && file_map(store, host_index_path, &baseline->stored_index, err) < 0) ||
        (baseline_path && file_read(store, baseline_path, 4 * GIB, &baseline->entries, err) < 0))
        return -1;
    const struct item *first = baseline->stored_index.data;
    if (baseline->stored_index.length >= sizeof *first)
        baseline->host_index.time = (int64_t)first->inode;
    return 0;
}

/* Arranging costs as much as many passes, and most sandboxes change only a few files. */
static uint64_t find_inode(struct baseline *baseline, uint64_t hash)
{
    const struct item *items = baseline->stored_index.data;
    size_t count = baseline->stored_index.length / sizeof *items;
    struct buf *table = &baseline->host_index.items;
    if (count == 0)
        return INODE_ABSENT;
    if (items[0].hash != IS_TABLE && ++baseline->lookups < PASSES_BEFORE_ARRANGING) {
        for (size_t i = 1; i < count; i++)
            if (items[i].hash == hash)
                return items[i].inode;
        return INODE_ABSENT;
    }
    if (baseline->lookups == PASSES_BEFORE_ARRANGING)
        *table = make_table(items, count);
    const struct item *found = table->data ? find_place((const struct item *)table->data,
                                                        table->length / sizeof *items, hash)
                                           : find_place(items, count, hash);
    return found ? found->inode : INODE_ABSENT;
}

int baseline_read_amendments(struct baseline *baseline, int store, const char *path,
                             struct err *err)
{
    if (path && file_read(store, path, 4 * GIB, &baseline->amendments, err) < 0)
        return err->code == ERR_NOT_FOUND ? 0 : -1;
    return 0;
}

void baseline_amend(const struct baseline *baseline, const char *path,
                    const struct baseline_entry *base, struct buf *amendments)
{
    const struct amendment amendment = {baseline->host_index.time, text_hash(TEXT_HASH_START, path),
                                        *base};
    buf_add(amendments, &amendment, sizeof amendment);
}

static const struct amendment *find_amendment(const struct baseline *baseline, uint64_t hash)
{
    const struct amendment *all = (const struct amendment *)baseline->amendments.data;
    for (size_t i = baseline->amendments.length / sizeof *all; i-- > 0;)
        if (all[i].hash == hash && all[i].index_time == baseline->host_index.time)
            return &all[i];
    return NULL;
}

size_t baseline_count_amendments(const struct baseline *baseline)
{
    return baseline->amendments.length / sizeof(struct amendment);
}

void baseline_done(struct baseline *baseline)
{
    buf_done(&baseline->host_index.items);
    file_map_done(&baseline->stored_index);
    buf_done(&baseline->amendments);
    buf_done(&baseline->entries);
}

const char *baseline_peek(const struct baseline *baseline)
{
    size_t at = baseline->cursor + sizeof(struct baseline_entry);
    return at < baseline->entries.length ? baseline->entries.data + at : NULL;
}

struct baseline_entry baseline_find(struct baseline *baseline, const char *path)
{
    struct baseline_entry base = {.time = baseline->host_index.time};
    for (const char *next; (next = baseline_peek(baseline)) && path_compare(next, path) <= 0;) {
        baseline->cursor += sizeof base + strlen(next) + 1;
        if (text_equal(next, path)) {
            memcpy(&base, next - sizeof base, sizeof base);
            baseline->source = BASE_ENTERED;
            return base;
        }
    }
    uint64_t hash = text_hash(TEXT_HASH_START, path);
    const struct amendment *amendment = find_amendment(baseline, hash);
    baseline->source = amendment ? BASE_AMENDED : BASE_INDEXED;
    if (amendment)
        return amendment->base;
    base.inode = find_inode(baseline, hash);
    return base;
}

void baseline_add(struct buf *entries, const char *path, const struct baseline_entry *base)
{
    buf_add(entries, base, sizeof *base);
    buf_add(entries, path, strlen(path) + 1);
}

void baseline_carry_over(struct baseline *baseline, const char *path, struct buf *entries)
{
    const char *next;
    while ((next = baseline_peek(baseline)) && (!path || path_compare(next, path) <= 0)) {
        struct baseline_entry base = baseline_find(baseline, next);
        if (!text_equal(next, path))
            baseline_add(entries, next, &base);
    }
}
