/* Prints the netlink messages that set up a sandbox's network. They are the same for every sandbox,
 * so they are made at build time, and no launch pays for loading libmnl and libnftnl.
 *
 * In the languages of ip and nft, for IPv4:
 *
 *   ip link set lo up
 *   ip link add eth0 up mtu 1279 type veth peer name peer0 mtu 1279; ip link set peer0 up
 *   ip address add OWN/32 dev eth0; ip route add default via HOST dev eth0 onlink
 *   ip route add default dev lo table local src OWN congctl reno
 *   table ip cowfold { chain tproxy { type filter hook prerouting priority -100;
 *       meta l4proto tcp ip daddr != 127.0.0.0/8 ip daddr != OWN tproxy to OWN:PORT } }
 *
 * or, in place of that chain, one of type nat on the output hook, with dnat for tproxy.
 *
 * eth0 and its route are there for programs to find. No packet takes them, because the local table
 * is asked first.
 *
 * A member of a private network has OWN on lo, an eth0 that bridge.c makes, and these as well:
 *
 *   ip link set eth0 addrgenmode none up; ip route add MEMBERS dev eth0 table local
 *   chain guard { type filter hook prerouting priority -150; iif eth0 ip daddr != MEMBERS drop }
 *   ... ip daddr != MEMBERS tproxy ...
 */
#include <arpa/inet.h>
#include <libmnl/libmnl.h>
#include <libnftnl/chain.h>
#include <libnftnl/expr.h>
#include <libnftnl/rule.h>
#include <libnftnl/table.h>
#include <net/if.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>

#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/rtnetlink.h>
#include <linux/veth.h>

#include "cowfold/linux/netlink.h"
#include "cowfold/linux/tcp.h"
#include "cowfold/spec/gateway_address.h"

#define TABLE "cowfold"
#define PRIORITY (-100)
#define GUARD "guard"
#define GUARD_PRIORITY (-150)
#define BATCH_SIZE 2048
#define LOOPBACK_INDEX 1
#define INTERFACE_INDEX NETLINK_INTERFACE_INDEX
#define PEER_INDEX (INTERFACE_INDEX + 1)
#define INTERFACE_MTU 1279 /* too small for IPv6, which is much of a link's cost */
#define CREATE (NLM_F_CREATE | NLM_F_EXCL)

/* A way to bring a connection to the gateway's address and port. */
struct method {
    const char *name; /* of its expression, and so of its chain */
    const char *chain_type;
    uint32_t hook;
    uint16_t family_attribute;
    uint16_t address_attribute;
    uint16_t port_attribute;
};

static const struct method tproxy = {"tproxy",
                                     "filter",
                                     NF_INET_PRE_ROUTING,
                                     NFTNL_EXPR_TPROXY_FAMILY,
                                     NFTNL_EXPR_TPROXY_REG_ADDR,
                                     NFTNL_EXPR_TPROXY_REG_PORT};
static const struct method nat = {"nat",
                                  "nat",
                                  NF_INET_LOCAL_OUT,
                                  NFTNL_EXPR_NAT_FAMILY,
                                  NFTNL_EXPR_NAT_REG_ADDR_MIN,
                                  NFTNL_EXPR_NAT_REG_PROTO_MIN};

/* An error in any message is answered, so only the last of a batch asks for an answer. */
struct batch {
    _Alignas(struct nlmsghdr) char bytes[BATCH_SIZE];
    size_t length;
    uint8_t family;
    uint8_t own[sizeof(struct in6_addr)];
    size_t own_length;
    bool member;
};

static void *checked(void *allocated)
{
    if (!allocated)
        abort();
    return allocated;
}

static struct nlmsghdr *start_routing(struct batch *batch, uint16_t type, uint16_t flags)
{
    struct nlmsghdr *header = mnl_nlmsg_put_header(batch->bytes + batch->length);
    header->nlmsg_type = type;
    header->nlmsg_flags = NLM_F_REQUEST | flags;
    return header;
}

static void put_link(struct nlmsghdr *header, int index, unsigned flags)
{
    struct ifinfomsg *link = mnl_nlmsg_put_extra_header(header, sizeof *link);
    *link = (struct ifinfomsg){.ifi_index = index, .ifi_flags = flags, .ifi_change = flags};
}

