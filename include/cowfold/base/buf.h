/* A growing run of bytes. The zero value is empty, and `data`, once set, is NUL-terminated. */
#pragma once

#include <stddef.h>

#include "cowfold/base/memory.h"

struct buf {
    char *data;
    size_t length;
    size_t capacity;
};

#define AUTO_BUF AUTO(buf_done)

void buf_done(struct buf *buf);
void buf_add(struct buf *buf, const void *data, size_t length);
void buf_add_string(struct buf *buf, const char *text);
void buf_add_char(struct buf *buf, char byte);
PRINTF(2) void buf_format(struct buf *buf, const char *format, ...);

/* Returns room for `length` more bytes; buf_commit then counts those that were written. */
char *buf_reserve(struct buf *buf, size_t length);
void buf_commit(struct buf *buf, size_t length);

void buf_drop_front(struct buf *buf, size_t length);
void buf_truncate(struct buf *buf, size_t length);

const char *buf_text(const struct buf *buf); /* never NULL */
char *buf_take(struct buf *buf);             /* never NULL; leaves the buffer empty */
