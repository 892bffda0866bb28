#include "dns.h"

#include <arpa/nameser.h>
#include <string.h>

#include "cowfold/base/text.h"
#include "cowfold/linux/tcp.h"
#include "destination.h"
#include "explain.h"
#include "names.h"

#define FLAG_RESPONSE 0x80 /* in the header's third byte */
#define FLAG_OPCODE 0x78
#define FLAG_RECURSION_DESIRED 0x01
#define FLAG_RECURSION_AVAILABLE 0x80 /* in its fourth */
#define QUESTION_COUNT 4              /* offsets in it */
#define ANSWER_COUNT 6
#define TTL_SECONDS 60
#define IDLE_MS 10000

struct question {
    char name[NET_NAME_SIZE]; /* empty if it is no host name */
    bool wants_address;
    size_t end;
};

static unsigned number_at(const uint8_t *bytes)
{
    return (unsigned)bytes[0] << 8 | bytes[1];
}

/* Returns where the name ends, or 0. The answer repeats the question alone, so the name must not
 * point to anything else. c-ares would follow a pointer, and end a name at a label that is NUL. */
static size_t read_name(const struct dns_message *message, char name[NET_NAME_SIZE])
{
    const uint8_t *bytes = message->bytes;
    char text[NS_MAXCDNAME];
    size_t length = 0;
    size_t at = NS_HFIXEDSZ;
    bool hides_dot = false;
    for (size_t label; at < message->length && (label = bytes[at]) != 0; at += 1 + label) {
        if (label > NS_MAXLABEL || at + label >= message->length ||
            length + label + 1 >= sizeof text)
            return 0;
        hides_dot |= memchr(bytes + at + 1, '.', label) != NULL;
        memcpy(text + length, bytes + at + 1, label);
        length += label;
        text[length++] = '.';
    }
    if (hides_dot || !net_name_parse(text, length, name))
        name[0] = '\0';
    return at < message->length ? at + 1 : 0;
}

static bool parse_question(const struct dns_message *message, struct question *question)
{
    const uint8_t *bytes = message->bytes;
    size_t name_end = read_name(message, question->name);
    if ((bytes[2] & FLAG_OPCODE) || number_at(bytes + QUESTION_COUNT) != 1 || !name_end)
        return false;
    question->end = name_end + NS_QFIXEDSZ;
    if (question->end > message->length)
        return false;
    const uint8_t *fixed = bytes + question->end - NS_QFIXEDSZ;
    question->wants_address = number_at(fixed) == ns_t_a && number_at(fixed + 2) == ns_c_in;
    return true;
}

static ns_rcode look_up(struct gateway *gateway, const struct question *question,
                        struct address *address)
{
    const char *name = question->name;
    const struct net_target target = {.name = name};
    if (!*name)
        return ns_r_nxdomain;
    if (net_name_is_localhost(name))
        return address_parse("127.0.0.1", address) ? ns_r_noerror : ns_r_servfail;
    /* The host's name always resolves, so that a denial can name the port. */
    if (net_policy_judge(&gateway->policy, &target) == NET_REACH_NONE &&
        !text_equal(name, NET_HOST_NAME)) {
        if (question->wants_address)
            explain_denial(gateway, &target, NULL);
        return ns_r_nxdomain;
    }
    if (!question->wants_address)
        return ns_r_noerror;
    struct addresses found;
    struct err err;
    if (destination_resolve(gateway, &target, &found, &err) < 0)
        return err.code == ERR_NOT_FOUND ? ns_r_nxdomain : ns_r_servfail;
    *address = names_address_of(gateway->names, name);
    return ns_r_noerror;
}

static void add_answer(struct dns_message *message, const struct address *address)
{
    /* A pointer to the question's name; type; class; time to live; length. */
    static const uint8_t record[] = {0xc0, NS_HFIXEDSZ, 0, ns_t_a,      0, ns_c_in,
                                     0,    0,           0, TTL_SECONDS, 0, NS_INADDRSZ};
    size_t length;
    uint8_t *end = mempcpy(message->bytes + message->length, record, sizeof record);
    memcpy(end, address_bytes(address, &length), NS_INADDRSZ);
    message->length += sizeof record + NS_INADDRSZ;
    message->bytes[ANSWER_COUNT + 1] = 1;
}

bool dns_answer(struct gateway *gateway, struct dns_message *message)
{
    uint8_t *header = message->bytes;
    if (message->length < NS_HFIXEDSZ || (header[2] & FLAG_RESPONSE))
        return false;
    struct question question = {0};
    struct address address = {0};
    bool parsed = parse_question(message, &question);
    ns_rcode code = parsed ? look_up(gateway, &question, &address) : ns_r_formerr;

    header[2] = FLAG_RESPONSE | (header[2] & (FLAG_OPCODE | FLAG_RECURSION_DESIRED));
    header[3] = (uint8_t)(FLAG_RECURSION_AVAILABLE | code);
    memset(header + QUESTION_COUNT, 0, NS_HFIXEDSZ - QUESTION_COUNT);
    header[QUESTION_COUNT + 1] = parsed;
    message->length = parsed ? question.end : NS_HFIXEDSZ;
    if (code == ns_r_noerror && question.wants_address)
        add_answer(message, &address);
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
    struct dns_message message;
    uint8_t framed[2 + sizeof message.bytes];
    while (read_exactly(client, framed, 2, clock_deadline(IDLE_MS))) {
        message.length = number_at(framed);
        if (message.length > DNS_QUERY_MAX ||
            !read_exactly(client, message.bytes, message.length, clock_deadline(IDLE_MS)) ||
            !dns_answer(gateway, &message))
            return;
        framed[0] = (uint8_t)(message.length >> 8);
        framed[1] = (uint8_t)message.length;
        memcpy(framed + 2, message.bytes, message.length);
        if (task_write(NULL, client, framed, 2 + message.length, clock_deadline(IDLE_MS)) < 0)
            return;
    }
}
