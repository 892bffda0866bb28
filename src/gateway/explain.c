#include "explain.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "cowfold/base/text.h"

#define PATH_SHOWN_MAX 200

/* Writes into an array, cutting the text short if it must. */
#define PUT(array, ...) put(array, sizeof(array), __VA_ARGS__)

PRINTF(3) static void put(char *text, size_t size, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, size, format, arguments);
    va_end(arguments);
}

const char *explain_authority(const struct net_target *target, uint16_t usual_port,
                              char text[AUTHORITY_SIZE])
{
    char address[ADDRESS_TEXT_SIZE];
    char port[8] = "";
    bool bracket = !target->name && !address_is_v4(target->address);
    if (target->port && target->port != usual_port)
        PUT(port, ":%u", target->port);
    put(text, AUTHORITY_SIZE, "%s%s%s%s", bracket ? "[" : "",
        target->name ? target->name : address_format(target->address, address), bracket ? "]" : "",
        port);
    return text;
}

/* A rule may be pasted into a shell, so it ends at the last directory before any odd character. */
static int plain_length(const char *path)
{
    int length = 0;
    while (length < PATH_SHOWN_MAX && path[length] &&
           (isalnum((unsigned char)path[length]) || strchr("/-._%@+:=,", path[length])))
        length++;
    if (path[length])
        while (path[length - 1] != '/')
            length--;
    return length;
}

/* The query is left out, as it may hold the sandbox's own secrets. */
static void describe(const struct net_target *target, struct net_event *event)
{
    char authority[AUTHORITY_SIZE];
    *event = (struct net_event){0};
    if (!target->path) {
        bool web = target->port == NET_HTTP_PORT || target->port == NET_HTTPS_PORT;
        bool needs_port = !web || !target->name || text_equal(target->name, NET_HOST_NAME);
        PUT(event->destination, "%s", explain_authority(target, 0, authority));
        PUT(event->rule, "%s", needs_port ? authority : target->name);
        return;
    }
    const char *scheme = target->tls ? "https" : "http";
    explain_authority(target, target->tls ? NET_HTTPS_PORT : NET_HTTP_PORT, authority);
    PUT(event->destination, "%s://%s%.*s", scheme, authority, PATH_SHOWN_MAX, target->path);
    PUT(event->rule, "%s://%s%.*s", scheme, authority, plain_length(target->path), target->path);
    PUT(event->method, "%s", target->method);
}

static void record(struct gateway *gateway, const struct net_event *event, struct net_event *copy)
{
    pthread_mutex_lock(&gateway->journal_lock);
    net_journal_add(gateway->journal, event, event->hint[0] == '\0');
    pthread_mutex_unlock(&gateway->journal_lock);
    if (copy)
        *copy = *event;
}

void explain_allowed(struct gateway *gateway, const struct net_target *target)
{
    struct net_event event;
    describe(target, &event);
    record(gateway, &event, NULL);
}

static void hint_for_request(const struct net_policy *policy, const struct net_target *target,
                             struct net_event *event)
{
    struct net_target any_method = *target;
    any_method.method = NULL;
    AUTO_FREE char *methods = strv_join(&policy->methods, ",");
    if (strv_contains(&policy->methods, target->method))
        PUT(event->hint, "No rule allows this URL. Allow it with --allow %s", event->rule);
    else if (net_policy_judge(policy, &any_method) != NET_REACH_NONE)
        PUT(event->hint, "No rule allows this method. Allow it with --allow-methods %s,%s", methods,
            target->method);
    else
        PUT(event->hint, "No rule allows this URL. Allow it with --allow %s --allow-methods %s,%s",
            event->rule, methods, target->method);
}

static void hint_for_inward(const struct net_target *target, struct net_event *event)
{
    enum address_kind kind = address_classify(target->address);
    const char *what = target->own_address ? "an address of the host" : address_kind_name(kind);
    const char *verb = target->name ? "resolves to" : "is";
    if (kind == ADDRESS_RESERVED || (kind == ADDRESS_LINK_LOCAL && target->name)) {
        event->rule[0] = '\0';
        PUT(event->hint, "It %s %s, which no rule for it can allow.", verb, what);
    } else {
        PUT(event->hint, "It %s %s, which the operator must name exactly. Allow it with --allow %s",
            verb, what, event->rule);
    }
}

static bool operator_allows(const struct net_policy *policy, const struct net_target *target)
{
    const struct net_policy wide = {
        .public = policy->public, .rules = policy->rules, .methods = policy->methods};
    return net_policy_judge(&wide, target) != NET_REACH_NONE;
}

void explain_denial(struct gateway *gateway, const struct net_target *target,
                    struct net_event *event)
{
    const struct net_policy *policy = &gateway->policy;
    const char *preset = target->name ? net_rule_preset_for(target->name) : NULL;
    struct net_event made;
    describe(target, &made);
    if (gateway->member && target->name && !target->port && !strchr(target->name, '.')) {
        made.rule[0] = '\0';
        PUT(made.hint, "No running member of the sandbox's private network has that name.");
    } else if (gateway->shut) {
        made.rule[0] = '\0';
        PUT(made.hint,
            "The sandbox reaches only its private network, and no rule can change that.");
    } else if (policy->narrowed && net_policy_judge(policy, target) == NET_REACH_NONE &&
               operator_allows(policy, target))
        PUT(made.hint, "This sandbox's own list leaves it out. Add %s to create_sandbox's `allow`.",
            made.rule);
    else if (target->path)
        hint_for_request(policy, target, &made);
    else if (text_equal(target->name, NET_HOST_NAME))
        PUT(made.hint, "It is a port of the host. Allow it with --host-port %u", target->port);
    else if (target->address && (target->own_address || !address_is_public(target->address)))
        hint_for_inward(target, &made);
    else if (preset)
        PUT(made.hint, "No rule allows it. Allow it with --allow %s, or --allow %s", made.rule,
            preset);
    else
        PUT(made.hint, "No rule allows it. Allow it with --allow %s%s", made.rule,
            target->port ? "" : " (add :PORT for a port other than 80 and 443)");
    record(gateway, &made, event);
}

void explain_refusal(struct gateway *gateway, const struct net_target *target,
                     const struct err *reason, struct net_event *event)
{
    struct net_event made;
    describe(target, &made);
    made.rule[0] = '\0';
    PUT(made.hint, "Refused: %s. %s", reason->cause, reason->hint);
    record(gateway, &made, event);
}

int explain_http2(bool guarded, struct err *err)
{
    return err_set(err, ERR_POLICY,
                   guarded
                       ? "Use HTTP/1.1, or the operator can --allow the whole host and give it "
                         "no --inject-header."
                       : "Use HTTP/1.1 or TLS, or the operator can --allow the server's address.",
                   "the program speaks only HTTP/2, as gRPC does, and the gateway can check only "
                   "HTTP/1 requests");
}

int explain_other_name(const struct net_target *target, const char *field, const char *claimed,
                       struct err *err)
{
    char authority[AUTHORITY_SIZE];
    return err_set(err, ERR_POLICY, "Connect to that host by its own name, and --allow it.",
                   "the %s '%.100s' does not agree with %s", field, claimed,
                   explain_authority(target, 0, authority));
}
