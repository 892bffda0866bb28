/* Splits a stream into HTTP/1 requests, with llhttp or, on a system without it, http-parser. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "cowfold/base/buf.h"
#include "cowfold/base/strv.h"

struct request_head {
    const char *method;
    struct buf url;
    unsigned major;
    unsigned minor;
    struct strv names;
    struct strv values;
    bool upgrade;
    bool chunked;
    bool has_length;
    uint64_t length;
};

/* Of a chunked body, only the data comes: no sizes, extensions or trailers. */
struct parser_events {
    bool (*head)(void *context, const struct request_head *head); /* false stops the parser */
    void (*body)(void *context, const struct request_head *head, const char *data, size_t length);
    void (*end)(void *context, const struct request_head *head);
};

struct parser *parser_new(const struct parser_events *events, void *context);
void parser_free(struct parser *parser);

/* Once this is false the parser has stopped for good, and parser_fault names the reason. What
 * follows a request to upgrade is read as another request. */
bool parser_feed(struct parser *parser, const char *data, size_t length);
const char *parser_fault(const struct parser *parser);
