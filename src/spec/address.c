#include "cowfold/spec/address.h"

#include <arpa/inet.h>
#include <stdlib.h>
#include <string.h>

#include "cowfold/base/memory.h"

#define V4_OFFSET 12
#define V4(a, b, c, d, length)                                                                     \
    {                                                                                              \
        {{[10] = 0xff, 0xff, a, b, c, d}}, 96 + (length)                                           \
    }
#define V6(length, ...)                                                                            \
    {                                                                                              \
        {{__VA_ARGS__}}, length                                                                    \
    }

static const struct address_range all_v4 = V4(0, 0, 0, 0, 0);
static const struct address_range nat64 = V6(96, 0x00, 0x64, 0xff, 0x9b);
static const struct address_range six_to_four = V6(16, 0x20, 0x02);

/* The first row that matches decides, and an address that matches none is reserved. */
static const struct {
    struct address_range range;
    enum address_kind kind;
} kinds[] = {
    {V4(0, 0, 0, 0, 8), ADDRESS_RESERVED},
    {V4(10, 0, 0, 0, 8), ADDRESS_PRIVATE},
    {V4(100, 100, 100, 200, 32), ADDRESS_LINK_LOCAL}, /* Alibaba Cloud's metadata */
    {V4(100, 64, 0, 0, 10), ADDRESS_PRIVATE},
    {V4(127, 0, 0, 0, 8), ADDRESS_LOOPBACK},
    {V4(168, 63, 129, 16, 32), ADDRESS_LINK_LOCAL}, /* Azure's host agent */
    {V4(169, 254, 0, 0, 16), ADDRESS_LINK_LOCAL},
    {V4(172, 16, 0, 0, 12), ADDRESS_PRIVATE},
    {V4(192, 0, 0, 0, 24), ADDRESS_RESERVED},
    {V4(192, 88, 99, 0, 24), ADDRESS_RESERVED},
    {V4(192, 168, 0, 0, 16), ADDRESS_PRIVATE},
    {V4(198, 18, 0, 0, 15), ADDRESS_RESERVED},
    {V4(224, 0, 0, 0, 3), ADDRESS_RESERVED},
    {V4(0, 0, 0, 0, 0), ADDRESS_PUBLIC},
    {V6(128, [15] = 1), ADDRESS_LOOPBACK},
    {V6(32, 0xfd, 0x00, 0x0e, 0xc2), ADDRESS_LINK_LOCAL}, /* Amazon's metadata */
    {V6(7, 0xfc), ADDRESS_PRIVATE},
    {V6(10, 0xfe, 0x80), ADDRESS_LINK_LOCAL},
    {V6(10, 0xfe, 0xc0), ADDRESS_PRIVATE},
    {V6(23, 0x20, 0x01), ADDRESS_RESERVED}, /* Teredo and other protocol assignments */
    {V6(3, 0x20), ADDRESS_PUBLIC},
};

static struct address from_v4(const void *four_bytes)
{
    struct address address = all_v4.base;
    memcpy(address.bytes + V4_OFFSET, four_bytes, 4);
    return address;
}

static struct address keep_prefix(struct address address, unsigned bits)
{
    for (unsigned index = bits / 8; index < sizeof address.bytes; index++) {
        unsigned mask = index == bits / 8 ? 0xff00U >> bits % 8 : 0;
        address.bytes[index] = (uint8_t)(address.bytes[index] & mask);
    }
    return address;
}

bool address_parse(const char *text, struct address *address)
{
    struct in_addr v4;
    if (inet_pton(AF_INET, text, &v4) != 1)
        return inet_pton(AF_INET6, text, address->bytes) == 1;
    *address = from_v4(&v4);
    return true;
}

bool address_parse_range(const char *text, struct address_range *range)
{
    const char *slash = strchrnul(text, '/');
    AUTO_FREE char *base = string_copy_n(text, (size_t)(slash - text));
    struct address_range parsed = {.bits = 128};
    if (!address_parse(base, &parsed.base))
        return false;
    if (*slash) {
        size_t digits = strspn(slash + 1, "0123456789");
        if (digits == 0 || digits > 3 || slash[1 + digits])
            return false;
        parsed.bits = (unsigned)strtoul(slash + 1, NULL, 10) + (strchr(base, ':') ? 0 : 96);
    }
    if (parsed.bits > 128 || !address_in_range(&parsed.base, &parsed))
        return false;
    *range = parsed;
    return true;
}

const char *address_format(const struct address *address, char text[ADDRESS_TEXT_SIZE])
{
    if (address_is_v4(address))
        return inet_ntop(AF_INET, address->bytes + V4_OFFSET, text, ADDRESS_TEXT_SIZE);
    return inet_ntop(AF_INET6, address->bytes, text, ADDRESS_TEXT_SIZE);
}

const uint8_t *address_bytes(const struct address *address, size_t *length)
{
    size_t offset = address_is_v4(address) ? V4_OFFSET : 0;
    *length = sizeof address->bytes - offset;
    return address->bytes + offset;
}

bool address_is_v4(const struct address *address)
{
    return address_in_range(address, &all_v4);
}

bool address_equal(const struct address *left, const struct address *right)
{
    return memcmp(left->bytes, right->bytes, sizeof left->bytes) == 0;
}

bool address_in_range(const struct address *address, const struct address_range *range)
{
    struct address prefix = keep_prefix(*address, range->bits);
    return address_equal(&prefix, &range->base);
}

bool address_from_socket(const struct sockaddr *source, struct address *address, uint16_t *port)
{
    const struct sockaddr_in *v4 = (const void *)source;
    const struct sockaddr_in6 *v6 = (const void *)source;
    if (source->sa_family == AF_INET)
        *address = from_v4(&v4->sin_addr);
    else if (source->sa_family == AF_INET6)
        memcpy(address->bytes, &v6->sin6_addr, sizeof address->bytes);
    else
        return false;
    if (port)
        *port = ntohs(source->sa_family == AF_INET ? v4->sin_port : v6->sin6_port);
    return true;
}

socklen_t address_to_socket(const struct address *address, uint16_t port,
                            struct sockaddr_storage *target)
{
    if (address_is_v4(address)) {
        struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_port = htons(port)};
        memcpy(&v4.sin_addr, address->bytes + V4_OFFSET, sizeof v4.sin_addr);
        memcpy(target, &v4, sizeof v4);
        return sizeof v4;
    }
    struct sockaddr_in6 v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port)};
    memcpy(&v6.sin6_addr, address->bytes, sizeof v6.sin6_addr);
    memcpy(target, &v6, sizeof v6);
    return sizeof v6;
}

enum address_kind address_classify(const struct address *address)
{
    struct address judged = *address;
    if (address_in_range(address, &nat64))
        judged = from_v4(address->bytes + V4_OFFSET);
    else if (address_in_range(address, &six_to_four))
        judged = from_v4(address->bytes + 2);
    for (size_t index = 0; index < COUNT(kinds); index++)
        if (address_in_range(&judged, &kinds[index].range))
            return kinds[index].kind;
    return ADDRESS_RESERVED;
}

bool address_is_public(const struct address *address)
{
    return address_classify(address) == ADDRESS_PUBLIC;
}

const char *address_kind_name(enum address_kind kind)
{
    static const char *const names[] = {
        [ADDRESS_PUBLIC] = "a public address",
        [ADDRESS_LOOPBACK] = "a loopback address",
        [ADDRESS_PRIVATE] = "a private address",
        [ADDRESS_LINK_LOCAL] = "a link-local or metadata address",
        [ADDRESS_RESERVED] = "a reserved address",
    };
    return names[kind];
}
