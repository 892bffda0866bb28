/* An HTTP/1 connection whose requests are checked, each in turn. Answers go back untouched, so a
 * redirect is the client's to follow, on a connection that is judged for itself. */
#pragma once

#include "request.h"

enum http_outcome {
    HTTP_SERVED,
    HTTP_BROKEN,
    HTTP_OTHER_PROTOCOL, /* which may pass; connection->early holds what was read */
};

/* `flags` are from enum http_flag. */
enum http_outcome http_serve(struct connection *connection, struct tcp_stream *client,
                             unsigned flags);