static void raise_link(struct batch *batch, int index)
{
    struct nlmsghdr *header = start_routing(batch, RTM_NEWLINK, NLM_F_ACK);
    put_link(header, index, IFF_UP);
    batch->length += header->nlmsg_len;
}

static void raise_loopback(struct batch *batch)
{
    raise_link(batch, LOOPBACK_INDEX);
}

/* Unless told, the kernel makes a queue for each processor. */
static void put_new_link(struct nlmsghdr *header, int index, unsigned flags, const char *name)
{
    put_link(header, index, flags);
    mnl_attr_put_strz(header, IFLA_IFNAME, name);
    mnl_attr_put_u32(header, IFLA_MTU, INTERFACE_MTU);
    mnl_attr_put_u32(header, IFLA_NUM_TX_QUEUES, 1);
    mnl_attr_put_u32(header, IFLA_NUM_RX_QUEUES, 1);
}

static void add_address(struct batch *batch, unsigned index, uint16_t flags)
{
    struct nlmsghdr *header = start_routing(batch, RTM_NEWADDR, CREATE | flags);
    struct ifaddrmsg *added = mnl_nlmsg_put_extra_header(header, sizeof *added);
    *added = (struct ifaddrmsg){.ifa_family = AF_INET, .ifa_prefixlen = 32, .ifa_index = index};
    mnl_attr_put(header, IFA_LOCAL, batch->own_length, batch->own);
    batch->length += header->nlmsg_len;
}

static struct nlmsghdr *start_route(struct batch *batch, struct rtmsg route, uint32_t index)
{
    struct nlmsghdr *header = start_routing(batch, RTM_NEWROUTE, CREATE | NLM_F_ACK);
    route.rtm_family = batch->family;
    route.rtm_protocol = RTPROT_BOOT;
    *(struct rtmsg *)mnl_nlmsg_put_extra_header(header, sizeof route) = route;
    mnl_attr_put_u32(header, RTA_OIF, index);
    return header;
}

static void add_interface(struct batch *batch)
{
    struct nlmsghdr *header = start_routing(batch, RTM_NEWLINK, CREATE);
    put_new_link(header, INTERFACE_INDEX, IFF_UP, "eth0");
    struct nlattr *info = mnl_attr_nest_start(header, IFLA_LINKINFO);
    mnl_attr_put_strz(header, IFLA_INFO_KIND, "veth");
    struct nlattr *data = mnl_attr_nest_start(header, IFLA_INFO_DATA);
    struct nlattr *peer = mnl_attr_nest_start(header, VETH_INFO_PEER);
    put_new_link(header, PEER_INDEX, 0, "peer0");
    mnl_attr_nest_end(header, peer);
    mnl_attr_nest_end(header, data);
    mnl_attr_nest_end(header, info);
    batch->length += header->nlmsg_len;
    /* Programs pass over a link whose other end is down. */
    raise_link(batch, PEER_INDEX);
}

static void add_default_route(struct batch *batch)
{
    const struct rtmsg route = {
        .rtm_table = RT_TABLE_MAIN, .rtm_type = RTN_UNICAST, .rtm_flags = RTNH_F_ONLINK};
    struct nlmsghdr *header = start_route(batch, route, INTERFACE_INDEX);
    mnl_attr_put_u32(header, RTA_GATEWAY, inet_addr(GATEWAY_HOST_ADDRESS));
    batch->length += header->nlmsg_len;
}

static void address_interface(struct batch *batch)
{
    add_address(batch, INTERFACE_INDEX, 0);
    add_default_route(batch);
}

static void add_bridge(struct batch *batch)
{
    struct nlmsghdr *header = start_routing(batch, RTM_NEWLINK, CREATE | NLM_F_ACK);
    put_link(header, INTERFACE_INDEX, IFF_UP);
    mnl_attr_put_strz(header, IFLA_IFNAME, "bridge");
    struct nlattr *info = mnl_attr_nest_start(header, IFLA_LINKINFO);
    mnl_attr_put_strz(header, IFLA_INFO_KIND, "bridge");
    mnl_attr_nest_end(header, info);
    batch->length += header->nlmsg_len;
}

