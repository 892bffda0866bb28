/* What commands print on stdout. Text is made printable, and JSON is valid UTF-8. */
#pragma once

#include "cowfold/spec/args.h"

/* The flags of a command whose only own option is --json. */
struct listing_flags {
    bool json;
};

extern const struct arg listing_args[];

enum column_format {
    COLUMN_TEXT,
    COLUMN_SIZE, /* a number of bytes */
    COLUMN_ID,   /* its first 12 characters, after any "sha256:" */
};

/* A list of columns ends with one that has no title. */
struct column {
    const char *title;
    const char *key;
    enum column_format format;
};

/* Prints an array of objects as an aligned table, or as JSON. */
void output_list(const cJSON *rows, const struct column *columns, bool json);
/* Prints text that is already printable as a table with `count` columns. */
void output_cells(const struct strv *cells, size_t count);
void output_json(const cJSON *value);
PRINTF(1) void output_line(const char *format, ...);

/* Says how many changes --skip-ignored left out, if any. */
void output_ignored(int64_t count);
