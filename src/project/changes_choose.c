/* Finding the changes that a path or a glob names. Those that start with the same text stand
 * together in the list, so only they are looked at. */
#include "changes.h"

#include <string.h>

#include "cowfold/base/array.h"
#include "cowfold/base/glob.h"
#include "cowfold/base/path.h"

#define WILDCARDS "*?[\\"

static int compare_path(const void *path, const void *change)
{
    return path_compare(path, (*(struct change *const *)change)->path);
}

static size_t first_from(const struct changes *changes, const char *path)
{
    return array_count_before(path, changes->items, changes->count, sizeof(struct change *),
                              compare_path);
}

struct change *changes_find(const struct changes *changes, const char *path)
{
    size_t at = first_from(changes, path);
    return at < changes->count && strcmp(changes->items[at]->path, path) == 0 ? changes->items[at]
                                                                              : NULL;
}

struct choice changes_choose(const struct changes *changes, const char *text, bool is_glob)
{
    struct choice choice = {changes, text,
                            .stem = is_glob ? strcspn(text, WILDCARDS) : strlen(text)};
    if (text[choice.stem]) {
        const char *tail = text + strlen(text);
        while (!strchr(WILDCARDS "]/", tail[-1]))
            tail--;
        choice.tail = tail;
        /* A `**` after a directory matches that directory too. */
        choice.stem -= choice.stem > 0 && text[choice.stem - 1] == '/';
    }
    AUTO_FREE char *stem = string_copy_n(text, choice.stem);
    choice.next = first_from(changes, stem);
    return choice;
}

struct change *changes_next_chosen(struct choice *choice)
{
    while (choice->next < choice->changes->count) {
        struct change *change = choice->changes->items[choice->next++];
        if (!choice->tail)
            return path_within(change->path, choice->text) ? change : NULL;
        if (strncmp(change->path, choice->text, choice->stem) != 0)
            break;
        if (strstr(change->path, choice->tail) && glob_covers(choice->text, change->path))
            return change;
    }
    return NULL;
}