static void forgo_ipv6(struct batch *batch)
{
    struct nlmsghdr *header = start_routing(batch, RTM_NEWLINK, NLM_F_ACK);
    put_link(header, INTERFACE_INDEX, 0);
    struct nlattr *families = mnl_attr_nest_start(header, IFLA_AF_SPEC);
    struct nlattr *family = mnl_attr_nest_start(header, AF_INET6);
    mnl_attr_put_u8(header, IFLA_INET6_ADDR_GEN_MODE, IN6_ADDR_GEN_MODE_NONE);
    mnl_attr_nest_end(header, family);
    mnl_attr_nest_end(header, families);
    batch->length += header->nlmsg_len;
}

static void route_to_members(struct batch *batch)
{
    struct nlmsghdr *header = start_routing(batch, RTM_NEWLINK, 0);
    put_link(header, INTERFACE_INDEX, IFF_UP);
    batch->length += header->nlmsg_len;
    const struct rtmsg route = {.rtm_dst_len = MEMBER_RANGE_BITS,
                                .rtm_table = RT_TABLE_LOCAL,
                                .rtm_scope = RT_SCOPE_LINK,
                                .rtm_type = RTN_UNICAST};
    header = start_route(batch, route, INTERFACE_INDEX);
    header->nlmsg_flags &= (uint16_t)~NLM_F_ACK;
    mnl_attr_put_u32(header, RTA_DST, inet_addr(MEMBER_RANGE));
    batch->length += header->nlmsg_len;
    add_default_route(batch);
}

static void address_loopback(struct batch *batch)
{
    add_address(batch, LOOPBACK_INDEX, NLM_F_ACK);
}

static void route_to_loopback(struct batch *batch)
{
    /* IPv6 makes any other route through loopback an unreachable one. */
    bool v4 = batch->family == AF_INET;
    const struct rtmsg route = {.rtm_table = v4 ? RT_TABLE_LOCAL : RT_TABLE_MAIN,
                                .rtm_scope = RT_SCOPE_LINK,
                                .rtm_type = v4 ? RTN_UNICAST : RTN_LOCAL};
    struct nlmsghdr *header = start_route(batch, route, LOOPBACK_INDEX);
    mnl_attr_put(header, RTA_PREFSRC, batch->own_length, batch->own);
    struct nlattr *metrics = mnl_attr_nest_start(header, RTA_METRICS);
    mnl_attr_put_strz(header, RTAX_CC_ALGO, TCP_LOOPBACK_CONGESTION);
    mnl_attr_nest_end(header, metrics);
    batch->length += header->nlmsg_len;
}

static struct nlmsghdr *start(struct batch *batch, uint16_t type, uint16_t flags)
{
    return nftnl_nlmsg_build_hdr(batch->bytes + batch->length, type, batch->family,
                                 NLM_F_CREATE | flags, 0);
}

static void add_table(struct batch *batch)
{
    struct nftnl_table *table = checked(nftnl_table_alloc());
    nftnl_table_set_str(table, NFTNL_TABLE_NAME, TABLE);
    struct nlmsghdr *header = start(batch, NFT_MSG_NEWTABLE, 0);
    nftnl_table_nlmsg_build_payload(header, table);
    batch->length += header->nlmsg_len;
    nftnl_table_free(table);
}

static void add_chain(struct batch *batch, const struct method *method, int priority)
{
    struct nftnl_chain *chain = checked(nftnl_chain_alloc());
    nftnl_chain_set_str(chain, NFTNL_CHAIN_TABLE, TABLE);
    nftnl_chain_set_str(chain, NFTNL_CHAIN_NAME, method->name);
    nftnl_chain_set_str(chain, NFTNL_CHAIN_TYPE, method->chain_type);
    nftnl_chain_set_u32(chain, NFTNL_CHAIN_HOOKNUM, method->hook);
    nftnl_chain_set_s32(chain, NFTNL_CHAIN_PRIO, priority);
    struct nlmsghdr *header = start(batch, NFT_MSG_NEWCHAIN, 0);
    nftnl_chain_nlmsg_build_payload(header, chain);
    batch->length += header->nlmsg_len;
    nftnl_chain_free(chain);
}

