/* The head of one HTTP request: judged, and then written afresh, so that the server reads exactly
 * what was judged. */
#pragma once

#include "connection.h"
#include "parser.h"

enum http_status {
    HTTP_STATUS_OK = 200,
    HTTP_STATUS_BAD_REQUEST = 400,
    HTTP_STATUS_FORBIDDEN = 403,
    HTTP_STATUS_BAD_GATEWAY = 502,
};

enum http_flag {
    HTTP_SECURE = 1 << 0,  /* the gateway has ended TLS */
    HTTP_GUARDED = 1 << 1, /* paths are judged, and headers may be added */
    HTTP_PROXIED = 1 << 2, /* requests go to the host's proxy, with no tunnel */
};

struct request {
    const struct request_head *head;
    unsigned flags;
    bool first; /* on its connection */
    /* Results. */
    bool websocket;
    struct net_event refusal;
};

/* Adds the head to `out`; or logs why not, and returns the status to answer with. */
enum http_status request_rewrite(struct connection *connection, struct request *request,
                                 struct buf *out);
