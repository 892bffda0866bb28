#include "baseline.h"

#include <stdlib.h>
#include <string.h>

#include "cowfold/base/array.h"
#include "cowfold/base/file.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"

#define PASSES_BEFORE_SORTING 128

/* A stored host index starts with one of these that holds its time. Two paths with the same hash
 * can only cause a conflict that is not one. */
struct item {
    uint64_t hash;
    uint64_t inode;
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

static int compare_items(const void *left, const void *right)
{
    uint64_t one = ((const struct item *)left)->hash;
    uint64_t other = ((const struct item *)right)->hash;
    return (one > other) - (one < other);
}

int baseline_read(struct baseline *baseline, int store, const char *host_index_path,
                  const char *baseline_path, struct err *err)
{
    /* They are written in the other order, so the baseline is never older than the host index. */
    if ((host_index_path &&
         file_read(store, host_index_path, 4 * GIB, &baseline->host_index.items, err) < 0) ||
        (baseline_path && file_read(store, baseline_path, 4 * GIB, &baseline->entries, err) < 0))
        return -1;
    if (baseline->host_index.items.length >= sizeof(struct item))
        baseline->host_index.time =
            (int64_t)((struct item *)baseline->host_index.items.data)->inode;
    return 0;
}

/* Sorting costs as much as hundreds of passes, and most sandboxes change only a few files. */
static const struct item *find_item(struct baseline *baseline, uint64_t hash)
{
    struct item *items = (struct item *)baseline->host_index.items.data;
    size_t count = baseline->host_index.items.length / sizeof *items;
    if (count == 0 || ++baseline->lookups < PASSES_BEFORE_SORTING) {
        for (size_t i = 0; i < count; i++)
            if (items[i].hash == hash)
                return &items[i];
        return NULL;
    }
    if (baseline->lookups == PASSES_BEFORE_SORTING)
        array_sort(items, count, sizeof *items, compare_items);
    return array_search(&(struct item){hash, 0}, items, count, sizeof *items, compare_items);
}

void baseline_done(struct baseline *baseline)
{
    buf_done(&baseline->host_index.items);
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
            return base;
        }
    }
    const struct item *found = find_item(baseline, text_hash(TEXT_HASH_START, path));
    base.inode = found ? found->inode : INODE_ABSENT;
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
