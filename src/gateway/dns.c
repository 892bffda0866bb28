#include "dns.h"

#include <arpa/nameser.h>
#include <stdio.h>
#include <string.h>

#include "cowfold/base/text.h"
#include "cowfold/linux/tcp.h"
#include "cowfold/proto/gateway.h"
#include "cowfold/store/roster.h"
#include "destination.h"
#include "explain.h"
#include "records.h"

#define FLAG_RESPONSE 0x80 /* in the header's third byte */
#define FLAG_OPCODE 0x78
#define FLAG_TRUNCATED 0x02
#define FLAG_RECURSION_DESIRED 0x01
#define FLAG_RECURSION_AVAILABLE 0x80 /* in its fourth */
#define IDLE_MS 10000

struct question {
    char name[NET_NAME_SIZE]; /* empty if it is no host name */
    unsigned type;            /* 0 in a class other than the internet's */
    size_t end;
};

/* Returns where the name ends, or 0. The answer repeats the question alone, so the name must not
 * point to anything else. c-ares would follow a pointer, and end a name at a label that is NUL. */
static size_t read_name(const struct dns_query *query, char name[NET_NAME_SIZE])
{
    const uint8_t *bytes = query->bytes;
    char text[NS_MAXCDNAME];
    size_t length = 0;
    size_t at = NS_HFIXEDSZ;
    bool hides_dot = false;
    for (size_t label; at < query->length && (label = bytes[at]) != 0; at += 1 + label) {
        if (label > NS_MAXLABEL || at + label >= query->length || length + label + 1 >= sizeof text)
            return 0;
        hides_dot |= memchr(bytes + at + 1, '.', label) != NULL;
        memcpy(text + length, bytes + at + 1, label);
        length += label;
        text[length++] = '.';
    }
    if (hides_dot || !net_name_parse(text, length, name))
        name[0] = '\0';
    return at < query->length ? at + 1 : 0;
}

static bool parse_question(const struct dns_query *query, struct question *question)
{
    const uint8_t *bytes = query->bytes;
    size_t name_end = read_name(query, question->name);
    if ((bytes[2] & FLAG_OPCODE) || records_number_at(bytes + DNS_QUESTION_COUNT) != 1 || !name_end)
        return false;
    question->end = name_end + NS_QFIXEDSZ;
    if (question->end > query->length)
        return false;
    const uint8_t *fixed = bytes + question->end - NS_QFIXEDSZ;
    question->type = records_number_at(fixed + 2) == ns_c_in ? records_number_at(fixed) : 0;
    return true;
}

static ns_rcode code_for(const struct err *err)
{
    return err->code == ERR_NOT_FOUND ? ns_r_nxdomain : ns_r_servfail;
}

static ns_rcode add_addresses(struct gateway *gateway, const char *name, struct buf *answer)
{
    struct addresses given = {.count = 1};
    struct err err;
    if (net_name_is_localhost(name))
        address_parse("127.0.0.1", given.items);
    else if (destination_look_up(gateway, name, &given, &err) < 0)
        return code_for(&err);
    for (size_t i = 0; i < given.count; i++) {
        size_t length;
        const uint8_t *bytes = address_bytes(&given.items[i], &length);
        if (address_is_v4(&given.items[i]))
            records_add(answer, ns_t_a, bytes, length);
    }
    return ns_r_noerror;
}

/* Programs ask these in passing and do well without: what an address is called, and apt, before
 * each download, whether a web server is elsewhere. */
static bool is_incidental(const char *name)
{
    return net_name_is_beneath(name, "arpa") || text_after(name, "_http._tcp.") ||
           text_after(name, "_https._tcp.");
}

static bool reverses_public_address(const char *name)
{
    char parts[4][4];
    char text[sizeof parts];
    int end = 0;
    struct address address;
    if (sscanf(name, "%3[0-9].%3[0-9].%3[0-9].%3[0-9].in-addr.arpa%n", parts[3], parts[2], parts[1],
               parts[0], &end) != 4 ||
        name[end])
        return false;
    snprintf(text, sizeof text, "%s.%s.%s.%s", parts[0], parts[1], parts[2], parts[3]);
    return address_parse(text, &address) && address_is_public(&address);
}

static bool is_for_the_resolver(const struct gateway *gateway, const char *name)
{
    if (net_name_is_localhost(name) || text_equal(name, NET_HOST_NAME))
        return false;
    /* Reverse lookups would list the machines of the host's private network. */
    if (net_name_is_beneath(name, "arpa") && !reverses_public_address(name))
        return false;
    /* A host behind a proxy may have no resolver that answers, and each question would stall. */
    return !is_incidental(name) || !proxy_for(gateway->proxies, &(struct net_target){.name = name});
}