static struct nftnl_expr *expression(struct nftnl_rule *rule, const char *kind)
{
    struct nftnl_expr *added = checked(nftnl_expr_alloc(kind));
    nftnl_rule_add_expr(rule, added);
    return added;
}

static void compare(struct nftnl_rule *rule, uint32_t operation, const void *data, size_t length)
{
    struct nftnl_expr *cmp = expression(rule, "cmp");
    nftnl_expr_set_u32(cmp, NFTNL_EXPR_CMP_SREG, NFT_REG_1);
    nftnl_expr_set_u32(cmp, NFTNL_EXPR_CMP_OP, operation);
    nftnl_expr_set(cmp, NFTNL_EXPR_CMP_DATA, data, (uint32_t)length);
}

static void require(struct nftnl_rule *rule, uint32_t key, const void *data, size_t length)
{
    struct nftnl_expr *meta = expression(rule, "meta");
    nftnl_expr_set_u32(meta, NFTNL_EXPR_META_KEY, key);
    nftnl_expr_set_u32(meta, NFTNL_EXPR_META_DREG, NFT_REG_1);
    compare(rule, NFT_CMP_EQ, data, length);
}

/* Leaves alone the destinations that start with these bytes. */
static void exempt(struct nftnl_rule *rule, bool v4, const uint8_t *prefix, size_t length)
{
    struct nftnl_expr *payload = expression(rule, "payload");
    nftnl_expr_set_u32(payload, NFTNL_EXPR_PAYLOAD_BASE, NFT_PAYLOAD_NETWORK_HEADER);
    nftnl_expr_set_u32(payload, NFTNL_EXPR_PAYLOAD_OFFSET,
                       v4 ? offsetof(struct ip, ip_dst) : offsetof(struct ip6_hdr, ip6_dst));
    nftnl_expr_set_u32(payload, NFTNL_EXPR_PAYLOAD_LEN, (uint32_t)length);
    nftnl_expr_set_u32(payload, NFTNL_EXPR_PAYLOAD_DREG, NFT_REG_1);
    compare(rule, NFT_CMP_NEQ, prefix, length);
}

static void load(struct nftnl_rule *rule, uint32_t target, const void *data, size_t length)
{
    struct nftnl_expr *immediate = expression(rule, "immediate");
    nftnl_expr_set_u32(immediate, NFTNL_EXPR_IMM_DREG, target);
    nftnl_expr_set(immediate, NFTNL_EXPR_IMM_DATA, data, (uint32_t)length);
}

static void exempt_members(struct nftnl_rule *rule)
{
    const in_addr_t range = inet_addr(MEMBER_RANGE);
    exempt(rule, true, (const uint8_t *)&range, MEMBER_RANGE_BITS / 8);
}

static void add_guard(struct batch *batch)
{
    const struct method guard = {
        .name = GUARD, .chain_type = "filter", .hook = NF_INET_PRE_ROUTING};
    add_chain(batch, &guard, GUARD_PRIORITY);
    struct nftnl_rule *rule = checked(nftnl_rule_alloc());
    nftnl_rule_set_str(rule, NFTNL_RULE_TABLE, TABLE);
    nftnl_rule_set_str(rule, NFTNL_RULE_CHAIN, GUARD);
    require(rule, NFT_META_IIF, &(uint32_t){INTERFACE_INDEX}, sizeof(uint32_t));
    exempt_members(rule);
    struct nftnl_expr *verdict = expression(rule, "immediate");
    nftnl_expr_set_u32(verdict, NFTNL_EXPR_IMM_DREG, NFT_REG_VERDICT);
    nftnl_expr_set_u32(verdict, NFTNL_EXPR_IMM_VERDICT, NF_DROP);

    struct nlmsghdr *header = start(batch, NFT_MSG_NEWRULE, NLM_F_APPEND);
    nftnl_rule_nlmsg_build_payload(header, rule);
    batch->length += header->nlmsg_len;
    nftnl_rule_free(rule);
}

