/* A sandbox's lookups: the input's first part as one datagram, and then as a TCP stream. The rest
 * is the reply of the host's resolver. c-ares reads the answers as a client would. */
#include <sys/select.h>

#include <ares.h>
#include <arpa/nameser.h>
#include <string.h>

#include "../../src/gateway/dns.h"
#include "../../src/gateway/names.h"
#include "../../src/gateway/records.h"
#include "cowfold/base/fd.h"
#include "fuzz.h"
#include "gateway.h"

#define STREAM_BUDGET 50000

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

static size_t name_length(const uint8_t *at, const uint8_t *answer, size_t length)
{
    char *name;
    long encoded;
    REQUIRE(ares_expand_name(at, answer, (int)length, &name, &encoded) == ARES_SUCCESS);
    ares_free_string(name);
    return (size_t)encoded;
}

/* Only what was asked for, under the question's name, and nothing after it. */
static void check_records(const uint8_t *answer, size_t length, size_t at, unsigned type)
{
    for (unsigned left = records_number_at(answer + DNS_ANSWER_COUNT); left > 0; left--) {
        REQUIRE(at + 12 <= length && records_number_at(answer + at) == 0xc00c &&
                records_number_at(answer + at + 2) == type);
        size_t data = at + 12;
        at = data + records_number_at(answer + at + 10);
        REQUIRE(at <= length);
        if (type != ns_t_srv && type != ns_t_mx)
            continue;
        /* A pointer would now lead to something else. */
        for (data += type == ns_t_srv ? 6 : 2; data < at && answer[data]; data += 1 + answer[data])
            REQUIRE(answer[data] <= NS_MAXLABEL);
        REQUIRE(data < at);
    }
    REQUIRE(at == length);
}

static void check_answer(struct gateway *gateway, const uint8_t *answer, size_t length)
{
    REQUIRE(length >= NS_HFIXEDSZ && (answer[2] & 0x80));
    if (!records_number_at(answer + DNS_ANSWER_COUNT))
        return;
    size_t fixed = NS_HFIXEDSZ + name_length(answer + NS_HFIXEDSZ, answer, length);
    unsigned type = records_number_at(answer + fixed);
    REQUIRE(type != ns_t_aaaa && (answer[3] & 0x0f) == ns_r_noerror);
    check_records(answer, length, fixed + NS_QFIXEDSZ, type);
    if (type == ns_t_a)
        check_address(gateway, answer, length);
}

static struct dns_query query_of(const char *data, size_t length)
{
    struct dns_query query = {.length = length < DNS_QUERY_MAX ? length : DNS_QUERY_MAX};
    memcpy(query.bytes, data, query.length);
    return query;
}

static void ask_by_datagram(struct gateway *gateway, struct input input)
{
    struct dns_query query = query_of(input.data, input.length);
    AUTO_BUF struct buf answer = {0};
    if (!dns_answer(gateway, &query, DNS_DATAGRAM_MAX, &answer))
        return;
    REQUIRE(answer.length <= NS_PACKETSZ && memcmp(answer.data, input.data, 2) == 0);
    check_answer(gateway, (uint8_t *)answer.data, answer.length);
    query = query_of(answer.data, answer.length);
    buf_done(&answer);
    REQUIRE(!dns_answer(gateway, &query, DNS_DATAGRAM_MAX, &answer));
}

static void ask_by_stream(struct gateway *gateway, struct input queries)
{
    AUTO_CLOSE int client = -1, server = -1;
    static uint8_t answer[DNS_MESSAGE_MAX];
    REQUIRE(fd_pair(SOCK_STREAM | SOCK_NONBLOCK, &client, &server) == 0);
    REQUIRE(fd_write_all(client, queries.data, queries.length) == 0);
    shutdown(client, SHUT_WR);
    dns_serve(gateway, server);
    shutdown(server, SHUT_WR);
    while (fd_read_full(client, answer, 2) == 2) {
        size_t length = records_number_at(answer);
        REQUIRE(fd_read_full(client, answer, length) == (ssize_t)length);
        check_answer(gateway, answer, length);
    }
}

void fuzz_one(struct input *input)
{
    struct gateway *gateway = gateway_fresh();
    struct input queries = input_part(input);
    gateway_resolver_reply = *input;
    ask_by_datagram(gateway, queries);
    /* Nothing reads the stream meanwhile, so all its answers must fit in the socket. */
    if (queries.length * gateway_resolver_reply.length < STREAM_BUDGET)
        ask_by_stream(gateway, queries);
}
