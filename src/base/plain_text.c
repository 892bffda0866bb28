/* A screen with no edges, which keeps every line. It follows the moves that line editors and
 * progress bars make. A jump to a fixed place starts a new line, and clearing the screen erases
 * nothing, since a log must not lose what was printed before. */
#include "cowfold/base/plain_text.h"

#include <stdlib.h>
#include <string.h>

#include "cowfold/base/text.h"

#define ESCAPE '\033'
#define SEQUENCE_MOST 4096 /* one that never ends must not hide all that follows */
#define MOVE_MOST 256      /* so that a few bytes cannot ask for much padding */
#define EDIT_MOST 4096     /* nor for much copying */

struct cell {
    unsigned char length;
    char bytes[4];
};

struct line {
    struct cell *cells;
    size_t count;
    size_t capacity;
};

struct screen {
    struct line *lines;
    size_t count;
    size_t capacity;
    size_t row;
    size_t column;
    size_t size; /* of its text, in bytes */
};

static const struct cell blank = {1, " "};

static size_t least(size_t one, size_t other)
{
    return one < other ? one : other;
}

static void go_to_row(struct screen *screen, size_t row)
{
    screen->row = row;
    if (row < screen->count)
        return;
    if (screen->count == screen->capacity) {
        screen->capacity = 2 * screen->capacity + 16;
        screen->lines = memory_resize(screen->lines, screen->capacity, sizeof *screen->lines);
    }
    screen->size += screen->count > 0;
    screen->row = screen->count;
    screen->lines[screen->count++] = (struct line){0};
}

static void insert(struct screen *screen, size_t column, size_t count)
{
    struct line *line = &screen->lines[screen->row];
    if (line->count + count > line->capacity) {
        line->capacity = 2 * (line->count + count);
        line->cells = memory_resize(line->cells, line->capacity, sizeof *line->cells);
    }
    memmove(line->cells + column + count, line->cells + column,
            (line->count - column) * sizeof *line->cells);
    for (size_t i = 0; i < count; i++)
        line->cells[column + i] = blank;
    line->count += count;
    screen->size += count;
}

static void erase(struct screen *screen, struct line *line, size_t column, size_t count)
{
    if (column >= line->count)
        return;
    count = least(count, line->count - column);
    for (size_t i = 0; i < count; i++)
        screen->size -= line->cells[column + i].length;
    line->count -= count;
    memmove(line->cells + column, line->cells + column + count,
            (line->count - column) * sizeof *line->cells);
}

static void put(struct screen *screen, const char *bytes, size_t length)
{
    struct line *line = &screen->lines[screen->row];
    if (screen->column >= line->count) {
        screen->column = least(screen->column, line->count + MOVE_MOST);
        insert(screen, line->count, screen->column + 1 - line->count);
    }
    struct cell *cell = &line->cells[screen->column++];
    screen->size += length - cell->length;
    cell->length = (unsigned char)length;
    memcpy(cell->bytes, bytes, length);
}

static void erase_below(struct screen *screen)
{
    for (; screen->count > screen->row + 1; screen->size--) {
        struct line *line = &screen->lines[--screen->count];
        erase(screen, line, 0, SIZE_MAX);
        free(line->cells);
    }
}

/* ESC [ NUMBER ... FINAL */
static void obey(struct screen *screen, size_t number, char final)
{
    struct line *line = &screen->lines[screen->row];
    size_t steps = number ? least(number, MOVE_MOST) : 1;
    bool editable = screen->column < line->count && line->count <= EDIT_MOST;
    if (final == 'A' || final == 'F')
        screen->row -= least(steps, screen->row);
    else if (final == 'B' || final == 'E')
        go_to_row(screen, screen->row + steps);
    else if (final == 'C')
        screen->column += steps;
    else if (final == 'D')
        screen->column -= least(steps, screen->column);
    else if (final == 'G')
        screen->column = steps - 1;
    else if (strchr("Hfd", final))
        go_to_row(screen, screen->count - (screen->lines[screen->count - 1].count == 0));
    else if (final == 'K' && (number != 1 || screen->column >= line->count))
        erase(screen, line, number ? 0 : screen->column, SIZE_MAX);
    else if (final == 'P' && editable)
        erase(screen, line, screen->column, steps);
    else if (final == '@' && editable)
        insert(screen, screen->column, steps);
    if (final == 'J' && number == 0) {
        erase(screen, line, screen->column, SIZE_MAX);
        erase_below(screen);
    }
    if (strchr("EFHfd", final))
        screen->column = 0;
}

/* Each of these returns the length of what it read, or 0 if that is cut short. */
static size_t read_control(struct screen *screen, const char *data, size_t length)
{
    size_t number = 0;
    size_t at = 2;
    for (; at < length && data[at] >= '0' && data[at] <= '9'; at++)
        number = least(number * 10 + (size_t)(data[at] - '0'), MOVE_MOST);
    while (at < length && data[at] >= ' ' && data[at] <= '?')
        at++;
    if (at == length)
        return 0;
    if (data[at] < '@' || data[at] > '~')
        return at;
    /* A private one begins with one of "<=>?". */
    if (data[2] < '<' || data[2] > '?')
        obey(screen, number, data[at]);
    return at + 1;
}

/* A title, a link or the like. ESC \ ends it, and is then read as a sequence of its own. */
static size_t read_string(const char *data, size_t length)
{
    for (size_t at = 2; at < length; at++)
        if (data[at] == '\a' || data[at] == '\n' || (data[at] == ESCAPE && at + 1 < length))
            return at;
    return 0;
}

static size_t read_sequence(struct screen *screen, const char *data, size_t length)
{
    size_t at = 1;
    if (length > 1 && data[1] == '[')
        return read_control(screen, data, length);
    if (length > 1 && data[1] && strchr("]PX^_", data[1]))
        return read_string(data, length);
    while (at < length && data[at] >= ' ' && data[at] <= '/')
        at++;
    return at == length ? 0 : at + (data[at] >= '0' && data[at] <= '~');
}

static size_t read_one(struct screen *screen, const char *data, size_t length, bool whole,
                       size_t most)
{
    if (*data == ESCAPE) {
        size_t span = least(length, SEQUENCE_MOST);
        size_t used = read_sequence(screen, data, span);
        return used ? used : span == SEQUENCE_MOST ? 2 : whole ? length : 0;
    }
    size_t size = text_char_length(data, length);
    if (size == 0 && !whole && text_whole_length(data, length) == 0)
        return 0;
    size += size == 0;
    if (screen->size + size > most && screen->size > 0)
        return 0;
    if (*data == '\n' || *data == '\r')
        screen->column = 0;
    if (*data == '\n')
        go_to_row(screen, screen->row + 1);
    else if (*data == '\b')
        screen->column -= screen->column > 0;
    else if (!*data || !strchr("\r\a\016\017", *data))
        put(screen, data, size);
    return size;
}

size_t plain_text_render(const char *data, size_t length, bool whole, size_t most, struct buf *text)
{
    struct screen screen = {0};
    size_t done = 0;
    go_to_row(&screen, 0);
    for (size_t used = 1; done < length && used > 0 && screen.size <= most; done += used)
        used = read_one(&screen, data + done, length - done, whole, most);
    for (size_t row = 0; row < screen.count; row++) {
        const struct line *line = &screen.lines[row];
        if (row > 0)
            buf_add_char(text, '\n');
        for (size_t i = 0; i < line->count; i++)
            buf_add(text, line->cells[i].bytes, line->cells[i].length);
        free(line->cells);
    }
    free(screen.lines);
    return done;
}
