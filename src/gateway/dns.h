/* The sandbox's name server. It forwards no query: it asks the host about an allowed name in its
 * own words, and writes its own answer. */
#pragma once

#include "state.h"

#define DNS_QUERY_MAX 512
#define DNS_DATAGRAM_MAX 512 /* for more, a client is told to ask again over TCP */

struct dns_query {
    uint8_t bytes[DNS_QUERY_MAX];
    size_t length;
};

/* Fills the empty `answer` with at most `limit` bytes. Returns false for what deserves none. */
bool dns_answer(struct gateway *gateway, const struct dns_query *query, size_t limit,
                struct buf *answer);

/* Answers queries on a TCP connection until it ends or falls silent. */
void dns_serve(struct gateway *gateway, int client);
