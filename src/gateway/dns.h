/* The sandbox's name server. It forwards no query: it asks the host about an allowed name in its
 * own words, and answers with an address from names.h. */
#pragma once

#include "state.h"

#define DNS_QUERY_MAX 512

struct dns_message {
    uint8_t bytes[DNS_QUERY_MAX + 16]; /* and room for one answer */
    size_t length;
};

/* Turns a query into its answer. Returns false for what deserves none. */
bool dns_answer(struct gateway *gateway, struct dns_message *message);

/* Answers queries on a TCP connection until it ends or falls silent. */
void dns_serve(struct gateway *gateway, int client);
