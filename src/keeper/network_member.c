/* A sandbox's place in a private network.
 *
 * Every member's keeper holds the network's bridge, and its seat says where. A newcomer takes the
 * bridge from any of them, or makes one if there is none. So no member is special, and the last to
 * end takes the bridge with it. */
#include <stdio.h>

#include "cowfold/backend/root.h"
#include "cowfold/base/fd.h"
#include "cowfold/store/private_network.h"
#include "network_state.h"

#define DYING_MS 3000
#define SHORT_ID 12

static bool borrow(struct bridge *bridge, const struct roster *members, struct err *err)
{
    for (size_t i = 0; i < members->count; i++) {
        const struct roster_seat *seat = &members->items[i];
        if (bridge_borrow(bridge, seat->keeper, (int)seat->bridge, seat->bridge_inode, err) == 0)
            return true;
        bridge_close(bridge);
    }
    return false;
}

/* A keeper that is dying hides its descriptors a little before it loses its seat. A second bridge
 * is never made while a seat is taken, since it would split the network. */
static int find_bridge(struct network *network, struct roster *members, struct err *err)
{
    struct bridge *bridge = &network->inside.member.bridge;
    for (int64_t deadline = clock_deadline(DYING_MS); clock_now() < deadline;) {
        roster_done(members);
        if (roster_read(network->seat, NULL, members, err) < 0)
            return -1;
        if (members->count == 0)
            return bridge_create(bridge, err);
        if (borrow(bridge, members, err))
            return 0;
        task_poll(NULL, NULL, 0, clock_deadline(2));
    }
    err_prefix(err, "cannot reach the network's other members");
    return err_hint(err,
                    "Start all of them with the same user and group, in one container or none.");
}

static int choose_port(const struct bridge *bridge, const struct roster *members, struct err *err)
{
    size_t next = 0;
    for (uint32_t port = 0; port < ROSTER_SEATS; port++) {
        if (next < members->count && members->items[next].number == port) {
            next++;
            continue;
        }
        int lingers = bridge_has_port(bridge, port, err);
        if (lingers <= 0)
            return lingers < 0 ? -1 : (int)port;
    }
    return err_set(err, ERR_POLICY, "Stop some of them, or make another network.",
                   "a network has at most %d running members", ROSTER_SEATS);
}

int network_join(struct network *network, struct err *err)
{
    const struct net_settings *settings = &network->record->settings.network;
    struct backend_member *member = &network->inside.member;
    AUTO(roster_done) struct roster members = {0};
    if (!settings->private_network)
        return 0;
    AUTO_CLOSE int lock = private_network_enter(network->store, settings, &network->seat, err);
    if (lock < 0 || find_bridge(network, &members, err) < 0)
        return -1;
    int port = choose_port(&member->bridge, &members, err);
    if (port < 0)
        return -1;
    member->port = (uint32_t)port;
    member->address = roster_address(member->port);
    struct roster_seat seat = {.number = member->port,
                               .keeper = getpid(),
                               .bridge = member->bridge.namespace,
                               .bridge_inode = member->bridge.inode};
    snprintf(seat.id, sizeof seat.id, "%s", network->record->id);
    network->roster = private_network_open_roster(network->store, settings->private_network, err);
    return network->roster < 0 ? -1 : roster_take(network->seat, &seat, err);
}

int network_announce(struct network *network, struct err *err)
{
    const struct record *record = network->record;
    AUTO_STRV struct strv names = {0};
    if (network->seat < 0)
        return 0;
    /* A model may have chosen this name, and with it would take another member's connections. */
    if (record->settings.life.name && !record->server)
        strv_add(&names, record->settings.life.name);
    strv_add_all(&names, &record->settings.network.aliases);
    strv_add(&names, root_hostname(record).text);
    strv_format(&names, "%.*s", SHORT_ID, record->id);
    return roster_announce(network->seat, network->inside.member.port, &names, err);
}

void network_leave(struct network *network)
{
    /* The seat first, for it promises the bridge. */
    fd_close(&network->seat);
    fd_close(&network->roster);
    bridge_close(&network->inside.member.bridge);
}
