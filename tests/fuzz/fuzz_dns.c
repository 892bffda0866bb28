/* A sandbox's lookups: the input as one datagram, and then as a TCP stream. c-ares reads the
 * answers as a client would. */
#include <sys/select.h>

#include <ares.h>
#include <arpa/nameser.h>
#include <string.h>

#include "../../src/gateway/dns.h"
#include "../../src/gateway/names.h"
#include "cowfold/base/fd.h"
#include "fuzz.h"
#include "gateway.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

static void check_address(struct gateway *gateway, const uint8_t *answer, size_t length)
{
    struct ares_addrttl record;
    struct address address;
    char name[NET_NAME_SIZE];
    char *asked;
    long encoded;
    int count = 1;
    REQUIRE(ares_parse_a_reply(answer, (int)length, NULL, &record, &count) == ARES_SUCCESS);
    REQUIRE(count == 1);
    struct sockaddr_in given = {.sin_family = AF_INET, .sin_addr = record.ipaddr};
    REQUIRE(address_from_socket((struct sockaddr *)&given, &address, NULL));
    REQUIRE(ares_expand_name(answer + NS_HFIXEDSZ, answer, (int)length, &asked, &encoded) ==
            ARES_SUCCESS);
    /* A connection to that address will be judged by this name. */
    if (names_find(gateway->names, &address, name))
        REQUIRE(strcasecmp(name, asked) == 0);
    else
        REQUIRE(address_classify(&address) == ADDRESS_LOOPBACK && strcasestr(asked, "localhost"));
    REQUIRE(strlen(asked) + 2 == (size_t)encoded);
    ares_free_string(asked);
}

static void check_answer(struct gateway *gateway, const uint8_t *answer, size_t length)
{
    REQUIRE(length >= NS_HFIXEDSZ && length <= NS_PACKETSZ && (answer[2] & 0x80));
    if (answer[7])
        check_address(gateway, answer, length);
}

static void ask_by_datagram(struct gateway *gateway, struct input query)
{
    struct dns_message message = {.length =
                                      query.length < DNS_QUERY_MAX ? query.length : DNS_QUERY_MAX};
    memcpy(message.bytes, query.data, message.length);
    if (!dns_answer(gateway, &message))
        return;
    REQUIRE(memcmp(message.bytes, query.data, 2) == 0);
    check_answer(gateway, message.bytes, message.length);
    REQUIRE(!dns_answer(gateway, &message));
}

static void ask_by_stream(struct gateway *gateway, struct input queries)
{
    AUTO_CLOSE int client = -1, server = -1;
    uint8_t answer[NS_PACKETSZ];
    REQUIRE(fd_pair(SOCK_STREAM | SOCK_NONBLOCK, &client, &server) == 0);
    REQUIRE(fd_write_all(client, queries.data, queries.length) == 0);
    shutdown(client, SHUT_WR);
    dns_serve(gateway, server);
    shutdown(server, SHUT_WR);
    while (fd_read_full(client, answer, 2) == 2) {
        size_t length = (size_t)answer[0] << 8 | answer[1];
        REQUIRE(length <= sizeof answer && fd_read_full(client, answer, length) == (ssize_t)length);
        check_answer(gateway, answer, length);
    }
}

void fuzz_one(struct input *input)
{
    struct gateway *gateway = gateway_fresh();
    ask_by_datagram(gateway, *input);
    ask_by_stream(gateway, *input);
}
