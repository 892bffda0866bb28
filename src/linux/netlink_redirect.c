/* In the language of nft, for IPv4:
 *
 *   table ip cowfold { chain output { type nat hook output priority -100;
 *       meta l4proto tcp ip daddr != 127.0.0.0/8 ip daddr != OWN dnat to OWN:PORT } }
 */
#include <libmnl/libmnl.h>
#include <libnftnl/chain.h>
#include <libnftnl/expr.h>
#include <libnftnl/rule.h>
#include <libnftnl/table.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>

#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>

#include "cowfold/memory.h"
#include "cowfold/netlink.h"

#define TABLE "cowfold"
#define CHAIN "output"
#define PRIORITY_DNAT (-100)
#define BATCH_SIZE 2048

struct batch {
    _Alignas(struct nlmsghdr) char bytes[BATCH_SIZE];
    size_t length;
    uint16_t family;
};

static struct nlmsghdr *start(struct batch *batch, uint16_t type, uint16_t flags)
{
    return nftnl_nlmsg_build_hdr(batch->bytes + batch->length, type, batch->family,
                                 NLM_F_CREATE | flags, 0);
}

static void add_table(struct batch *batch)
{
    struct nftnl_table *table = memory_check(nftnl_table_alloc());
    nftnl_table_set_str(table, NFTNL_TABLE_NAME, TABLE);
    struct nlmsghdr *header = start(batch, NFT_MSG_NEWTABLE, 0);
    nftnl_table_nlmsg_build_payload(header, table);
    batch->length += header->nlmsg_len;
    nftnl_table_free(table);
}

static void add_chain(struct batch *batch)
{
    struct nftnl_chain *chain = memory_check(nftnl_chain_alloc());
    nftnl_chain_set_str(chain, NFTNL_CHAIN_TABLE, TABLE);
    nftnl_chain_set_str(chain, NFTNL_CHAIN_NAME, CHAIN);
    nftnl_chain_set_str(chain, NFTNL_CHAIN_TYPE, "nat");
    nftnl_chain_set_u32(chain, NFTNL_CHAIN_HOOKNUM, NF_INET_LOCAL_OUT);
    nftnl_chain_set_s32(chain, NFTNL_CHAIN_PRIO, PRIORITY_DNAT);
    struct nlmsghdr *header = start(batch, NFT_MSG_NEWCHAIN, 0);
    nftnl_chain_nlmsg_build_payload(header, chain);
    batch->length += header->nlmsg_len;
    nftnl_chain_free(chain);
}

static struct nftnl_expr *expression(struct nftnl_rule *rule, const char *kind)
{
    struct nftnl_expr *added = memory_check(nftnl_expr_alloc(kind));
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

static void require_tcp(struct nftnl_rule *rule)
{
    struct nftnl_expr *meta = expression(rule, "meta");
    nftnl_expr_set_u32(meta, NFTNL_EXPR_META_KEY, NFT_META_L4PROTO);
    nftnl_expr_set_u32(meta, NFTNL_EXPR_META_DREG, NFT_REG_1);
    compare(rule, NFT_CMP_EQ, &(uint8_t){IPPROTO_TCP}, 1);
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

static void add_rule(struct batch *batch, const struct address *own, uint16_t port)
{
    size_t length;
    const uint8_t *bytes = address_bytes(own, &length);
    struct nftnl_rule *rule = memory_check(nftnl_rule_alloc());
    nftnl_rule_set_str(rule, NFTNL_RULE_TABLE, TABLE);
    nftnl_rule_set_str(rule, NFTNL_RULE_CHAIN, CHAIN);
    require_tcp(rule);
    if (address_is_v4(own))
        exempt(rule, true, &(uint8_t){IN_LOOPBACKNET}, 1);
    exempt(rule, address_is_v4(own), bytes, length);
    load(rule, NFT_REG_1, bytes, length);
    load(rule, NFT_REG_2, &(uint16_t){htons(port)}, sizeof port);
    struct nftnl_expr *nat = expression(rule, "nat");
    nftnl_expr_set_u32(nat, NFTNL_EXPR_NAT_TYPE, NFT_NAT_DNAT);
    nftnl_expr_set_u32(nat, NFTNL_EXPR_NAT_FAMILY, batch->family);
    nftnl_expr_set_u32(nat, NFTNL_EXPR_NAT_REG_ADDR_MIN, NFT_REG_1);
    nftnl_expr_set_u32(nat, NFTNL_EXPR_NAT_REG_PROTO_MIN, NFT_REG_2);

    /* An error in any message is answered, so only the last asks. */
    struct nlmsghdr *header = start(batch, NFT_MSG_NEWRULE, NLM_F_APPEND | NLM_F_ACK);
    nftnl_rule_nlmsg_build_payload(header, rule);
    batch->length += header->nlmsg_len;
    nftnl_rule_free(rule);
}

int netlink_redirect(int socket, const struct address *own, uint16_t port)
{
    struct batch batch = {.family = address_is_v4(own) ? NFPROTO_IPV4 : NFPROTO_IPV6};
    batch.length = nftnl_batch_begin(batch.bytes, 0)->nlmsg_len;
    add_table(&batch);
    add_chain(&batch);
    add_rule(&batch, own, port);
    batch.length += nftnl_batch_end(batch.bytes + batch.length, 0)->nlmsg_len;
    return netlink_exchange(socket, batch.bytes, batch.length, 1);
}
