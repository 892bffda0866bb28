/* The head of one HTTP request: judged, and then written afresh, so that the server reads exactly
 * what was judged. */
#pragma once

#include <http_parser.h>

#include "connection.h"

enum http_flag {
    HTTP_SECURE = 1 << 0,  /* the gateway has ended TLS */
    HTTP_GUARDED = 1 << 1, /* paths are judged, and headers may be added */
    HTTP_PROXIED = 1 << 2, /* requests go to the host's proxy, with no tunnel */
};

struct request {
    const http_parser *parser; /* which has just completed the head */
    unsigned flags;
    bool first; /* on its connection */
    struct buf url;
    struct strv names;
    struct strv values;
    /* Results. */
    bool websocket;
    struct net_event refusal;
};

/* Adds the head to `out`; or logs why not, and returns the status to answer with. */
enum http_status request_rewrite(struct connection *connection, struct request *request,
                                 struct buf *out);
