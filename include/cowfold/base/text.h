/* Text that comes from, or goes to, people: UTF-8, escaping, base64, sizes and durations. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "cowfold/base/buf.h"

#define KIB ((int64_t)1024)
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)

/* Either may be NULL, which equals only NULL. */
bool text_equal(const char *left, const char *right);

/* The rest of `text` after `prefix`, or NULL if it does not start so. */
const char *text_after(const char *text, const char *prefix);
bool text_ends_with(const char *text, const char *suffix);

/* The length of the valid UTF-8 character at `data`, or 0. */
size_t text_char_length(const char *data, size_t length);
bool text_is_utf8(const char *data, size_t length);

/* `length`, less the bytes of a last character that is cut short. */
size_t text_whole_length(const char *data, size_t length);

/* A copy that is safe on a terminal and in a log line: control characters, direction overrides
 * and bytes that are not UTF-8 become \xNN. */
char *text_printable(const char *text);

/* `text` as one word of a command that a person will paste into a shell. */
char *text_shell_word(const char *text);

/* Removes a UTF-8 byte order mark. Fails, naming the encoding, for UTF-16 or a NUL byte. */
int text_strip_bom(struct buf *text, struct err *err);

void text_base64_encode(struct buf *out, const void *data, size_t length);

/* Takes either alphabet, with or without padding and line breaks. */
bool text_base64_decode(struct buf *out, const char *data, size_t length);

/* `512m`, `2G`, `1.5GiB`; a bare number is bytes. */
bool text_parse_size(const char *text, int64_t *bytes);

/* `30s`, `5m`, `1500ms`, `1h30m`, `7d`; a bare number is seconds. */
bool text_parse_duration(const char *text, int64_t *milliseconds);
bool text_parse_integer(const char *text, int64_t *value);

char *text_size(int64_t bytes); /* such as "1.5 MiB" */

/* The number of edits between two words, ignoring case, for suggesting a near one. */
size_t text_distance(const char *left, const char *right);

#define TEXT_HASH_START 0xcbf29ce484222325U

/* Continues a quick hash, which starts at TEXT_HASH_START. The store keeps some, so it never
 * changes. Two texts may have the same one. */
uint64_t text_hash(uint64_t hash, const char *text);
