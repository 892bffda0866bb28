/* Equal lines get equal numbers, and those that only one text has are changed in any case. Myers's
 * greedy search aligns the rest ("An O(ND) Difference Algorithm and Its Variations"). */
#include "line_diff.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "cowfold/base/clock.h"

#define CONTEXT 3
#define EDITS_LEAST 16 /* in one search */
#define EDITS_MOST 4096
#define WORK_MOST (1 << 29) /* lines times the edits of a search */

struct side {
    const char *text;
    int count;
    int *starts;  /* of each line, and then the end */
    int *numbers; /* of each line */
    bool *changed;
    int *shared; /* the lines that the other text has too */
    int shared_count;
};

static void side_done(struct side *side)
{
    free(side->starts);
    free(side->numbers);
    free(side->changed);
    free(side->shared);
}

static int *new_integers(int count)
{
    return memory_resize(NULL, (size_t)count + 1, sizeof(int));
}

static const char *next_line(const char *line, const char *end)
{
    const char *newline = memchr(line, '\n', (size_t)(end - line));
    return newline ? newline + 1 : end;
}

static struct side split(const struct buf *text)
{
    struct side side = {.text = buf_text(text)};
    const char *end = side.text + text->length;
    for (const char *line = side.text; line < end; line = next_line(line, end))
        side.count++;
    side.starts = new_integers(side.count);
    side.numbers = new_integers(side.count);
    side.shared = new_integers(side.count);
    side.changed = memory_new((size_t)side.count + 1);
    side.starts[0] = 0;
    for (int i = 0; i < side.count; i++)
        side.starts[i + 1] = (int)(next_line(side.text + side.starts[i], end) - side.text);
    return side;
}

static size_t length_of(const struct side *side, int line)
{
    return (size_t)(side->starts[line + 1] - side->starts[line]);
}

/* The key keeps a text from being written so that its lines collide. */
static size_t hash_line(const char *line, size_t length, uint64_t key)
{
    uint64_t hash = key + length;
    for (size_t at = 0; at < length; at += sizeof hash) {
        uint64_t word = 0;
        memcpy(&word, line + at, MIN(length - at, sizeof word));
        __uint128_t product = (__uint128_t)(hash ^ word) * key;
        hash = (uint64_t)product ^ (uint64_t)(product >> 64);
    }
    return hash;
}

/* A line's number is one more than that of the first equal line in `old`, or 0 if there is none. */
static void number_lines(struct side *old, struct side *new)
{
    uint64_t key = ((uint64_t)clock_file_now() ^ (uintptr_t)old) * 0x9e3779b97f4a7c15U | 1;
    size_t mask = 1;
    while (mask < 2 * (size_t)old->count)
        mask = 2 * mask + 1;
    AUTO_FREE int *slots = memory_new((mask + 1) * sizeof *slots);
    for (struct side *side = old; side; side = side == old ? new : NULL)
        for (int i = 0; i < side->count; i++) {
            const char *line = side->text + side->starts[i];
            size_t length = length_of(side, i), at = hash_line(line, length, key) & mask;
            while (slots[at] && (length_of(old, slots[at] - 1) != length ||
                                 memcmp(old->text + old->starts[slots[at] - 1], line, length) != 0))
                at = (at + 1) & mask;
            if (!slots[at] && side == old)
                slots[at] = i + 1;
            side->numbers[i] = slots[at];
        }
}

static void find_shared(struct side *side, const struct side *other, int numbers)
{
    AUTO_FREE bool *has = memory_new((size_t)numbers + 1);
    for (int i = 0; i < other->count; i++)
        has[other->numbers[i]] = true;
    for (int i = 0; i < side->count; i++) {
        side->changed[i] = true;
        if (has[side->numbers[i]])
            side->shared[side->shared_count++] = i;
    }
}

/* A place in the old text and one in the new. The search counts only shared lines. */
struct point {
    int x, y;
};

struct search {
    struct side *old, *new;
    struct point start;
    int edits_most;
    int *reach; /* a triangle: for so many edits, of which so many add, the furthest x */
};

static int *reach_of(const struct search *search, int edits, int added)
{
    return &search->reach[edits * (edits + 1) / 2 + added];
}

static struct point point_of(const struct search *search, int edits, int added, int x)
{
    return (struct point){x, search->start.y + x - search->start.x + 2 * added - edits};
}

/* Whether the last edit on the best way there adds a line. */
static bool ends_by_adding(const struct search *search, int edits, int added)
{
    return added == edits || (added > 0 && *reach_of(search, edits - 1, added - 1) >
                                               *reach_of(search, edits - 1, added));
}

/* Just after that edit. It may lie past the end of a text, where nothing matches. */
static struct point after_edit(const struct search *search, int edits, int added)
{
    int x = edits == 0                             ? search->start.x
            : ends_by_adding(search, edits, added) ? *reach_of(search, edits - 1, added - 1)
                                                   : *reach_of(search, edits - 1, added) + 1;
    return point_of(search, edits, added, x);
}

static void keep_matches(const struct search *search, int edits, int added)
{
    for (; edits >= 0; edits--) {
        for (struct point at = after_edit(search, edits, added);
             at.x < *reach_of(search, edits, added); at.x++, at.y++) {
            search->old->changed[search->old->shared[at.x]] = false;
            search->new->changed[search->new->shared[at.y]] = false;
        }
        added -= ends_by_adding(search, edits, added);
    }
}

