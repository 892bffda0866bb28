#include "cowfold/spec/net_rule.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "cowfold/base/text.h"

#define LABEL_MAX 63
#define RULE_MAX 2048
#define DIGITS "0123456789"
#define RULE_FORMS                                                                                 \
    "Give one rule at a time: example.com, example.com:22, *.example.com, 203.0.113.0/24, "        \
    "https://example.com/path/ or a preset such as @npm."

static const struct preset {
    const char *name;
    const char *rules;
} presets[] = {
    {"@npm", "registry.npmjs.org registry.yarnpkg.com repo.yarnpkg.com"},
    {"@pypi", "pypi.org files.pythonhosted.org"},
    {"@crates", "crates.io index.crates.io static.crates.io"},
    /* The proxy redirects large modules to its bucket, on a host where anyone can have one. */
    {"@go",
     "proxy.golang.org sum.golang.org https://storage.googleapis.com/proxy-golang-org-prod/"},
    {"@maven", "repo.maven.apache.org repo1.maven.org"},
    {"@rubygems", "rubygems.org index.rubygems.org"},
    {"@conda", "conda.anaconda.org repo.anaconda.com"},
    {"@apt", "deb.debian.org security.debian.org archive.ubuntu.com *.archive.ubuntu.com "
             "security.ubuntu.com ports.ubuntu.com"},
    {"@apk", "dl-cdn.alpinelinux.org"},
    {"@github", "github.com github.com:22 api.github.com codeload.github.com "
                "*.githubusercontent.com"},
};

static bool is_number(const char *label)
{
    const char *hex = text_after(label, "0x");
    return hex ? !hex[strspn(hex, DIGITS "abcdef")] : !label[strspn(label, DIGITS)];
}

bool net_name_parse(const char *text, size_t length, char name[NET_NAME_SIZE])
{
    if (length && text[length - 1] == '.')
        length--;
    if (length >= NET_NAME_SIZE)
        return false;
    size_t label = 0;
    for (size_t i = 0; i < length; i++) {
        unsigned char byte = (unsigned char)text[i];
        if (byte == '.' ? label == 0 : !isalnum(byte) && byte != '-' && byte != '_')
            return false;
        label = byte == '.' ? 0 : label + 1;
        if (label > LABEL_MAX)
            return false;
        name[i] = (char)tolower(byte);
    }
    name[length] = '\0';
    return !is_number(name + length - label);
}

bool net_name_is_beneath(const char *name, const char *domain)
{
    size_t length = strlen(name);
    return length > strlen(domain) && text_ends_with(name, domain) &&
           name[length - strlen(domain) - 1] == '.';
}

bool net_name_is_localhost(const char *name)
{
    return text_equal(name, "localhost") || net_name_is_beneath(name, "localhost");
}

bool net_port_parse(const char *text, uint16_t *port)
{
    unsigned long number = text[strspn(text, DIGITS)] ? 0 : strtoul(text, NULL, 10);
    if (number == 0 || number > UINT16_MAX)
        return false;
    *port = (uint16_t)number;
    return true;
}

static bool parse_host(const char *text, struct net_rule *rule)
{
    size_t length = strlen(text);
    rule->kind = NET_HOST_RANGE;
    if (text[0] == '[' && text[length - 1] == ']') {
        AUTO_FREE char *inside = string_copy_n(text + 1, length - 2);
        return strchr(inside, ':') && address_parse_range(inside, &rule->range);
    }
    if (address_parse_range(text, &rule->range))
        return true;
    const char *domain = text_after(text, "*.");
    rule->kind = domain ? NET_HOST_WILDCARD : NET_HOST_EXACT;
    return domain ? net_name_parse(domain, strlen(domain), rule->name)
                  : net_name_parse(text, length, rule->name);
}

bool net_authority_parse(const char *text, struct net_rule *rule)
{
    /* Of several colons, the last starts a port only after a bracket. */
    const char *colon = strrchr(text, ':');
    if (!colon || (colon != strchr(text, ':') && colon[-1] != ']'))
        return parse_host(text, rule);
    AUTO_FREE char *host = string_copy_n(text, (size_t)(colon - text));
    return parse_host(host, rule) && net_port_parse(colon + 1, &rule->port);
}

/* These return what is wrong, or NULL. */
static const char *parse_url(const char *text, struct net_rule *rule)
{
    rule->tls = strncasecmp(text, "https://", 8) == 0;
    if (!rule->tls && strncasecmp(text, "http://", 7) != 0)
        return "a URL prefix starts with http:// or https://";
    if (strpbrk(text, "?#"))
        return "a URL prefix has no query or fragment";
    const char *start = strstr(text, "//") + 2;
    const char *path = strchrnul(start, '/');
    AUTO_FREE char *authority = string_copy_n(start, (size_t)(path - start));
    if (!net_authority_parse(authority, rule))
        return "its host or port is malformed";
    if (strchr(path, '*'))
        return "a path takes no *, since a prefix already covers all beneath it";
    if (!rule->port)
        rule->port = rule->tls ? NET_HTTPS_PORT : NET_HTTP_PORT;
    AUTO_BUF struct buf normal = {0};
    if (!net_path_normalise(*path ? path : "/", *path ? strlen(path) : 1, &normal))
        return "its path is malformed or ambiguous";
    rule->path = buf_take(&normal);
    return NULL;
}