static ns_rcode add_records(struct gateway *gateway, const struct question *question,
                            struct buf *answer)
{
    AUTO_BUF struct buf reply = {0};
    struct err err;
    if (resolver_ask(gateway->resolver, question->name, question->type, &reply, &err) < 0)
        return code_for(&err);
    return !reply.length || records_relay(answer, question->type, &reply) ? ns_r_noerror
                                                                          : ns_r_servfail;
}

/* Returns how many running members have the name, or -1. */
static int add_members(const struct question *question, struct buf *answer)
{
    AUTO(roster_done) struct roster members = {0};
    int found = 0;
    if (roster_read(GATEWAY_FD_ROSTER, question->name, &members, &(struct err){0}) < 0)
        return -1;
    for (size_t i = 0; i < members.count && found < ADDRESSES_MAX; i++) {
        const struct address address = roster_address(members.items[i].number);
        size_t length;
        const uint8_t *bytes = address_bytes(&address, &length);
        if (question->type == ns_t_a)
            records_add(answer, ns_t_a, bytes, length);
        found++;
    }
    return found;
}

static ns_rcode look_up(struct gateway *gateway, const struct question *question,
                        struct buf *answer)
{
    const char *name = question->name;
    const struct net_target target = {.name = name};
    bool relayed = records_are_relayed(question->type);
    if (!*name)
        return ns_r_nxdomain;
    int members = gateway->member ? add_members(question, answer) : 0;
    if (members)
        return members < 0 ? ns_r_servfail : ns_r_noerror;
    /* The host's name always resolves, so that a denial can name the port. */
    if (net_policy_judge(&gateway->policy, &target) == NET_REACH_NONE &&
        !net_name_is_localhost(name) && !text_equal(name, NET_HOST_NAME)) {
        if (question->type == ns_t_a || (relayed && !is_incidental(name)))
            explain_denial(gateway, &target, NULL);
        return ns_r_nxdomain;
    }
    if (question->type == ns_t_a)
        return add_addresses(gateway, name, answer);
    return relayed && is_for_the_resolver(gateway, name) ? add_records(gateway, question, answer)
                                                         : ns_r_noerror;
}

bool dns_answer(struct gateway *gateway, const struct dns_query *query, size_t limit,
                struct buf *answer)
{
    if (query->length < NS_HFIXEDSZ || (query->bytes[2] & FLAG_RESPONSE))
        return false;
    struct question question = {0};
    bool parsed = parse_question(query, &question);
    buf_add(answer, query->bytes, parsed ? question.end : NS_HFIXEDSZ);
    memset(answer->data + DNS_QUESTION_COUNT, 0, NS_HFIXEDSZ - DNS_QUESTION_COUNT);
    records_put_number(answer->data + DNS_QUESTION_COUNT, parsed);

    size_t bare = answer->length;
    ns_rcode code = parsed ? look_up(gateway, &question, answer) : ns_r_formerr;
    bool truncated = code == ns_r_noerror && answer->length > limit;
    if (truncated || code != ns_r_noerror) {
        buf_truncate(answer, bare);
        records_put_number(answer->data + DNS_ANSWER_COUNT, 0);
    }
    answer->data[2] = (char)(FLAG_RESPONSE | (truncated ? FLAG_TRUNCATED : 0) |
                             (query->bytes[2] & (FLAG_OPCODE | FLAG_RECURSION_DESIRED)));
    answer->data[3] = (char)(FLAG_RECURSION_AVAILABLE | code);
    return true;
}

static bool read_exactly(int client, uint8_t *data, size_t length, int64_t deadline)
{
    for (size_t done = 0; done < length;) {
        ssize_t got = task_read(NULL, client, data + done, length - done, deadline);
        if (got <= 0)
            return false;
        done += (size_t)got;
    }
    return true;
}

void dns_serve(struct gateway *gateway, int client)
{
    struct dns_query query;
    uint8_t length[2];
    while (read_exactly(client, length, sizeof length, clock_deadline(IDLE_MS))) {
        AUTO_BUF struct buf answer = {0};
        AUTO_BUF struct buf framed = {0};
        query.length = records_number_at(length);
        if (query.length > DNS_QUERY_MAX ||
            !read_exactly(client, query.bytes, query.length, clock_deadline(IDLE_MS)) ||
            !dns_answer(gateway, &query, DNS_MESSAGE_MAX, &answer))
            return;
        records_put_number(length, answer.length);
        buf_add(&framed, length, sizeof length);
        buf_add(&framed, answer.data, answer.length);
        if (task_write(NULL, client, framed.data, framed.length, clock_deadline(IDLE_MS)) < 0)
            return;
    }
}
