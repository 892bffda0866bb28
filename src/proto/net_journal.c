#include "cowfold/proto/net_journal.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cowfold/base/array.h"
#include "cowfold/base/clock.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/text.h"

#define TIME_MAX 253402300799999 /* the end of the year 9999 */

int net_journal_create(struct err *err)
{
    /* Sealed, since a writer that shrank it would kill the reader with SIGBUS. */
    AUTO_CLOSE int fd = memfd_create("cowfold-journal", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0 || ftruncate(fd, sizeof(struct net_journal)) < 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0)
        return err_errno(err, NULL, "cannot make the log of connections");
    return fd_take(&fd);
}

struct net_journal *net_journal_map(int fd, bool writable, struct err *err)
{
    void *memory = mmap(NULL, sizeof(struct net_journal), PROT_READ | (writable ? PROT_WRITE : 0),
                        MAP_SHARED, fd, 0);
    if (memory != MAP_FAILED)
        return memory;
    err_errno(err, NULL, "cannot map the log of connections");
    return NULL;
}

void net_journal_unmap(struct net_journal *journal)
{
    if (journal)
        munmap(journal, sizeof *journal);
}

/* Entries fill from the first, so the search ends at an unused one. */
static struct net_entry *entry_for(struct net_entry *entries, const struct net_event *event)
{
    struct net_entry *oldest = entries;
    for (struct net_entry *entry = entries; entry < entries + NET_JOURNAL_ENTRIES; entry++) {
        if (!entry->sequence || (text_equal(entry->event.destination, event->destination) &&
                                 text_equal(entry->event.method, event->method) &&
                                 text_equal(entry->event.hint, event->hint)))
            return entry;
        if (entry->sequence < oldest->sequence)
            oldest = entry;
    }
    oldest->sequence = 0;
    return oldest;
}

void net_journal_add(struct net_journal *journal, const struct net_event *event, bool allowed)
{
    struct net_entry *entry = entry_for(allowed ? journal->allowed : journal->denied, event);
    if (!entry->sequence) {
        entry->count = 0;
        entry->event = *event;
    }
    entry->count++;
    entry->time = clock_wall();
    entry->sequence = ++journal->sequence;
}

struct found {
    uint64_t sequence;
    const struct net_entry *entry;
    bool allowed;
};

struct findings {
    struct found items[2 * NET_JOURNAL_ENTRIES];
    size_t count;
};

static int by_sequence(const void *left, const void *right)
{
    uint64_t one = ((const struct found *)left)->sequence;
    uint64_t other = ((const struct found *)right)->sequence;
    return (one > other) - (one < other);
}

static void find(const struct net_entry *entries, bool allowed, uint64_t mark, struct findings *all)
{
    for (size_t i = 0; i < NET_JOURNAL_ENTRIES; i++) {
        uint64_t sequence = entries[i].sequence;
        if (sequence > mark)
            all->items[all->count++] = (struct found){sequence, &entries[i], allowed};
    }
    array_sort(all->items, all->count, sizeof *all->items, by_sequence);
}

static void add_field(cJSON *object, const char *key, const char *field, size_t size, bool always)
{
    AUTO_FREE char *text = string_copy_n(field, strnlen(field, size));
    if (*text || always)
        json_add_owned(object, key, text_printable(text));
}

static cJSON *add_event(cJSON *array, const struct found *found)
{
    const struct net_event event = found->entry->event;
    cJSON *object = json_add(array, NULL, json_object());
    add_field(object, "destination", event.destination, sizeof event.destination, true);
    add_field(object, "method", event.method, sizeof event.method, false);
    add_field(object, "rule", event.rule, sizeof event.rule, false);
    add_field(object, "hint", event.hint, sizeof event.hint, !found->allowed);
    return object;
}

void net_journal_denials(const struct net_journal *journal, uint64_t mark, cJSON *array)
{
    struct findings all = {0};
    if (journal->sequence > mark)
        find(journal->denied, false, mark, &all);
    for (size_t i = 0; i < all.count; i++)
        add_event(array, &all.items[i]);
}

void net_journal_list(const struct net_journal *journal, cJSON *array)
{
    struct findings all = {0};
    find(journal->allowed, true, 0, &all);
    find(journal->denied, false, 0, &all);
    for (const struct found *found = all.items; found < all.items + all.count; found++) {
        cJSON *object = add_event(array, found);
        int64_t time = found->entry->time;
        json_add_bool(object, "allowed", found->allowed);
        json_add_integer(object, "count", (int64_t)found->entry->count);
        json_add_owned(object, "lastAt", clock_iso8601(time < 0 || time > TIME_MAX ? 0 : time));
    }
}
