/* TCP connections, and carrying bytes between two of them. Sockets are non-blocking, and failures
 * are -1 with errno set. */
#pragma once

#include "cowfold/base/task.h"
#include "cowfold/spec/address.h"

#define TCP_IDLE_MS ((int64_t)60 * 60 * 1000)
#define TCP_LOOPBACK_CONGESTION "reno" /* in every kernel, and open to every user */

/* These send small writes at once, as do the connections that a listener accepts. A listener is
 * tuned for a loopback. */
int tcp_socket(const struct address *address);
int tcp_listen(const struct address *address, uint16_t port);

/* Starts to connect. Once the socket is writable, tcp_connect_result says how that went. */
int tcp_connect_start(int socket, const struct address *address, uint16_t port);
int tcp_connect_result(int socket);

/* Makes the close of this socket a reset, so that its peer cannot take it for a clean end. */
void tcp_abort(int socket);

/* One end of a relay: a socket, or a protocol on top of one. An operation that cannot go on fails
 * with EAGAIN and sets `wanted` to the poll events that it waits for. */
struct tcp_stream {
    int socket;
    ssize_t (*read)(struct tcp_stream *stream, void *data, size_t length);
    ssize_t (*write)(struct tcp_stream *stream, const void *data, size_t length);
    int (*finish)(struct tcp_stream *stream); /* ends the writing half */
    short wanted;
    bool buffers; /* it may have more to read than poll shows */
    /* If set, a relay calls it once when it has passed on all that it will of this stream. */
    void (*delivered)(void *context);
    void *context;
};

struct tcp_stream tcp_stream(int socket);

/* For a caller that may block. */
ssize_t tcp_stream_read(struct tcp_stream *stream, void *data, size_t length, int64_t deadline);
int tcp_stream_write(struct tcp_stream *stream, const void *data, size_t length, int64_t deadline);

/* Carries bytes, and the end of each direction, until both have ended. If either stream breaks or
 * both are silent for TCP_IDLE_MS, it aborts both. */
void tcp_relay(struct task *task, struct tcp_stream *one, struct tcp_stream *other);