static void add_rule(struct batch *batch, const struct method *method)
{
    struct nftnl_rule *rule = checked(nftnl_rule_alloc());
    nftnl_rule_set_str(rule, NFTNL_RULE_TABLE, TABLE);
    nftnl_rule_set_str(rule, NFTNL_RULE_CHAIN, method->name);
    require(rule, NFT_META_L4PROTO, &(uint8_t){IPPROTO_TCP}, 1);
    if (batch->member)
        exempt_members(rule);
    if (batch->family == AF_INET)
        exempt(rule, true, &(uint8_t){IN_LOOPBACKNET}, 1);
    exempt(rule, batch->family == AF_INET, batch->own, batch->own_length);
    load(rule, NFT_REG_1, batch->own, batch->own_length);
    load(rule, NFT_REG_2, &(uint16_t){htons(GATEWAY_PORT)}, sizeof(uint16_t));
    struct nftnl_expr *action = expression(rule, method->name);
    if (method == &nat)
        nftnl_expr_set_u32(action, NFTNL_EXPR_NAT_TYPE, NFT_NAT_DNAT);
    nftnl_expr_set_u32(action, method->family_attribute, batch->family);
    nftnl_expr_set_u32(action, method->address_attribute, NFT_REG_1);
    nftnl_expr_set_u32(action, method->port_attribute, NFT_REG_2);

    struct nlmsghdr *header = start(batch, NFT_MSG_NEWRULE, NLM_F_APPEND | NLM_F_ACK);
    nftnl_rule_nlmsg_build_payload(header, rule);
    batch->length += header->nlmsg_len;
    nftnl_rule_free(rule);
}

static void add_ruleset(struct batch *batch, const struct method *method)
{
    batch->length = nftnl_batch_begin(batch->bytes, 0)->nlmsg_len;
    add_table(batch);
    if (batch->member)
        add_guard(batch);
    add_chain(batch, method, PRIORITY);
    add_rule(batch, method);
    batch->length += nftnl_batch_end(batch->bytes + batch->length, 0)->nlmsg_len;
}

static void divert(struct batch *batch)
{
    add_ruleset(batch, &tproxy);
}

static void translate(struct batch *batch)
{
    add_ruleset(batch, &nat);
}

static void print_batch(void (*build)(struct batch *batch), uint8_t family, bool member)
{
    struct batch batch = {
        .family = family, .own_length = family == AF_INET ? 4 : 16, .member = member};
    inet_pton(family, family == AF_INET ? GATEWAY_ADDRESS : GATEWAY_ADDRESS_V6, batch.own);
    build(&batch);
    printf("{%zu, \"", batch.length);
    for (size_t i = 0; i < batch.length; i++)
        printf("\\x%02x", (uint8_t)batch.bytes[i]);
    printf("\"}");
}

static void print_named(const char *name, void (*build)(struct batch *batch))
{
    printf("const struct netlink_batch %s = ", name);
    print_batch(build, AF_INET, false);
    printf(";\n");
}

static void print_capture(const char *name, uint8_t family, bool member)
{
    printf("const struct netlink_capture %s = {", name);
    print_batch(route_to_loopback, family, member);
    printf(", ");
    print_batch(divert, family, member);
    printf(", ");
    print_batch(translate, family, member);
    printf("};\n");
}

int main(void)
{
    printf(
        "#include \"cowfold/linux/netlink.h\"\n"
        "_Static_assert(__BYTE_ORDER__ == %d, \"cannot cross-compile to another byte order\");\n",
        __BYTE_ORDER__);
    print_named("netlink_loopback", raise_loopback);
    print_named("netlink_interface", add_interface);
    print_named("netlink_interface_address", address_interface);
    print_named("netlink_loopback_address", address_loopback);
    print_named("netlink_bridge", add_bridge);
    print_named("netlink_member_no_ipv6", forgo_ipv6);
    print_named("netlink_member_routes", route_to_members);
    print_capture("netlink_capture_member", AF_INET, true);
    print_capture("netlink_capture_v4", AF_INET, false);
    print_capture("netlink_capture_v6", AF_INET6, false);
    return fflush(stdout) != 0;
}
