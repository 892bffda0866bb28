#include "destination.h"

#include <errno.h>

#include "answers.h"
#include "cowfold/base/fd.h"
#include "cowfold/linux/netlink.h"
#include "cowfold/linux/tcp.h"
#include "explain.h"
#include "names.h"

#define DIAL_MS 30000
#define STAGGER_MS 250   /* before the next address is tried as well, as in RFC 8305 */
#define PATIENCE_MS 2000 /* the same, when the sandbox chose the first address itself */

/* Finds none if that is left to the host's proxy. */
static int resolve(struct gateway *gateway, const struct net_target *target,
                   struct addresses *found, struct err *err)
{
    if (!proxy_for(gateway->proxies, target))
        return resolver_find(gateway->resolver, target->name, found, err);
    resolver_find_local(gateway->resolver, target->name, found);
    return 0;
}

/* The kernel is asked each time, because a host's addresses come and go. */
static bool is_own_public_address(struct gateway *gateway, const struct address *address)
{
    if (!address_is_public(address))
        return false;
    pthread_mutex_lock(&gateway->routes_lock);
    int own = netlink_is_own_address(gateway->routes, address);
    bool has_no_route = own < 0 && (errno == ENETUNREACH || errno == EHOSTUNREACH);
    pthread_mutex_unlock(&gateway->routes_lock);
    return own != 0 && !has_no_route;
}

/* Whether all is allowed there, and nothing depends on whether it is reached by name. */
static bool is_wide_open(const struct gateway *gateway, const struct net_target *target)
{
    const struct net_policy *policy = &gateway->policy;
    for (size_t i = 0; i < policy->header_count; i++)
        if (net_policy_injects(&policy->headers[i], target))
            return false;
    return policy->public && !policy->narrowed && !proxies_are_used(gateway->proxies);
}

static bool can_go_by_address(struct gateway *gateway, const struct net_target *target,
                              const struct addresses *found)
{
    bool has_v4 = false;
    if (!is_wide_open(gateway, target))
        return false;
    for (const struct address *each = found->items; each < found->items + found->count; each++) {
        if (!address_is_public(each) || is_own_public_address(gateway, each) ||
            !is_wide_open(gateway, &(struct net_target){.address = each}))
            return false;
        has_v4 |= address_is_v4(each);
    }
    return has_v4;
}

int destination_look_up(struct gateway *gateway, const char *name, struct addresses *given,
                        struct err *err)
{
    const struct net_target target = {.name = name};
    if (resolve(gateway, &target, given, err) < 0)
        return -1;
    if (can_go_by_address(gateway, &target, given))
        answers_add(gateway->answers, name, given);
    else
        *given = (struct addresses){.items = {names_address_of(gateway->names, name)}, .count = 1};
    return 0;
}

/* Keeps the addresses that go furthest, and of one sort, so that the first can stand for all when
 * a request is judged. */
static void judge_addresses(struct gateway *gateway, struct destination *destination)
{
    const struct addresses all = destination->addresses;
    struct addresses *kept = &destination->addresses;
    struct net_target *best = &destination->target;
    for (size_t i = 0; i < all.count; i++) {
        struct net_target each = {.name = best->name, .port = best->port, .address = &all.items[i]};
        each.own_address = is_own_public_address(gateway, each.address);
        enum net_reach reach = net_policy_judge(&gateway->policy, &each);
        if (i == 0 || reach > destination->reach) {
            kept->count = 0;
            destination->reach = reach;
            best->address = kept->items;
            best->own_address = each.own_address;
        } else if (reach < destination->reach || each.own_address != best->own_address ||
                   address_classify(each.address) != address_classify(best->address)) {
            continue;
        }
        kept->items[kept->count++] = *each.address;
    }
}

static bool is_allowed(struct gateway *gateway, const struct destination *destination)
{
    if (destination->reach == NET_REACH_NONE)
        explain_denial(gateway, &destination->target, NULL);
    return destination->reach != NET_REACH_NONE;
}

