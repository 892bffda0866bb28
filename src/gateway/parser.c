#include "parser.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "cowfold/spec/net_header.h"

#define HEAD_MAX ((size_t)80 << 10)
#define HEADERS_MAX 256
#define RTSP " RTSP/"

#ifdef HAVE_LLHTTP
#include <llhttp.h>

typedef llhttp_t library_state;
typedef llhttp_settings_t library_settings;
#define library_method_name llhttp_method_name
#define library_error_name(state) llhttp_errno_name(llhttp_get_errno(state))

static void library_init(library_state *state, const library_settings *settings)
{
    llhttp_init(state, HTTP_REQUEST, settings);
}

static bool library_execute(library_state *state, const library_settings *settings,
                            const char *data, const char *end)
{
    (void)settings;
    while (llhttp_execute(state, data, (size_t)(end - data)) == HPE_PAUSED_UPGRADE) {
        data = llhttp_get_error_pos(state);
        llhttp_resume_after_upgrade(state);
    }
    return llhttp_get_errno(state) == HPE_OK;
}
#else
#include <http_parser.h>

typedef http_parser library_state;
typedef http_parser_settings library_settings;
#define library_method_name http_method_str
#define library_error_name(state) http_errno_name(HTTP_PARSER_ERRNO(state))
#define F_CONTENT_LENGTH F_CONTENTLENGTH

static void library_init(library_state *state, const library_settings *settings)
{
    (void)settings;
    http_parser_init(state, HTTP_REQUEST);
}

static bool library_execute(library_state *state, const library_settings *settings,
                            const char *data, const char *end)
{
    while (data < end && state->http_errno == HPE_OK)
        data += http_parser_execute(state, settings, data, (size_t)(end - data));
    return state->http_errno == HPE_OK;
}
#endif

struct parser {
    library_state state;
    const struct parser_events *events;
    void *context;
    const char *input_end;
    struct request_head head;
    size_t head_size;
    struct buf name; /* of the header that is being read */
    struct buf value;
    bool in_value;
};

static int collect(struct parser *parser, struct buf *part, const char *data, size_t length)
{
    buf_add(part, data, length);
    parser->head_size += length;
    return parser->head_size <= HEAD_MAX ? 0 : -1;
}

static int end_header(struct parser *parser)
{
    if (!parser->in_value)
        return 0;
    parser->in_value = false;
    /* The libraries keep the blanks after a value, which are no part of it. */
    struct buf *value = &parser->value;
    while (value->length && isblank((unsigned char)value->data[value->length - 1]))
        buf_truncate(value, value->length - 1);
    bool clean = net_header_is_value(value->data, value->length);
    strv_add_owned(&parser->head.names, buf_take(&parser->name));
    strv_add_owned(&parser->head.values, buf_take(value));
    return clean && parser->head.names.count <= HEADERS_MAX ? 0 : -1;
}

static void forget_head(struct parser *parser)
{
    buf_done(&parser->head.url);
    strv_done(&parser->head.names);
    strv_done(&parser->head.values);
    parser->head_size = 0;
}

/* llhttp also takes RTSP and more methods. Those are other protocols here, with either library. */
static int on_url(library_state *state, const char *data, size_t length)
{
    struct parser *parser = state->data;
    size_t rest = (size_t)(parser->input_end - (data + length));
    if (state->method > HTTP_SOURCE ||
        (rest >= strlen(RTSP) && memcmp(data + length, RTSP, strlen(RTSP)) == 0))
        return -1;
    return collect(parser, &parser->head.url, data, length);
}

static int on_name(library_state *state, const char *data, size_t length)
{
    struct parser *parser = state->data;
    return end_header(parser) < 0 ? -1 : collect(parser, &parser->name, data, length);
}

static int on_value(library_state *state, const char *data, size_t length)
{
    struct parser *parser = state->data;
    parser->in_value = true;
    return collect(parser, &parser->value, data, length);
}

static int on_head(library_state *state)
{
    struct parser *parser = state->data;
    struct request_head *head = &parser->head;
    head->method = library_method_name(state->method);
    head->major = state->http_major;
    head->minor = state->http_minor;
    head->upgrade = state->upgrade;
    head->chunked = state->flags & F_CHUNKED;
    head->has_length = state->flags & F_CONTENT_LENGTH;
    head->length = head->has_length ? state->content_length : 0;
    return end_header(parser) == 0 && parser->events->head(parser->context, head) ? 0 : -1;
}

static int on_body(library_state *state, const char *data, size_t length)
{
    struct parser *parser = state->data;
    if (length)
        parser->events->body(parser->context, &parser->head, data, length);
    return 0;
}

static int on_end(library_state *state)
{
    struct parser *parser = state->data;
    parser->events->end(parser->context, &parser->head);
    int result = end_header(parser);
    forget_head(parser);
    return result;
}

static const library_settings settings = {
    .on_url = on_url,
    .on_header_field = on_name,
    .on_header_value = on_value,
    .on_headers_complete = on_head,
    .on_body = on_body,
    .on_message_complete = on_end,
};

struct parser *parser_new(const struct parser_events *events, void *context)
{
    struct parser *parser = memory_new(sizeof *parser);
    library_init(&parser->state, &settings);
    parser->state.data = parser;
    parser->events = events;
    parser->context = context;
    return parser;
}

void parser_free(struct parser *parser)
{
    forget_head(parser);
    buf_done(&parser->name);
    buf_done(&parser->value);
    free(parser);
}

bool parser_feed(struct parser *parser, const char *data, size_t length)
{
    parser->input_end = data + length;
    return library_execute(&parser->state, &settings, data, parser->input_end);
}

const char *parser_fault(const struct parser *parser)
{
    return library_error_name(&parser->state);
}
