/* TLS: reading the name in a handshake that passes through, and ending TLS for the hosts whose
 * requests the gateway must see. */
#pragma once

#include "cowfold/linux/tcp.h"
#include "cowfold/spec/net_policy.h"

struct tls_stream {
    struct tcp_stream stream;
    struct ssl_st *ssl;
};

#define AUTO_TLS AUTO(tls_stream_done)

void tls_stream_done(struct tls_stream *tls);

/* Before confinement. */
int tls_start_library(struct err *err);

/* Makes this sandbox's certificate authority, whose key never leaves this process. `roots` holds
 * the certificates, in PEM, that real servers are verified by. */
struct authority *tls_authority_new(const char *roots, struct err *err);
char *tls_authority_certificate(const struct authority *authority);

/* Reads a ClientHello into `hello`. One that names a server other than `target`, or that is not
 * complete in time, is ERR_POLICY. */
int tls_check_hello(int client, const struct net_target *target, struct buf *hello,
                    int64_t deadline, struct err *err);

/* Shakes hands with the sandbox as `target`. ERR_POLICY is as above, or a client that does not
 * trust the authority or offers only HTTP/2. */
int tls_accept(struct authority *authority, int client, const struct net_target *target,
               struct tls_stream *tls, int64_t deadline, struct err *err);

/* Shakes hands with the real server, and verifies it. */
int tls_connect(struct authority *authority, int server, const struct net_target *target,
                struct tls_stream *tls, int64_t deadline, struct err *err);
