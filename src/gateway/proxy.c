#include "proxy.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "cowfold/base/task.h"
#include "cowfold/base/text.h"

#define ANSWER_MS 30000
#define ANSWER_MAX 16384

struct proxies {
    struct proxy http; /* a port of 0 means none */
    struct proxy https;
    struct net_rules direct;
    bool all_direct;
};

static char *credentials_line(const char *text, size_t length)
{
    AUTO_BUF struct buf plain = {0};
    AUTO_BUF struct buf line = {0};
    buf_add(&plain, text, length);
    net_percent_decode(&plain);
    buf_add_string(&line, "Proxy-Authorization: Basic ");
    text_base64_encode(&line, plain.data, plain.length);
    buf_add_string(&line, "\r\n");
    return buf_take(&line);
}

/* No error repeats the URL, which may hold a password. */
static int parse_proxy(const cJSON *variables, const char *name, struct proxy *proxy,
                       struct err *err)
{
    const char *url = json_string(variables, name);
    if (!url)
        return 0;
    const char *start = strncasecmp(url, "http://", 7) == 0 ? url + 7 : url;
    const char *at = strrchr(start, '@');
    const char *host = at ? at + 1 : start;
    AUTO_FREE char *authority = string_copy_n(host, strcspn(host, "/"));
    if (strstr(start, "://") || !net_authority_parse(authority, &proxy->host) ||
        proxy->host.kind == NET_HOST_WILDCARD)
        return err_set(err, ERR_ARGUMENT,
                       "Set it to http://[USER:PASSWORD@]HOST:PORT, or unset it for cowfold.",
                       "%s is not the URL of a plain HTTP proxy", name);
    if (!proxy->host.port)
        proxy->host.port = NET_HTTP_PORT;
    proxy->credentials = at ? credentials_line(start, (size_t)(at - start)) : string_copy("");
    return 0;
}

/* Other programs read this list too, so an entry that means nothing here is passed over. */
static void parse_direct(const char *list, struct proxies *proxies)
{
    AUTO_STRV struct strv entries = {0};
    strv_split(&entries, list ? list : "", ", ");
    proxies->all_direct = strv_contains(&entries, "*");
    STRV_FOREACH (entry, &entries)
        net_rules_add(&proxies->direct, entry + strspn(entry, "*."), &(struct err){0});
}

struct proxies *proxies_new(const cJSON *variables, struct err *err)
{
    AUTO_FREE struct proxies *proxies = memory_new(sizeof *proxies);
    if (parse_proxy(variables, "http_proxy", &proxies->http, err) < 0 ||
        parse_proxy(variables, "https_proxy", &proxies->https, err) < 0)
        return NULL;
    if (!proxies->http.host.port)
        proxies->http = proxies->https;
    if (!proxies->https.host.port)
        proxies->https = proxies->http;
    parse_direct(json_string(variables, "no_proxy"), proxies);
    return TAKE(proxies);
}

static bool is_listed(const struct net_rule *entry, const struct net_target *target)
{
    if (entry->port && target->port && entry->port != target->port)
        return false;
    if (entry->kind == NET_HOST_RANGE)
        return target->address && address_in_range(target->address, &entry->range);
    return target->name && (text_equal(target->name, entry->name) ||
                            net_name_is_beneath(target->name, entry->name));
}

bool proxies_are_used(const struct proxies *proxies)
{
    return proxies->https.host.port && !proxies->all_direct;
}

const struct proxy *proxy_for(const struct proxies *proxies, const struct net_target *target)
{
    const struct proxy *proxy = target->port == NET_HTTP_PORT ? &proxies->http : &proxies->https;
    if (!proxies_are_used(proxies) || (target->address && !address_is_public(target->address)))
        return NULL;
    for (size_t i = 0; i < proxies->direct.count; i++)
        if (is_listed(&proxies->direct.items[i], target))
            return NULL;
    return proxy;
}

int proxy_tunnel(const struct proxy *proxy, int socket, const char *authority, struct err *err)
{
    static const char hint[] = "Check the proxy's rules and credentials, or no_proxy.";
    int64_t deadline = clock_deadline(ANSWER_MS);
    AUTO_FREE char *request = string_format("CONNECT %s HTTP/1.1\r\nHost: %s\r\n%s\r\n", authority,
                                            authority, proxy->credentials);
    if (task_write(NULL, socket, request, strlen(request), deadline) < 0)
        return err_errno(err, hint, "cannot write to the host's proxy");

    /* A byte at a time, because what follows the answer belongs to the sandbox. */
    AUTO_BUF struct buf answer = {0};
    while (answer.length < 4 || !text_equal(answer.data + answer.length - 4, "\r\n\r\n")) {
        if (answer.length == ANSWER_MAX ||
            task_read(NULL, socket, buf_reserve(&answer, 1), 1, deadline) != 1)
            return err_set(err, ERR_SYSTEM, hint, "the host's proxy gave no answer for %s",
                           authority);
        buf_commit(&answer, 1);
    }
    const char *version = text_after(answer.data, "HTTP/1.");
    long status = version && *version ? strtol(version + 1, NULL, 10) : 0;
    if (status / 100 != 2)
        return err_set(err, ERR_POLICY, hint, "the host's proxy answered %ld for %s", status,
                       authority);
    return 0;
}
