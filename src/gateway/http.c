/* The session is a stream on top of the client's: reading it gives the requests that have passed,
 * as rewritten. A refusal reads as the end, so the server finishes its earlier answers and closes,
 * and only then does the client get the refusal. */
#include "http.h"

#include <errno.h>
#include <string.h>

#include "cowfold/base/text.h"
#include "explain.h"
#include "tls.h"

#define INPUT_SIZE ((size_t)32 << 10)
#define LINGER_MS 1000
#define HTTP2_PREFACE "PRI * HTTP/2"
#define SWITCHING "HTTP/1.1 101"

struct session {
    struct tcp_stream stream;
    struct tcp_stream *client;
    struct connection *connection;
    struct parser *parser;
    struct request request;
    struct buf output;
    bool refused;
    struct buf answer; /* what the client has yet to hear of the refusal */
};

static void session_done(struct session *session)
{
    parser_free(session->parser);
    buf_done(&session->output);
    buf_done(&session->answer);
}

static const char *status_name(enum http_status status)
{
    if (status == HTTP_STATUS_BAD_GATEWAY)
        return "Bad Gateway";
    return status == HTTP_STATUS_FORBIDDEN ? "Forbidden" : "Bad Request";
}

static void refuse(struct session *session, enum http_status status, const char *reason)
{
    AUTO_FREE char *printable = text_printable(reason);
    AUTO_FREE char *body = string_format("cowfold: %s\n", printable);
    session->refused = true;
    buf_format(&session->answer,
               "HTTP/1.1 %d %s\r\nContent-Type: text/plain\r\nContent-Length: %zu\r\n"
               "Connection: close\r\n\r\n%s",
               status, status_name(status), strlen(body), body);
}

static void refuse_and_log(struct session *session, enum http_status status, const struct err *err)
{
    struct connection *connection = session->connection;
    struct net_event event;
    explain_refusal(connection->gateway, &connection->destination.target, err, &event);
    refuse(session, status, event.hint);
}

static bool on_head(void *opaque, const struct request_head *head)
{
    struct session *session = opaque;
    struct request *request = &session->request;
    if (request->websocket)
        return false;
    request->head = head;
    enum http_status status = request_rewrite(session->connection, request, &session->output);
    request->first = false;
    if (status != HTTP_STATUS_OK)
        refuse(session, status, request->refusal.hint);
    return status == HTTP_STATUS_OK;
}

/* Chunks are framed afresh. */
static void on_body(void *opaque, const struct request_head *head, const char *data, size_t length)
{
    struct buf *output = &((struct session *)opaque)->output;
    if (head->chunked)
        buf_format(output, "%zx\r\n", length);
    buf_add(output, data, length);
    if (head->chunked)
        buf_add_string(output, "\r\n");
}

static void on_end(void *opaque, const struct request_head *head)
{
    if (head->chunked)
        buf_add_string(&((struct session *)opaque)->output, "0\r\n\r\n");
}

static const struct parser_events events = {on_head, on_body, on_end};

/* Returns false for bytes that are not HTTP. */
static bool parse(struct session *session, const char *data, size_t length)
{
    return parser_feed(session->parser, data, length) || session->refused;
}

static void refuse_malformed(struct session *session)
{
    struct err err;
    if (text_after(buf_text(&session->connection->early), HTTP2_PREFACE))
        explain_http2(session->request.flags & HTTP_GUARDED, &err);
    else
        err_set(
            &err, ERR_ARGUMENT,
            "For another protocol, the operator can allow the server's address, or a port other "
            "than 80 and 443.",
            "this is not HTTP, or its head is malformed or too large (%s)",
            parser_fault(session->parser));
    refuse_and_log(session, HTTP_STATUS_BAD_REQUEST, &err);
}

static ssize_t session_read(struct tcp_stream *stream, void *data, size_t length)
{
    struct session *session = (struct session *)stream;
    while (session->output.length == 0 && !session->refused) {
        ssize_t got = session->client->read(session->client, data, length);
        stream->wanted = session->client->wanted;
        if (got <= 0)
            return got;
        if (!parse(session, data, (size_t)got))
            refuse_malformed(session);
    }
    size_t count = session->output.length < length ? session->output.length : length;
    memcpy(data, buf_text(&session->output), count);
    buf_drop_front(&session->output, count);
    return (ssize_t)count;
}

static ssize_t session_write(struct tcp_stream *stream, const void *data, size_t length)
{
    struct tcp_stream *client = ((struct session *)stream)->client;
    ssize_t written = client->write(client, data, length);
    stream->wanted = client->wanted;
    return written;
}

