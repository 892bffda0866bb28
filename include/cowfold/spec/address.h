/* IP addresses: one strict spelling in, and one judgement of where each leads. Nothing here opens
 * a socket or looks up a name. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>

#define ADDRESS_TEXT_SIZE INET6_ADDRSTRLEN

/* An IPv4 address is held as ::ffff:a.b.c.d, so that it has one form however it arrived. */
struct address {
    uint8_t bytes[16];
};

struct address_range {
    struct address base;
    unsigned bits; /* of the 128, so 96 more than an IPv4 prefix's length */
};

enum address_kind {
    ADDRESS_PUBLIC,
    ADDRESS_LOOPBACK,
    ADDRESS_PRIVATE,    /* RFC 1918, carrier-grade NAT and unique local */
    ADDRESS_LINK_LOCAL, /* and the metadata services of clouds, wherever they lie */
    ADDRESS_RESERVED,   /* unspecified, multicast, benchmarking, unassigned */
};

/* Takes four decimal parts without leading zeros, or IPv6 without brackets or a zone. */
bool address_parse(const char *text, struct address *address);

/* Takes an address, or ADDRESS/LENGTH with no bit set past the length. */
bool address_parse_range(const char *text, struct address_range *range);

/* Returns `text`. */
const char *address_format(const struct address *address, char text[ADDRESS_TEXT_SIZE]);

/* The address as a packet holds it: 4 bytes or 16. */
const uint8_t *address_bytes(const struct address *address, size_t *length);

bool address_is_v4(const struct address *address);
bool address_equal(const struct address *left, const struct address *right);
bool address_in_range(const struct address *address, const struct address_range *range);

/* Fails for a family other than AF_INET and AF_INET6. `port` may be NULL. */
bool address_from_socket(const struct sockaddr *source, struct address *address, uint16_t *port);

/* Returns the length of what it wrote. */
socklen_t address_to_socket(const struct address *address, uint16_t port,
                            struct sockaddr_storage *target);

/* An IPv6 address that carries an IPv4 one (NAT64, 6to4) is judged by what it carries. The
 * documentation ranges count as public: they lead to nothing local. A host's own public address
 * cannot be told from its value, so a caller that must avoid it checks that too. */
enum address_kind address_classify(const struct address *address);
bool address_is_public(const struct address *address);

/* Such as "a private address". */
const char *address_kind_name(enum address_kind kind);
