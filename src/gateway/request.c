#include "request.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "cowfold/base/text.h"
#include "explain.h"

static int malformed(struct err *err, const char *what)
{
    return err_set(err, ERR_ARGUMENT, "Send a plain HTTP/1.1 request.", "the request %s", what);
}

/* The value of a header, or NULL. */
static const char *find(const struct request_head *head, const char *name, size_t *count)
{
    const char *value = NULL;
    *count = 0;
    for (size_t i = 0; i < head->names.count; i++)
        if (strcasecmp(head->names.items[i], name) == 0) {
            value = head->values.items[i];
            ++*count;
        }
    return value;
}

/* Refuses whatever a server could split into requests in another way than the parser did. */
static int check_form(const struct request *request, struct err *err)
{
    const struct request_head *head = request->head;
    const char *url = buf_text(&head->url);
    size_t count;
    const char *encoding = find(head, "Transfer-Encoding", &count);
    if (head->major != 1 || head->minor > 1)
        return malformed(err, "is not HTTP/1.0 or HTTP/1.1");
    if (text_equal(head->method, "CONNECT") || url[0] != '/')
        return malformed(err, "is one for a proxy");
    if (text_equal(head->method, "TRACE") && (request->flags & HTTP_PROXIED))
        return malformed(err, "is a TRACE, whose answer would show the proxy's credentials");
    if (!net_header_is_value(url, head->url.length) || strchr(url, '\t'))
        return malformed(err, "has a control character in its URL");
    if (encoding &&
        (count > 1 || strcasecmp(encoding, "chunked") != 0 || !head->minor || !head->chunked))
        return malformed(err, "has a Transfer-Encoding other than chunked");
    for (size_t i = 0; i < head->names.count; i++)
        if (!net_header_is_token(head->names.items[i]))
            return malformed(err, "has a malformed header name");
    return 0;
}

static int check_host(const struct request *request, const struct net_target *target,
                      struct err *err)
{
    size_t count;
    const char *host = find(request->head, "Host", &count);
    if (count > 1)
        return malformed(err, "has two Host headers");
    if (host && !net_target_is_named(target, host))
        return explain_other_name(target, "Host header", host, err);
    return 0;
}

static int check_guarded(const struct request *request, struct buf *path, struct err *err)
{
    const struct request_head *head = request->head;
    bool has_body = head->chunked || head->length > 0;
    if (!net_path_normalise(head->url.data, strcspn(head->url.data, "?"), path))
        return malformed(err, "has a malformed or ambiguous path");
    /* A server that expects no body would read it as the next request. */
    if (has_body && (text_equal(head->method, "GET") || text_equal(head->method, "HEAD")))
        return malformed(err, "is a GET or HEAD with a body");
    return 0;
}

/* Of the headers with one name, the one with the longest prefix goes. */
static const struct net_header *injected(const struct net_policy *policy,
                                         const struct net_target *target, const char *name)
{
    const struct net_header *best = NULL;
    for (const struct net_header *header = policy->headers;
         target->path && header < policy->headers + policy->header_count; header++)
        if (strcasecmp(header->name, name) == 0 && net_policy_injects(header, target) &&
            (!best || strlen(header->prefix.items->path) >= strlen(best->prefix.items->path)))
            best = header;
    return best;
}

static bool gets_secret(const struct net_policy *policy, const struct net_target *target)
{
    for (size_t i = 0; i < policy->header_count; i++)
        if (injected(policy, target, policy->headers[i].name))
            return true;
    return false;
}