bool destination_admit(struct gateway *gateway, const struct address *address, uint16_t port,
                       struct destination *destination)
{
    *destination = (struct destination){.target.port = port};
    if (names_find(gateway->names, address, destination->name)) {
        destination->target.name = destination->name;
        destination->reach = net_policy_judge(&gateway->policy, &destination->target);
    } else {
        destination->addresses = (struct addresses){.items = {*address}, .count = 1};
        judge_addresses(gateway, destination);
        if (destination->reach == NET_REACH_ALL &&
            answers_find(gateway->answers, address, destination->name, &destination->addresses))
            judge_addresses(gateway, destination);
    }
    return is_allowed(gateway, destination);
}

bool destination_settle(struct gateway *gateway, struct destination *destination)
{
    const struct net_target *target = &destination->target;
    struct err err;
    if (target->name) {
        if (resolve(gateway, target, &destination->addresses, &err) < 0) {
            explain_refusal(gateway, target, &err, NULL);
            return false;
        }
        judge_addresses(gateway, destination);
    }
    destination->proxy = proxy_for(gateway->proxies, target);
    return is_allowed(gateway, destination);
}

static int start_attempt(const struct address *address, uint16_t port)
{
    AUTO_CLOSE int socket = tcp_socket(address);
    return socket < 0 || tcp_connect_start(socket, address, port) < 0 ? -1 : fd_take(&socket);
}

/* Returns the first attempt that has connected, and closes those that have failed. */
static int harvest(struct pollfd *attempts, size_t count, size_t *pending)
{
    for (struct pollfd *attempt = attempts; attempt < attempts + count; attempt++) {
        if (attempt->fd < 0 || !attempt->revents)
            continue;
        if (attempt->revents == POLLOUT || tcp_connect_result(attempt->fd) == 0)
            return fd_take(&attempt->fd);
        fd_close(&attempt->fd);
        --*pending;
    }
    return -1;
}

static int dial_any(const struct addresses *addresses, uint16_t port, int64_t head_start)
{
    struct pollfd attempts[ADDRESSES_MAX];
    int64_t deadline = clock_deadline(DIAL_MS);
    size_t started = 0;
    size_t pending = 0;
    int socket = -1;
    while (socket < 0 && (pending || started < addresses->count)) {
        if (started < addresses->count) {
            int fd = start_attempt(&addresses->items[started], port);
            attempts[started++] = (struct pollfd){.fd = fd, .events = POLLOUT};
            if (fd < 0)
                continue;
            pending++;
        }
        bool last = started == addresses->count;
        int64_t next = clock_deadline(started == 1 ? head_start : STAGGER_MS);
        if (task_poll(NULL, attempts, started, last ? deadline : next) < 1 && last) {
            errno = ETIMEDOUT;
            break;
        }
        socket = harvest(attempts, started, &pending);
    }
    for (size_t i = 0; i < started; i++)
        fd_close(&attempts[i].fd);
    return socket;
}

static int dial_proxy(struct gateway *gateway, const struct proxy *proxy, struct err *err)
{
    struct addresses addresses = {.items = {proxy->host.range.base}, .count = 1};
    if (proxy->host.kind == NET_HOST_EXACT &&
        resolver_find(gateway->resolver, proxy->host.name, &addresses, err) < 0)
        return err_prefix(err, "the host's proxy");
    int socket = dial_any(&addresses, proxy->host.port, STAGGER_MS);
    if (socket < 0)
        return err_errno(err, "Check https_proxy and http_proxy.",
                         "cannot connect to the host's proxy");
    return socket;
}

int destination_dial(struct gateway *gateway, const struct destination *destination, bool tunnel,
                     struct err *err)
{
    char authority[AUTHORITY_SIZE];
    explain_authority(&destination->target, 0, authority);
    if (!destination->proxy) {
        int socket = dial_any(&destination->addresses, destination->target.port,
                              destination->target.name ? STAGGER_MS : PATIENCE_MS);
        if (socket < 0)
            return err_errno(err, "Check that the host can reach it.", "cannot connect to %s",
                             authority);
        return socket;
    }
    AUTO_CLOSE int socket = dial_proxy(gateway, destination->proxy, err);
    if (socket < 0 || (tunnel && proxy_tunnel(destination->proxy, socket, authority, err) < 0))
        return -1;
    return fd_take(&socket);
}
