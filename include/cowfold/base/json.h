/* JSON, on cJSON, with its traps closed. Include this header, never cJSON's own. */
#pragma once

#include <cjson/cJSON.h>
#include <stdbool.h>
#include <stdint.h>

#include "cowfold/base/buf.h"
#include "cowfold/base/strv.h"

#define AUTO_JSON AUTO(json_release)
#define JSON_DEPTH_MAX 64
#define JSON_VALUES_MAX 500000

/* How \u0000 appears in a parsed string. These bytes are never valid UTF-8. */
#define JSON_NUL "\xc0\x80"

void json_release(cJSON **value);

/* Parses text from outside: valid UTF-8, no duplicate key, nothing after the value, and within
 * the limits above. A lone surrogate becomes U+FFFD, and a number keeps its source text in
 * `valuestring`. An error names the line. */
cJSON *json_parse(const char *text, size_t length, struct err *err);
cJSON *json_parse_within(const char *text, size_t length, size_t values_max, struct err *err);

/* Parses what json_print wrote, whose strings may hold any bytes, as file names do. */
cJSON *json_parse_own(const char *text, size_t length, struct err *err);

/* Reads a file that a person may have saved, so with or without a byte order mark. */
cJSON *json_read_file(int dir, const char *path, size_t limit, struct err *err);

/* One line, with strings byte for byte. */
char *json_print(const cJSON *value);

/* For other programs: valid UTF-8, with U+FFFD for any other bytes. */
char *json_print_utf8(const cJSON *value, bool indent);

/* Members, by exact name. Each takes a NULL object, and treats another type as absent. */
cJSON *json_get(const cJSON *object, const char *key);
const char *json_string(const cJSON *object, const char *key);
int64_t json_integer(const cJSON *object, const char *key, int64_t absent);
bool json_bool(const cJSON *object, const char *key);
void json_strings(const cJSON *object, const char *key, struct strv *out);

cJSON *json_object(void);
cJSON *json_array(void);
cJSON *json_copy(const cJSON *value);

/* Each adds to an object or, with a NULL key, to an array. json_add takes over `value` and
 * returns it. A NULL value or string adds nothing. */
cJSON *json_add(cJSON *parent, const char *key, cJSON *value);
void json_add_string(cJSON *parent, const char *key, const char *text);
void json_add_owned(cJSON *parent, const char *key, char *text); /* and frees `text` */
void json_add_integer(cJSON *parent, const char *key, int64_t value);
void json_add_number(cJSON *parent, const char *key, double value);
void json_add_bool(cJSON *parent, const char *key, bool value);
void json_add_strings(cJSON *parent, const char *key, const struct strv *list);

/* Adds any bytes as a string for printing only: NUL is kept, and what is not UTF-8 is U+FFFD. */
void json_add_bytes(cJSON *parent, const char *key, const char *data, size_t length);

/* How many of them, in whole characters, it would print in `room` bytes between the quotes. */
size_t json_bytes_within(const char *data, size_t length, size_t room);

/* Moves the member `key` of `from`, if it has one, to `to`. */
void json_move(cJSON *to, cJSON *from, const char *key);

/* An error as it travels between our processes. json_to_err returns -1. */
cJSON *json_from_err(const struct err *err);
int json_to_err(const cJSON *object, struct err *err);