static const char *parse_rule(const char *text, struct net_rule *rule)
{
    if (strlen(text) > RULE_MAX)
        return "it is longer than 2048 bytes";
    if (strstr(text, "://"))
        return parse_url(text, rule);
    if (net_authority_parse(text, rule))
        return NULL;
    if (text_equal(text, "*"))
        return "every public host is --network public";
    if (strchr(text, '/'))
        return "a range has no bit set past its length, and a URL prefix starts with its scheme";
    return "it is not a host name in ASCII or an address, with an optional port from 1 to 65535";
}

static void append(struct net_rules *rules, const struct net_rule *rule)
{
    /* Doubles at each power of two. */
    if ((rules->count & (rules->count - 1)) == 0)
        rules->items = memory_resize(rules->items, 2 * rules->count + 1, sizeof *rule);
    rules->items[rules->count++] = *rule;
}

static void add_preset(struct net_rules *rules, const struct preset *preset)
{
    AUTO_STRV struct strv texts = {0};
    strv_split(&texts, preset->rules, " ");
    STRV_FOREACH (text, &texts) {
        struct net_rule rule = {.preset = true};
        if (!parse_rule(text, &rule))
            append(rules, &rule);
    }
}

static int add_preset_named(struct net_rules *rules, const char *name, struct err *err)
{
    AUTO_STRV struct strv names = {0};
    for (size_t i = 0; i < COUNT(presets); i++) {
        if (strcasecmp(name, presets[i].name) == 0) {
            add_preset(rules, &presets[i]);
            return 0;
        }
        strv_add(&names, presets[i].name);
    }
    AUTO_FREE char *known = strv_join(&names, " ");
    err_set(err, ERR_ARGUMENT, NULL, "unknown network preset '%.100s'", name);
    return err_hint(err, "Use one of %s, or name the hosts.", known);
}

static bool is_loopback(const struct net_rule *rule)
{
    return rule->kind == NET_HOST_RANGE ? address_classify(&rule->range.base) == ADDRESS_LOOPBACK
                                        : net_name_is_localhost(rule->name);
}

int net_rules_add(struct net_rules *rules, const char *text, struct err *err)
{
    AUTO_STRV struct strv words = {0};
    strv_split(&words, text, " \t\r\n");
    if (words.count == 1)
        text = words.items[0];
    if (text[0] == '@')
        return add_preset_named(rules, text, err);
    /* The rule is not repeated, as it may hold a password. */
    const char *authority = strstr(text, "://");
    if (authority && memchr(authority, '@', strcspn(authority + 3, "/") + 3))
        return err_set(err, ERR_ARGUMENT, "Send credentials with --inject-header.",
                       "a network rule's URL has a user name in it");

    struct net_rule rule = {0};
    const char *fault = parse_rule(text, &rule);
    if (fault)
        return err_set(err, ERR_ARGUMENT, RULE_FORMS, "bad network rule '%.200s': %s", text, fault);
    if (is_loopback(&rule)) {
        free(rule.path);
        return err_set(err, ERR_ARGUMENT,
                       "For a port of the host, allow " NET_HOST_NAME ":PORT and connect to that.",
                       "bad network rule '%.200s': a sandbox's localhost is always its own", text);
    }
    append(rules, &rule);
    return 0;
}

int net_rules_add_all(struct net_rules *rules, const struct strv *texts, struct err *err)
{
    STRV_FOREACH (text, texts)
        if (net_rules_add(rules, text, err) < 0)
            return -1;
    return 0;
}

void net_rules_done(struct net_rules *rules)
{
    for (size_t i = 0; i < rules->count; i++)
        free(rules->items[i].path);
    free(rules->items);
    *rules = (struct net_rules){0};
}

const char *net_rule_preset_for(const char *name)
{
    for (size_t i = 0; i < COUNT(presets); i++) {
        AUTO_RULES struct net_rules rules = {0};
        add_preset(&rules, &presets[i]);
        for (size_t each = 0; each < rules.count; each++)
            if (!rules.items[each].path && net_rule_has_name(&rules.items[each], name))
                return presets[i].name;
    }
    return NULL;
}

bool net_rule_has_name(const struct net_rule *rule, const char *name)
{
    return rule->kind == NET_HOST_WILDCARD
               ? net_name_is_beneath(name, rule->name)
               : rule->kind == NET_HOST_EXACT && text_equal(name, rule->name);
}

/* IPv4 addresses are held within ::/0, which is not meant to name them. */
bool net_rule_has_address(const struct net_rule *rule, const struct address *address)
{
    return address_is_v4(address) == address_is_v4(&rule->range.base) &&
           address_in_range(address, &rule->range);
}

bool net_rule_has_port(const struct net_rule *rule, uint16_t port)
{
    if (rule->port)
        return port == rule->port;
    return rule->kind == NET_HOST_RANGE || port == NET_HTTP_PORT || port == NET_HTTPS_PORT;
}

static bool covers_hosts(const struct net_rule *outer, const struct net_rule *inner)
{
    if (inner->kind == NET_HOST_EXACT)
        return net_rule_has_name(outer, inner->name);
    if (inner->kind != outer->kind)
        return false;
    if (inner->kind == NET_HOST_WILDCARD)
        return text_equal(inner->name, outer->name) || net_rule_has_name(outer, inner->name);
    return inner->range.bits >= outer->range.bits &&
           net_rule_has_address(outer, &inner->range.base);
}

bool net_rule_covers(const struct net_rule *outer, const struct net_rule *inner)
{
    if (!covers_hosts(outer, inner) ||
        (inner->port ? !net_rule_has_port(outer, inner->port) : outer->port != 0))
        return false;
    return !outer->path || (inner->path && inner->tls == outer->tls &&
                            net_path_is_beneath(inner->path, outer->path));
}