/* Aligns the texts up to their ends, or else as far as the edits of one search lead. */
static struct point advance(const struct search *search)
{
    const struct side *old = search->old, *new = search->new;
    for (int edits = 0;; edits++) {
        int best = 0, furthest = -1;
        for (int added = 0; added <= edits; added++) {
            struct point at = after_edit(search, edits, added);
            while (at.x < old->shared_count && at.y < new->shared_count &&
                   old->numbers[old->shared[at.x]] == new->numbers[new->shared[at.y]])
                at.x++, at.y++;
            *reach_of(search, edits, added) = at.x;
            int covered = MIN(at.x, old->shared_count) + MIN(at.y, new->shared_count);
            if (covered > furthest)
                best = added, furthest = covered;
        }
        if (furthest == old->shared_count + new->shared_count || edits == search->edits_most) {
            keep_matches(search, edits, best);
            return point_of(search, edits, best, *reach_of(search, edits, best));
        }
    }
}

static void align(struct side *old, struct side *new)
{
    int lines = old->shared_count + new->shared_count;
    int edits = MIN(lines, MAX(EDITS_LEAST, MIN(EDITS_MOST, WORK_MOST / (lines + 1))));
    AUTO_FREE int *reach = new_integers((edits + 1) * (edits + 2) / 2);
    struct search search = {old, new, .edits_most = edits, .reach = reach};
    while (search.start.x < old->shared_count && search.start.y < new->shared_count)
        search.start = advance(&search);
}

/* Changed lines in a row, after so many that are `kept`. */
struct run {
    int first, end, kept;
};

/* Each joins the run that it meets. */
static bool slide_up(const struct side *side, struct run *run)
{
    if (run->first == 0 || side->numbers[run->first - 1] != side->numbers[run->end - 1])
        return false;
    side->changed[--run->first] = true;
    side->changed[--run->end] = false;
    run->kept--;
    while (run->first > 0 && side->changed[run->first - 1])
        run->first--;
    return true;
}

static bool slide_down(const struct side *side, struct run *run)
{
    if (run->end == side->count || side->numbers[run->first] != side->numbers[run->end])
        return false;
    side->changed[run->first++] = false;
    side->changed[run->end++] = true;
    run->kept++;
    while (side->changed[run->end])
        run->end++;
    return true;
}

/* Among equal lines, a run could stand in several places. It reads best joined to its neighbours,
 * then beside a change of the other text, and otherwise last. */
static void tidy(const struct side *side, const struct side *other)
{
    AUTO_FREE bool *other_changes = memory_new((size_t)other->count + 1);
    for (int i = 0, kept = 0; i < other->count; kept += !other->changed[i++])
        other_changes[kept] |= other->changed[i];
    int64_t slides = 8 * (int64_t)side->count;
    for (struct run run = {0}; run.end < side->count; run.end++, run.kept++) {
        for (run.first = run.end; side->changed[run.end];)
            run.end++;
        if (run.first == run.end)
            continue;
        while (slides-- > 0 && slide_up(side, &run))
            continue;
        int beside = -1, length = run.end - run.first;
        do {
            beside = other_changes[run.kept]         ? run.end
                     : length == run.end - run.first ? beside
                                                     : -1;
            length = run.end - run.first;
        } while (slide_down(side, &run));
        while (beside >= 0 && run.end > beside && slides-- > 0 && slide_up(side, &run))
            continue;
    }
}

static void add_line(struct buf *out, char sign, const struct side *side, int line)
{
    buf_add_char(out, sign);
    buf_add(out, side->text + side->starts[line], length_of(side, line));
    if (out->data[out->length - 1] != '\n')
        buf_add_string(out, "\n\\ No newline at end of file\n");
}

static void add_range(struct buf *out, char sign, int first, int end)
{
    buf_format(out, " %c%d", sign, first + (end > first));
    if (end - first != 1)
        buf_format(out, ",%d", end - first);
}

static void add_hunk(struct buf *out, const struct side *old, const struct side *new,
                     struct point at, struct point end)
{
    buf_add_string(out, "@@");
    add_range(out, '-', at.x, end.x);
    add_range(out, '+', at.y, end.y);
    buf_add_string(out, " @@\n");
    while (at.x < end.x || at.y < end.y)
        if (old->changed[at.x]) {
            add_line(out, '-', old, at.x++);
        } else if (new->changed[at.y]) {
            add_line(out, '+', new, at.y++);
        } else {
            add_line(out, ' ', old, at.x++);
            at.y++;
        }
}

static struct point moved(struct point point, int lines)
{
    return (struct point){point.x + lines, point.y + lines};
}

/* How many lines from there on are unchanged. */
static int count_kept(const struct side *old, const struct side *new, struct point at)
{
    int kept = 0;
    while (at.x + kept < old->count && !old->changed[at.x + kept] && !new->changed[at.y + kept])
        kept++;
    return kept;
}

static void add_hunks(struct buf *out, const struct side *old, const struct side *new)
{
    int kept = count_kept(old, new, (struct point){0});
    struct point at = {kept, kept}, first = moved(at, -MIN(kept, CONTEXT));
    while (at.x < old->count || at.y < new->count) {
        while (old->changed[at.x])
            at.x++;
        while (new->changed[at.y])
            at.y++;
        kept = count_kept(old, new, at);
        at = moved(at, kept);
        if (kept > 2 * CONTEXT || (at.x == old->count && at.y == new->count)) {
            add_hunk(out, old, new, first, moved(at, MIN(kept, CONTEXT) - kept));
            first = moved(at, -CONTEXT);
        }
    }
}

void line_diff(const struct buf *before, const struct buf *after, struct buf *out)
{
    AUTO(side_done) struct side old = split(before), new = split(after);
    number_lines(&old, &new);
    find_shared(&old, &new, old.count);
    find_shared(&new, &old, old.count);
    align(&old, &new);
    tidy(&old, &new);
    tidy(&new, &old);
    add_hunks(out, &old, &new);
}
