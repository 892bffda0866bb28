/* A sandbox's log of connections: memory of a fixed size that the gateway writes and the keeper
 * reads. So a connection wakes no keeper, a denial is on record before the sandbox can learn of it,
 * and the log outlives the gateway. The reader trusts none of it. */
#pragma once

#include <stdatomic.h>

#include "cowfold/base/json.h"

#define NET_JOURNAL_ENTRIES 128

/* An empty string is absent. */
struct net_event {
    char destination[480];
    char rule[480];  /* what --allow would take to let it through */
    char method[24]; /* of an HTTP request */
    char hint[768];  /* for a denial: why, and the remedy */
};

/* Events with one destination share an entry. */
struct net_entry {
    _Atomic uint64_t sequence; /* of the latest; 0 while the entry is unused or being replaced */
    uint64_t count;
    int64_t time;
    struct net_event event;
};

struct net_journal {
    _Atomic uint64_t sequence;
    _Atomic uint32_t undecided; /* connections not yet judged, and TLS handshakes under way */
    _Atomic uint32_t sending;   /* connections whose client's last byte has yet to be passed on */
    _Atomic uint32_t updates;   /* messages with new rules that the gateway has taken in */
    /* Apart, so that no amount of allowed traffic pushes a denial out. */
    struct net_entry allowed[NET_JOURNAL_ENTRIES];
    struct net_entry denied[NET_JOURNAL_ENTRIES];
};

/* Makes the memory, and returns its descriptor. */
int net_journal_create(struct err *err);
struct net_journal *net_journal_map(int fd, bool writable, struct err *err);
void net_journal_unmap(struct net_journal *journal);

/* Only one thread may add at a time. When full, the entry that was used longest ago gives way. */
void net_journal_add(struct net_journal *journal, const struct net_event *event, bool allowed);

/* Each adds objects to `array`, oldest first: the denials since `sequence` was `mark`; or every
 * entry, with its verdict, count and time. */
void net_journal_denials(const struct net_journal *journal, uint64_t mark, cJSON *array);
void net_journal_list(const struct net_journal *journal, cJSON *array);
