#include "records.h"

#include <arpa/nameser.h>

#define TTL_SECONDS 60
#define POINTER_OFFSET 0x3fff
#define POINTERS_MAX 16 /* in one name */

/* A record's data is `before` bytes, then `names` that may be compressed, then any bytes. HTTPS and
 * SVCB are absent: they carry addresses, and keys that hide the TLS server name. */
static const struct layout {
    unsigned type;
    unsigned before;
    unsigned names;
} layouts[] = {
    {ns_t_cname, 0, 1},     {ns_t_mx, 2, 1},       {ns_t_naptr, 0, 0},    {ns_t_ns, 0, 1},
    {ns_t_ptr, 0, 1},       {ns_t_soa, 0, 2},      {ns_t_srv, 6, 1},      {ns_t_txt, 0, 0},
    {44 /* SSHFP */, 0, 0}, {52 /* TLSA */, 0, 0}, {256 /* URI */, 0, 0}, {257 /* CAA */, 0, 0},
};

static const struct layout *layout_of(unsigned type)
{
    for (size_t i = 0; i < COUNT(layouts); i++)
        if (layouts[i].type == type)
            return &layouts[i];
    return NULL;
}

bool records_are_relayed(unsigned type)
{
    return layout_of(type) != NULL;
}

unsigned records_number_at(const void *two_bytes)
{
    const uint8_t *bytes = two_bytes;
    return (unsigned)bytes[0] << 8 | bytes[1];
}

void records_put_number(void *two_bytes, size_t number)
{
    uint8_t *bytes = two_bytes;
    bytes[0] = (uint8_t)(number >> 8);
    bytes[1] = (uint8_t)number;
}

void records_add(struct buf *answer, unsigned type, const void *data, size_t length)
{
    /* A pointer to the question's name; type; class; time to live; length. */
    uint8_t head[] = {NS_CMPRSFLGS, NS_HFIXEDSZ, 0, 0, 0, ns_c_in, 0, 0, 0, TTL_SECONDS, 0, 0};
    records_put_number(head + 2, type);
    records_put_number(head + sizeof head - 2, length);
    buf_add(answer, head, sizeof head);
    buf_add(answer, data, length);
    char *count = answer->data + DNS_ANSWER_COUNT;
    records_put_number(count, records_number_at(count) + 1);
}

/* Moves *at past a name, and adds the name without its pointers to `out`, unless that is NULL. */
static bool take_name(const struct buf *reply, size_t *at, struct buf *out)
{
    size_t pointers = 0;
    size_t size = 0;
    for (size_t next = *at; next < reply->length;) {
        size_t label = (uint8_t)reply->data[next];
        bool is_pointer = label >= NS_CMPRSFLGS;
        size_t end = next + 1 + (is_pointer ? 1 : label);
        if (end > reply->length)
            return false;
        if (pointers == 0)
            *at = end;
        if (is_pointer) {
            if (++pointers > POINTERS_MAX)
                return false;
            next = records_number_at(reply->data + next) & POINTER_OFFSET;
            continue;
        }
        size += 1 + label;
        if (label > NS_MAXLABEL || size > NS_MAXCDNAME)
            return false;
        if (out)
            buf_add(out, reply->data + next, 1 + label);
        if (label == 0)
            return true;
        next = end;
    }
    return false;
}

static bool relay_one(struct buf *answer, const struct layout *layout, const struct buf *reply,
                      size_t at, size_t end)
{
    AUTO_BUF struct buf data = {0};
    if (at + layout->before > end)
        return false;
    buf_add(&data, reply->data + at, layout->before);
    at += layout->before;
    for (unsigned i = 0; i < layout->names; i++)
        if (!take_name(reply, &at, &data) || at > end)
            return false;
    buf_add(&data, reply->data + at, end - at);
    records_add(answer, layout->type, data.data, data.length);
    return answer->length <= DNS_MESSAGE_MAX;
}

bool records_relay(struct buf *answer, unsigned type, const struct buf *reply)
{
    size_t at = NS_HFIXEDSZ;
    if (reply->length < at || records_number_at(reply->data + DNS_QUESTION_COUNT) != 1 ||
        !take_name(reply, &at, NULL))
        return false;
    at += NS_QFIXEDSZ;
    for (unsigned left = records_number_at(reply->data + DNS_ANSWER_COUNT); left > 0; left--) {
        if (!take_name(reply, &at, NULL) || at + NS_RRFIXEDSZ > reply->length)
            return false;
        const char *fixed = reply->data + at;
        size_t start = at + NS_RRFIXEDSZ;
        at = start + records_number_at(fixed + NS_RRFIXEDSZ - 2);
        bool wanted = records_number_at(fixed) == type && records_number_at(fixed + 2) == ns_c_in;
        if (at > reply->length || (wanted && !relay_one(answer, layout_of(type), reply, start, at)))
            return false;
    }
    return true;
}
