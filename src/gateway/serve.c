#include "serve.h"

#include <linux/netfilter_ipv4.h>
#include <string.h>

#include "connection.h"
#include "cowfold/spec/gateway_address.h"
#include "dns.h"
#include "explain.h"
#include "http.h"
#include "tls.h"

#define TLS_HANDSHAKE_RECORD 0x16
#define SERVER_FIRST_MS 100 /* after which a silent client must be waiting for the server */

/* Each of these returns false if the connection is to be reset. */
static bool pass_through(struct connection *connection)
{
    const struct buf *early = &connection->early;
    if (connection_dial(connection, true, &(struct err){0}) < 0 ||
        task_write(NULL, connection->server, early->data, early->length,
                   clock_deadline(GREETING_MS)) < 0)
        return false;
    struct tcp_stream client = tcp_stream(connection->client);
    struct tcp_stream server = tcp_stream(connection->server);
    connection_relay(connection, &client, &server);
    return true;
}

static bool refuse(struct connection *connection, const struct err *reason)
{
    explain_refusal(connection->gateway, &connection->destination.target, reason, NULL);
    return false;
}

/* Whether the gateway must see each request of this scheme, to judge it or to add a header. */
static bool is_guarded(const struct connection *connection, bool tls)
{
    const struct net_policy *policy = &connection->gateway->policy;
    for (const struct net_header *header = policy->headers;
         header < policy->headers + policy->header_count; header++)
        if (header->prefix.items->tls == tls &&
            net_policy_injects(header, &connection->destination.target))
            return true;
    return connection->destination.reach == NET_REACH_REQUESTS;
}

static bool serve_tls(struct connection *connection)
{
    const struct net_target *target = &connection->destination.target;
    struct authority *authority = connection->gateway->authority;
    int64_t deadline = clock_deadline(GREETING_MS);
    struct err err;
    if (!is_guarded(connection, true)) {
        bool passes =
            connection->destination.reach == NET_REACH_ALL ||
            tls_check_hello(connection->client, target, &connection->early, deadline, &err) == 0 ||
            (err.code != ERR_POLICY && !connection->web);
        return passes ? pass_through(connection) : refuse(connection, &err);
    }
    if (!authority) {
        explain_denial(connection->gateway, target, NULL);
        return false;
    }
    AUTO_TLS struct tls_stream client = {0};
    /* A client that gives up can exit before we have said why, and its result must wait for that.
     */
    connection->gateway->journal->undecided++;
    bool shaken = tls_accept(authority, connection->client, target, &client, deadline, &err) == 0;
    if (!shaken && err.code == ERR_POLICY)
        refuse(connection, &err);
    connection->gateway->journal->undecided--;
    return shaken &&
           http_serve(connection, &client.stream, HTTP_SECURE | HTTP_GUARDED) == HTTP_SERVED;
}

static bool serve_plain(struct connection *connection)
{
    struct tcp_stream client = tcp_stream(connection->client);
    enum http_outcome outcome =
        http_serve(connection, &client, is_guarded(connection, false) ? HTTP_GUARDED : 0);
    return outcome == HTTP_OTHER_PROTOCOL ? pass_through(connection) : outcome == HTTP_SERVED;
}

/* The server is dialled only once the client's first words have passed, unless the client is
 * silent. What it says later is still checked, unless the server speaks first, as no web server
 * does. */
static bool inspect(struct connection *connection)
{
    struct pollfd sides[] = {{.fd = connection->client, .events = POLLIN},
                             {.fd = -1, .events = POLLIN}};
    if (!connection->web && task_poll(NULL, sides, 1, clock_deadline(SERVER_FIRST_MS)) == 0) {
        if (connection_dial(connection, true, &(struct err){0}) < 0)
            return false;
        sides[1].fd = connection->server;
    }
    if (task_poll(NULL, sides, 2, clock_deadline(connection->web ? GREETING_MS : TCP_IDLE_MS)) < 1)
        return false;
    if (sides[1].revents)
        return pass_through(connection);
    uint8_t first;
    ssize_t got = recv(connection->client, &first, 1, MSG_PEEK);
    if (got < 1)
        return got == 0 && (connection->web || pass_through(connection));
    return first == TLS_HANDSHAKE_RECORD ? serve_tls(connection) : serve_plain(connection);
}

/* The name behind a real address is a guess: the program may have been given that address. Where
 * its request says so, the log must too, or the rules that are made from the log would deny it. */
static void check_guessed_name(struct connection *connection)
{
    struct destination *destination = &connection->destination;
    char address[ADDRESS_TEXT_SIZE];
    char start[2048] = "";
    if (destination->target.name || !*destination->name ||
        task_wait(NULL, connection->client, POLLIN, clock_deadline(SERVER_FIRST_MS)) < 0 ||
        recv(connection->client, start, sizeof start - 1, MSG_PEEK) < 1)
        return;
    AUTO_FREE char *header =
        string_format("\nHost: %s", address_format(destination->addresses.items, address));
    const char *found = strcasestr(start, header);
    if (found && strchr(":\r\n", found[strlen(header)]))
        *destination->name = '\0';
}

static bool serve_allowed(struct connection *connection)
{
    const struct destination *destination = &connection->destination;
    uint16_t port = destination->target.port;
    connection->web =
        port == NET_HTTP_PORT || port == NET_HTTPS_PORT || destination->reach == NET_REACH_REQUESTS;
    /* Most proxies refuse a tunnel to port 80, and want the requests instead. */
    if (destination->reach != NET_REACH_ALL || is_guarded(connection, true) ||
        is_guarded(connection, false) || (destination->proxy && port == NET_HTTP_PORT))
        return inspect(connection);
    check_guessed_name(connection);
    return pass_through(connection);
}

static bool find_original(int client, bool ipv6, struct address *address, uint16_t *port)
{
    struct sockaddr_storage storage;
    struct sockaddr *original = (struct sockaddr *)&storage;
    socklen_t length = sizeof storage;
    /* Only NAT rewrites the address, and then keeps it. IPv6's option has the same number. */
    return (getsockopt(client, ipv6 ? SOL_IPV6 : SOL_IP, SO_ORIGINAL_DST, original, &length) == 0 ||
            getsockname(client, original, &length) == 0) &&
           address_from_socket(original, address, port);
}

static bool is_name_server(const struct address *address)
{
    struct address own;
    return address_parse(GATEWAY_ADDRESS, &own) && address_equal(address, &own);
}

static bool admit(struct connection *connection, const struct address *address, uint16_t port,
                  bool has_room)
{
    if (!destination_admit(connection->gateway, address, port, &connection->destination))
        return false;
    if (has_room)
        return true;
    struct err err;
    err_set(&err, ERR_POLICY, "Close some, or open fewer at once.",
            "the sandbox already has %d connections open", CONNECTIONS_MAX);
    return refuse(connection, &err);
}

void serve_connection(struct gateway *gateway, int client, bool ipv6, bool has_room)
{
    struct connection connection = {.gateway = gateway, .client = client, .server = -1};
    struct address address;
    uint16_t port;
    bool known = find_original(client, ipv6, &address, &port);
    bool lookup = known && has_room && is_name_server(&address);
    bool allowed = known && !lookup && admit(&connection, &address, port, has_room) &&
                   destination_settle(gateway, &connection.destination);
    gateway->journal->sending++;
    gateway->journal->undecided--;
    if (lookup)
        dns_serve(gateway, client);
    else if (!allowed || !serve_allowed(&connection))
        tcp_abort(client);
    connection_done(&connection);
}
