#include "output.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "cowfold/base/log.h"
#include "cowfold/base/text.h"

const struct arg listing_args[] = {
    {ARG("json", ARG_BOOL, struct listing_flags, json), .help = "Print JSON."},
    {0},
};

void output_json(const cJSON *value)
{
    AUTO_FREE char *text = json_print_utf8(value, true);
    puts(text);
}

void output_line(const char *format, ...)
{
    AUTO_FREE char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    AUTO_FREE char *printable = text_printable(memory_check(length < 0 ? NULL : text));
    puts(printable);
}

static char *cell_text(const cJSON *row, const struct column *column)
{
    const cJSON *value = json_get(row, column->key);
    if (!value || cJSON_IsNull(value))
        return string_copy("-");
    if (column->format == COLUMN_SIZE)
        return text_size(json_integer(row, column->key, 0));
    AUTO_FREE char *text =
        cJSON_IsString(value) ? string_copy(value->valuestring) : json_print(value);
    if (column->format == COLUMN_ID) {
        const char *digits = text_after(text, "sha256:");
        AUTO_FREE char *start = string_copy_n(digits ? digits : text, 12);
        return text_printable(start);
    }
    return text_printable(text);
}

static size_t characters(const char *text)
{
    size_t count = 0;
    for (; *text; text++)
        count += (*text & 0xc0) != 0x80;
    return count;
}

void output_cells(const struct strv *cells, size_t count)
{
    if (count == 0)
        return;
    AUTO_FREE size_t *widths = memory_new(count * sizeof *widths);
    for (size_t i = 0; i < cells->count; i++)
        if (characters(cells->items[i]) > widths[i % count])
            widths[i % count] = characters(cells->items[i]);
    for (size_t i = 0; i < cells->count; i++) {
        bool last = (i + 1) % count == 0;
        int padding = last ? 0 : (int)(widths[i % count] - characters(cells->items[i])) + 3;
        printf("%s%*s%s", cells->items[i], padding, "", last ? "\n" : "");
    }
}

void output_list(const cJSON *rows, const struct column *columns, bool json)
{
    if (json) {
        output_json(rows);
        return;
    }
    AUTO_STRV struct strv cells = {0};
    size_t count = 0;
    const cJSON *row;
    for (; columns[count].title; count++)
        strv_add(&cells, columns[count].title);
    cJSON_ArrayForEach (row, rows)
        for (size_t i = 0; i < count; i++)
            strv_add_owned(&cells, cell_text(row, &columns[i]));
    output_cells(&cells, count);
}

void output_ignored(int64_t count)
{
    if (count > 0)
        log_line(LOG_NOTICE, "left out %lld change%s that git ignores", (long long)count,
                 count == 1 ? "" : "s");
}