static int session_finish(struct tcp_stream *stream)
{
    struct session *session = (struct session *)stream;
    struct buf *answer = &session->answer;
    int result = tcp_stream_write(session->client, answer->data, answer->length,
                                  clock_deadline(GREETING_MS));
    buf_truncate(answer, 0);
    if (result == 0)
        result = session->client->finish(session->client);
    stream->wanted = session->client->wanted;
    return result;
}

/* Closing with input unread would reset the connection under a client that is still sending. */
static void linger(struct session *session)
{
    char ignored[INPUT_SIZE];
    int64_t deadline = clock_deadline(LINGER_MS);
    while (clock_now() < deadline &&
           task_read(NULL, session->client->socket, ignored, sizeof ignored, deadline) > 0)
        continue;
}

static bool may_be_other_protocol(const struct session *session)
{
    const struct connection *connection = session->connection;
    const struct destination *destination = &connection->destination;
    if (!session->request.first || (session->request.flags & HTTP_SECURE) ||
        destination->reach == NET_REACH_REQUESTS)
        return false;
    /* Not SSH on port 80, where a lax server would take it for an unknown method and read on. */
    return !connection->web || destination->reach == NET_REACH_ALL ||
           (destination->target.port == NET_HTTPS_PORT &&
            text_after(connection->early.data, "SSH-"));
}

static enum http_outcome read_first_head(struct session *session)
{
    struct buf *early = &session->connection->early;
    int64_t deadline = clock_deadline(GREETING_MS);
    while (session->request.first && !session->refused) {
        char *room = buf_reserve(early, INPUT_SIZE);
        ssize_t got = tcp_stream_read(session->client, room, INPUT_SIZE, deadline);
        if (got < 0)
            return HTTP_BROKEN;
        buf_commit(early, (size_t)got);
        if (got > 0 && parse(session, room, (size_t)got) && early->length < 4 * INPUT_SIZE)
            continue;
        if (may_be_other_protocol(session))
            return HTTP_OTHER_PROTOCOL;
        if (got == 0)
            return HTTP_BROKEN;
        if (!session->refused)
            refuse_malformed(session);
    }
    return HTTP_SERVED;
}

/* Sends the request to upgrade, and passes on the start of its answer. */
static bool switches_protocol(struct session *session, struct tcp_stream *server)
{
    int64_t deadline = clock_deadline(GREETING_MS);
    char status[sizeof SWITCHING] = "";
    size_t length = 0;
    ssize_t got = tcp_stream_write(server, session->output.data, session->output.length, deadline);
    buf_truncate(&session->output, 0);
    session->request.websocket = false;
    while (got >= 0 && length < strlen(SWITCHING) &&
           (got = tcp_stream_read(server, status + length, strlen(SWITCHING) - length, deadline)))
        length += got > 0 ? (size_t)got : 0;
    return tcp_stream_write(session->client, status, length, deadline) == 0 &&
           text_equal(status, SWITCHING);
}

/* Fails, with the answer made, if the server cannot be reached or trusted. */
static int relay_to_server(struct session *session)
{
    struct connection *connection = session->connection;
    unsigned flags = session->request.flags;
    struct err err;
    if (connection_dial(connection, !(flags & HTTP_PROXIED), &err) < 0) {
        refuse(session, HTTP_STATUS_BAD_GATEWAY, err.cause);
        return -1;
    }
    AUTO_TLS struct tls_stream server = {.stream = tcp_stream(connection->server)};
    if ((flags & HTTP_SECURE) && tls_connect(connection->gateway->authority, connection->server,
                                             &connection->destination.target, &server,
                                             clock_deadline(GREETING_MS), &err) < 0) {
        refuse_and_log(session, HTTP_STATUS_BAD_GATEWAY, &err);
        return -1;
    }
    bool switched = session->request.websocket && switches_protocol(session, &server.stream);
    connection_relay(connection, switched ? session->client : &session->stream, &server.stream);
    return 0;
}

enum http_outcome http_serve(struct connection *connection, struct tcp_stream *client,
                             unsigned flags)
{
    const struct destination *destination = &connection->destination;
    if (destination->proxy && destination->target.port == NET_HTTP_PORT && !(flags & HTTP_SECURE))
        flags |= HTTP_PROXIED;
    AUTO(session_done)
    struct session session = {
        .stream = {client->socket, session_read, session_write, session_finish, .buffers = true},
        .client = client,
        .connection = connection,
        .request = {.flags = flags, .first = true},
    };
    session.parser = parser_new(&events, &session);

    enum http_outcome outcome = read_first_head(&session);
    if (outcome != HTTP_SERVED)
        return outcome;
    buf_done(&connection->early);
    if (session.output.length == 0 || relay_to_server(&session) < 0)
        session_finish(&session.stream);
    if (session.refused)
        linger(&session);
    return HTTP_SERVED;
}
