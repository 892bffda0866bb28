#include "cowfold/project/baseline.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "cowfold/base/file.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"

#define PASSES_BEFORE_SORTING 128
#define SECOND ((int64_t)1000000000)

/* A stored census starts with one of these that holds its time. Two paths with the same hash can
 * only cause a conflict that is not one. */
struct item {
    uint64_t hash;
    uint64_t inode;
};

uint64_t ledger_hash(uint64_t hash, const char *text)
{
    for (; *text; text++)
        hash = (hash ^ (unsigned char)*text) * 0x100000001b3U; /* FNV-1a */
    return hash;
}

void census_start(struct census *census, int64_t time)
{
    census->time = time;
    census_add(census, 0, (uint64_t)time);
}

void census_add(struct census *census, uint64_t path_hash, uint64_t inode)
{
    buf_add(&census->items, &(struct item){path_hash, inode}, sizeof(struct item));
}

int census_write(const struct census *census, int store, const char *path, bool durable,
                 struct err *err)
{
    return file_replace(store, path, buf_text(&census->items), census->items.length, durable, err);
}

static int compare_items(const void *left, const void *right)
{
    uint64_t one = ((const struct item *)left)->hash;
    uint64_t other = ((const struct item *)right)->hash;
    return (one > other) - (one < other);
}

int ledger_read(struct ledger *ledger, int store, const char *census_path, const char *ledger_path,
                struct err *err)
{
    /* They are written in the other order, so the ledger is never older than the census. */
    if ((census_path && file_read(store, census_path, 4 * GIB, &ledger->census.items, err) < 0) ||
        (ledger_path && file_read(store, ledger_path, 4 * GIB, &ledger->entries, err) < 0))
        return -1;
    if (ledger->census.items.length >= sizeof(struct item))
        ledger->census.time = (int64_t)((struct item *)ledger->census.items.data)->inode;
    return 0;
}

/* Sorting costs as much as hundreds of passes, and most sandboxes change only a few files. */
static const struct item *find_item(struct ledger *ledger, uint64_t hash)
{
    struct item *items = (struct item *)ledger->census.items.data;
    size_t count = ledger->census.items.length / sizeof *items;
    if (count == 0 || ++ledger->lookups < PASSES_BEFORE_SORTING) {
        for (size_t i = 0; i < count; i++)
            if (items[i].hash == hash)
                return &items[i];
        return NULL;
    }
    if (ledger->lookups == PASSES_BEFORE_SORTING)
        qsort(items, count, sizeof *items, compare_items);
    return bsearch(&(struct item){hash, 0}, items, count, sizeof *items, compare_items);
}

void ledger_done(struct ledger *ledger)
{
    buf_done(&ledger->census.items);
    buf_done(&ledger->entries);
}

const char *ledger_peek(const struct ledger *ledger)
{
    size_t at = ledger->cursor + sizeof(struct baseline);
    return at < ledger->entries.length ? ledger->entries.data + at : NULL;
}

struct baseline ledger_baseline(struct ledger *ledger, const char *path)
{
    struct baseline baseline = {.time = ledger->census.time};
    for (const char *next; (next = ledger_peek(ledger)) && path_compare(next, path) <= 0;) {
        ledger->cursor += sizeof baseline + strlen(next) + 1;
        if (text_equal(next, path)) {
            memcpy(&baseline, next - sizeof baseline, sizeof baseline);
            return baseline;
        }
    }
    const struct item *found = find_item(ledger, ledger_hash(LEDGER_HASH_START, path));
    baseline.inode = found ? found->inode : INODE_ABSENT;
    return baseline;
}

void ledger_add(struct buf *entries, const char *path, const struct baseline *baseline)
{
    buf_add(entries, baseline, sizeof *baseline);
    buf_add(entries, path, strlen(path) + 1);
}

static int64_t read_clock(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

int64_t ledger_now(void)
{
    return read_clock(CLOCK_REALTIME);
}

int64_t ledger_ctime(const struct stat *status)
{
    return status->st_ctim.tv_sec * SECOND + status->st_ctim.tv_nsec;
}

int64_t ledger_passed(void)
{
    return read_clock(CLOCK_REALTIME_COARSE) - 1;
}

void ledger_wait_past(int64_t time)
{
    /* Bounded, because the clock may be set back. */
    for (int tries = 0; tries < 200 && ledger_passed() < time; tries++)
        nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL);
}
