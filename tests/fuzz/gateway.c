#include "gateway.h"

#include <string.h>

#include "../../src/gateway/names.h"
#include "../../src/gateway/proxy.h"
#include "../../src/gateway/resolver.h"
#include "fuzz.h"

int __wrap_resolver_find(struct resolver *resolver, const char *name, struct addresses *found,
                         struct err *err);
int __wrap_netlink_is_own_address(int socket, const struct address *address);

int __wrap_resolver_find(struct resolver *resolver, const char *name, struct addresses *found,
                         struct err *err)
{
    (void)resolver;
    /* A lookup is a message to whoever serves the name. */
    REQUIRE(text_equal(name, "whole.example") || text_equal(name, "prefix.example") ||
            text_ends_with(name, ".wild.example") || text_equal(name, NET_HOST_NAME));
    if (strstr(name, "missing"))
        return err_set(err, ERR_NOT_FOUND, "Use another.", "it has no address");
    found->count = address_parse("203.0.113.1", found->items);
    return 0;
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