static bool is_dropped(const struct request *request, const char *name, bool judged)
{
    /* CGI and its heirs cannot tell _ from -. */
    AUTO_FREE char *folded = string_copy(name);
    for (char *at = folded; (at = strchr(at, '_'));)
        *at = '-';
    /* The first kind is written anew. The second would change what was judged. */
    return net_header_is_one_of(
               folded, CHOICES("Content-Length", "Transfer-Encoding", "Proxy-Authorization")) ||
           (!request->websocket && strcasecmp(folded, "Upgrade") == 0) ||
           (judged && net_header_is_one_of(folded, CHOICES("X-HTTP-Method-Override",
                                                           "X-HTTP-Method", "X-Method-Override",
                                                           "X-Original-URL", "X-Rewrite-URL")));
}

static void write_head(const struct connection *connection, const struct request *request,
                       const struct net_target *target, struct buf *out)
{
    const struct net_policy *policy = &connection->gateway->policy;
    const struct request_head *head = request->head;
    bool judged =
        connection->destination.reach == NET_REACH_REQUESTS || gets_secret(policy, target);
    bool proxied = request->flags & HTTP_PROXIED;
    char authority[AUTHORITY_SIZE];
    size_t count;
    explain_authority(target, target->tls ? NET_HTTPS_PORT : NET_HTTP_PORT, authority);
    buf_format(out, "%s %s%s%s%s HTTP/1.%d\r\n%s", head->method, proxied ? "http://" : "",
               proxied ? authority : "", target->path ? target->path : "",
               target->path ? strchrnul(head->url.data, '?') : head->url.data, head->minor,
               proxied ? connection->destination.proxy->credentials : "");
    if (!find(head, "Host", &count))
        buf_format(out, "Host: %s\r\n", authority);
    for (size_t i = 0; i < head->names.count; i++) {
        const char *name = head->names.items[i];
        if (!is_dropped(request, name, judged) && !injected(policy, target, name))
            buf_format(out, "%s: %s\r\n", name, head->values.items[i]);
    }
    for (size_t i = 0; i < policy->header_count; i++)
        if (injected(policy, target, policy->headers[i].name) == &policy->headers[i])
            buf_format(out, "%s: %s\r\n", policy->headers[i].name, policy->headers[i].value);
    if (head->chunked)
        buf_add_string(out, "Transfer-Encoding: chunked\r\n");
    else if (head->has_length)
        buf_format(out, "Content-Length: %" PRIu64 "\r\n", head->length);
    buf_add_string(out, "\r\n");
}

/* After an upgrade no request is seen, so it takes a rule for the whole host. Only to a first
 * request is it certain which answer belongs. */
static bool may_upgrade(const struct request *request, bool limited)
{
    size_t count;
    const char *protocol = find(request->head, "Upgrade", &count);
    return !limited && request->first && request->head->upgrade && count == 1 &&
           strcasecmp(protocol, "websocket") == 0 && !request->head->chunked &&
           !request->head->has_length;
}

enum http_status request_rewrite(struct connection *connection, struct request *request,
                                 struct buf *out)
{
    struct gateway *gateway = connection->gateway;
    struct net_target target = connection->destination.target;
    bool limited = connection->destination.reach == NET_REACH_REQUESTS;
    bool guarded = request->flags & HTTP_GUARDED;
    AUTO_BUF struct buf path = {0};
    struct err err;
    if (check_form(request, &err) < 0 || check_host(request, &target, &err) < 0 ||
        (guarded && check_guarded(request, &path, &err) < 0)) {
        explain_refusal(gateway, &target, &err, &request->refusal);
        return err.code == ERR_POLICY ? HTTP_STATUS_FORBIDDEN : HTTP_STATUS_BAD_REQUEST;
    }
    target.tls = request->flags & HTTP_SECURE;
    target.method = request->head->method;
    target.path = path.data;
    if (limited && net_policy_judge(&gateway->policy, &target) == NET_REACH_NONE) {
        explain_denial(gateway, &target, &request->refusal);
        return HTTP_STATUS_FORBIDDEN;
    }
    if (limited)
        explain_allowed(gateway, &target);
    request->websocket = may_upgrade(request, limited);
    write_head(connection, request, &target, out);
    return HTTP_STATUS_OK;
}
