#include "gateway.h"

#include <string.h>

#include "../../src/gateway/answers.h"
#include "../../src/gateway/names.h"
#include "../../src/gateway/proxy.h"
#include "../../src/gateway/resolver.h"
#include "fuzz.h"

int __wrap_resolver_find(struct resolver *resolver, const char *name, struct addresses *found,
                         struct err *err);
int __wrap_resolver_ask(struct resolver *resolver, const char *name, unsigned type,
                        struct buf *reply, struct err *err);
int __wrap_netlink_is_own_address(int socket, const struct address *address);

struct input gateway_resolver_reply;

/* A lookup is a message to whoever serves the name. */
static int check_lookup(const char *name, struct err *err)
{
    REQUIRE(text_equal(name, "whole.example") || text_equal(name, "prefix.example") ||
            text_ends_with(name, ".wild.example") || text_equal(name, NET_HOST_NAME));
    return strstr(name, "missing") ? err_set(err, ERR_NOT_FOUND, "Use another.", "it is unknown")
                                   : 0;
}

int __wrap_resolver_find(struct resolver *resolver, const char *name, struct addresses *found,
                         struct err *err)
{
    (void)resolver;
    found->count = address_parse("203.0.113.1", found->items);
    return check_lookup(name, err);
}

int __wrap_resolver_ask(struct resolver *resolver, const char *name, unsigned type,
                        struct buf *reply, struct err *err)
{
    (void)resolver, (void)type;
    /* With no room to spare, so that a read past the end is seen. */
    size_t length = gateway_resolver_reply.length;
    if (length)
        *reply = (struct buf){memcpy(memory_new(length), gateway_resolver_reply.data, length),
                              length, length};
    return check_lookup(name, err);
}

int __wrap_netlink_is_own_address(int socket, const struct address *address)
{
    (void)socket, (void)address;
    return 0;
}

static void prepare(struct gateway *gateway)
{
    struct net_settings settings = {.methods = string_copy("GET,POST")};
    struct err err;
    STRV_ADD(&settings.allow, "whole.example", "whole.example:22", "*.wild.example",
             "http://prefix.example/open/", "203.0.113.9");
    strv_add(&settings.headers, "http://whole.example/open/key Authorization: " SECRET);
    strv_add(&settings.headers, "http://prefix.example/open/key Authorization: " SECRET);
    REQUIRE(net_policy_compile(&settings, &gateway->policy, &err) == 0);
    args_done(net_settings_args, &settings);
    gateway->journal = memory_new(sizeof *gateway->journal);
    gateway->names = names_new();
    gateway->answers = answers_new();
    gateway->proxies = proxies_new(NULL, &err);
}

struct gateway *gateway_fresh(void)
{
    static struct gateway gateway = {.journal_lock = PTHREAD_MUTEX_INITIALIZER,
                                     .routes_lock = PTHREAD_MUTEX_INITIALIZER};
    if (!gateway.journal)
        prepare(&gateway);
    for (size_t i = 0; i < NET_JOURNAL_ENTRIES && gateway.journal->allowed[i].sequence; i++)
        gateway.journal->allowed[i].sequence = 0;
    for (size_t i = 0; i < NET_JOURNAL_ENTRIES && gateway.journal->denied[i].sequence; i++)
        gateway.journal->denied[i].sequence = 0;
    return &gateway;
}
