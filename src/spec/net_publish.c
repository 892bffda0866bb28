/* The forms of -p. */
#include <string.h>
#include <strings.h>

#include "cowfold/base/text.h"
#include "cowfold/spec/net_policy.h"

static bool parse_range(char *text, uint16_t *first, uint16_t *last)
{
    const char *start = strsep(&text, "-");
    return net_port_parse(start, first) && net_port_parse(text ? text : start, last) &&
           *first <= *last;
}

/* Takes what follows the last colon off *text, which becomes NULL if there is no colon. */
static char *take_last(char **text)
{
    char *whole = *text;
    char *colon = whole ? strrchr(whole, ':') : NULL;
    if (!colon) {
        *text = NULL;
        return whole;
    }
    *colon = '\0';
    return colon + 1;
}

static bool parse_address(char *text, struct address *address)
{
    if (!text || !*text)
        return address_parse(NET_PUBLISH_ADDRESS, address);
    if (*text == '[' && text_ends_with(text, "]")) {
        text[strlen(text) - 1] = '\0';
        text++;
    }
    return address_parse(text, address);
}

int net_publish_parse(const char *text, struct net_publish *publish, struct err *err)
{
    AUTO_FREE char *copy = string_copy_n(text, strcspn(text, "/"));
    const char *protocol = text + strlen(copy);
    bool udp = strcasecmp(protocol, "/udp") == 0;
    if (*protocol && !udp && strcasecmp(protocol, "/tcp") != 0)
        return err_set(err, ERR_UNSUPPORTED, "The protocols are /tcp and /udp.",
                       "cannot publish '%.100s'", text);
    char *address = copy;
    char *inside = take_last(&address);
    char *outside = take_last(&address);
    uint16_t last = 0;
    *publish = (struct net_publish){.udp = udp};
    bool valid = parse_address(address, &publish->address) &&
                 parse_range(inside, &publish->port, &last) &&
                 (!outside || !*outside || text_equal(outside, "0") ||
                  parse_range(outside, &publish->host_port, &publish->last_host_port));
    publish->count = (size_t)(last - publish->port) + 1;
    if (valid && (publish->count == 1 || !publish->host_port ||
                  publish->last_host_port - publish->host_port == last - publish->port))
        return 0;
    return err_set(err, ERR_ARGUMENT,
                   "Give PORT, HOSTPORT:PORT or ADDRESS:[HOSTPORT]:PORT, with ports from 1 to "
                   "65535. Two ranges, such as 8000-8009, must be equally long.",
                   "cannot publish '%.100s'", text);
}
