/* What a client is sent of a call: text that fits --max-result, and images beside it. */
#pragma once

#include "cowfold/tools/tool.h"

/* Of all the images in one result: 5 MiB in base64, which is the most that models take. */
#define RESULT_IMAGE_BYTES ((size_t)3840 << 10)

struct picture {
    const char *type; /* a MIME type */
    int64_t width;
    int64_t height;
};

/* Adds a PNG, JPEG, GIF or WebP file as an image block, and describes it in `picture` unless that
 * is NULL. Fails for anything else, and for what is too large for clients. */
int result_add_image(struct tool_call *call, const char *data, size_t length,
                     struct picture *picture, struct err *err);

/* Adds to the result's `warnings`. */
PRINTF(2) void result_warn(const struct tool_call *call, const char *format, ...);

/* The bytes of JSON that a result can spend on its bulk and stay whole. */
size_t result_room(const struct tool_call *call);

/* How many of these bytes fit in that room as a string. It parts no character. A handler cuts its
 * FIELD_PAGE to this before it works out where the next page starts. */
size_t result_page_length(const struct tool_call *call, const char *data, size_t length);

/* Puts the short members of `object` first, cuts the longest until it fits, and prints it. A text
 * loses its middle and a list its end. `fields` describes the object, or is NULL. */
char *result_print(const struct tool_call *call, const struct field *fields, cJSON *object);
