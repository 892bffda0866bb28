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
static const char *find(const struct request *request, const char *name, size_t *count)
{
    const char *value = NULL;
    *count = 0;
    for (size_t i = 0; i < request->names.count; i++)
        if (strcasecmp(request->names.items[i], name) == 0) {
            value = request->values.items[i];
            ++*count;
        }
    return value;
}

/* Refuses whatever a server could split into requests in another way than the parser did. */
static int check_form(const struct request *request, struct err *err)
{
    const http_parser *parser = request->parser;
    const char *url = buf_text(&request->url);
    size_t count;
    const char *encoding = find(request, "Transfer-Encoding", &count);
    if (parser->http_major != 1 || parser->http_minor > 1)
        return malformed(err, "is not HTTP/1.0 or HTTP/1.1");
    if (parser->method == HTTP_CONNECT || url[0] != '/')
        return malformed(err, "is one for a proxy");
    if (parser->method == HTTP_TRACE && (request->flags & HTTP_PROXIED))
        return malformed(err, "is a TRACE, whose answer would show the proxy's credentials");
    if (!net_header_is_value(url, request->url.length) || strchr(url, '\t'))
        return malformed(err, "has a control character in its URL");
    if (encoding && (count > 1 || strcasecmp(encoding, "chunked") != 0 || !parser->http_minor ||
                     !(parser->flags & F_CHUNKED)))
        return malformed(err, "has a Transfer-Encoding other than chunked");
    for (size_t i = 0; i < request->names.count; i++)
        if (!net_header_is_token(request->names.items[i]))
            return malformed(err, "has a malformed header name");
    return 0;
}

static int check_host(const struct request *request, const struct net_target *target,
                      struct err *err)
{
    size_t count;
    const char *host = find(request, "Host", &count);
    if (count > 1)
        return malformed(err, "has two Host headers");
    if (host && !net_target_is_named(target, host))
        return explain_other_name(target, "Host header", host, err);
    return 0;
}

static int check_guarded(const struct request *request, struct buf *path, struct err *err)
{
    const http_parser *parser = request->parser;
    bool has_body = (parser->flags & F_CHUNKED) ||
                    ((parser->flags & F_CONTENTLENGTH) && parser->content_length > 0);
    if (!net_path_normalise(request->url.data, strcspn(request->url.data, "?"), path))
        return malformed(err, "has a malformed or ambiguous path");
    /* A server that expects no body would read it as the next request. */
    if (has_body && (parser->method == HTTP_GET || parser->method == HTTP_HEAD))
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
    const http_parser *parser = request->parser;
    bool judged =
        connection->destination.reach == NET_REACH_REQUESTS || gets_secret(policy, target);
    bool proxied = request->flags & HTTP_PROXIED;
    char authority[AUTHORITY_SIZE];
    size_t count;
    explain_authority(target, target->tls ? NET_HTTPS_PORT : NET_HTTP_PORT, authority);
    buf_format(out, "%s %s%s%s%s HTTP/1.%d\r\n%s", http_method_str(parser->method),
               proxied ? "http://" : "", proxied ? authority : "", target->path ? target->path : "",
               target->path ? strchrnul(request->url.data, '?') : request->url.data,
               parser->http_minor, proxied ? connection->destination.proxy->credentials : "");
    if (!find(request, "Host", &count))
        buf_format(out, "Host: %s\r\n", authority);
    for (size_t i = 0; i < request->names.count; i++) {
        const char *name = request->names.items[i];
        if (!is_dropped(request, name, judged) && !injected(policy, target, name))
            buf_format(out, "%s: %s\r\n", name, request->values.items[i]);
    }
    for (size_t i = 0; i < policy->header_count; i++)
        if (injected(policy, target, policy->headers[i].name) == &policy->headers[i])
            buf_format(out, "%s: %s\r\n", policy->headers[i].name, policy->headers[i].value);
    if (parser->flags & F_CHUNKED)
        buf_add_string(out, "Transfer-Encoding: chunked\r\n");
    else if (parser->flags & F_CONTENTLENGTH)
        buf_format(out, "Content-Length: %" PRIu64 "\r\n", parser->content_length);
    buf_add_string(out, "\r\n");
}

/* After an upgrade no request is seen, so it takes a rule for the whole host. Only to a first
 * request is it certain which answer belongs. */
static bool may_upgrade(const struct request *request, bool limited)
{
    size_t count;
    const char *protocol = find(request, "Upgrade", &count);
    return !limited && request->first && request->parser->upgrade && count == 1 &&
           strcasecmp(protocol, "websocket") == 0 &&
           !(request->parser->flags & (F_CHUNKED | F_CONTENTLENGTH));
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
    target.method = http_method_str(request->parser->method);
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
