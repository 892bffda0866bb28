/* The paths in a git index of version 2, 3 or 4: see gitformat-index(5). */
#include <string.h>

#include "search.h"

#define HEADER_SIZE 12
#define STATUS_SIZE 40
#define FLAG_EXTENDED 0x4000
#define LENGTH_MASK 0xfff

static size_t number_at(const char *at, int bytes)
{
    size_t value = 0;
    for (int i = 0; i < bytes; i++)
        value = value << 8 | (unsigned char)at[i];
    return value;
}

/* Version 4 starts a path with how much of the one before it to drop. */
static const char *drop_shared(const char *at, struct buf *path)
{
    size_t dropped = *at & 0x7f;
    while (*at++ & 0x80 && dropped <= path->length)
        dropped = (dropped + 1) << 7 | (*at & 0x7f);
    buf_truncate(path, dropped < path->length ? path->length - dropped : 0);
    return at;
}

static bool read_entries(const struct buf *index, size_t hash_size, struct strv *paths)
{
    AUTO_BUF struct buf path = {0};
    bool compact = number_at(index->data + 4, 4) == 4;
    const char *end = index->data + index->length;
    const char *entry = index->data + HEADER_SIZE;
    for (size_t left = number_at(index->data + 8, 4); left > 0; left--) {
        if (end - entry < (ptrdiff_t)(STATUS_SIZE + 2 * hash_size))
            return false;
        size_t flags = number_at(entry + STATUS_SIZE + hash_size, 2);
        const char *name = entry + STATUS_SIZE + hash_size + (flags & FLAG_EXTENDED ? 4 : 2);
        if (compact)
            name = drop_shared(name, &path);
        else
            buf_truncate(&path, 0);
        buf_add_string(&path, name);
        if ((flags & LENGTH_MASK) != (path.length < LENGTH_MASK ? path.length : LENGTH_MASK))
            return false;
        strv_add(paths, buf_text(&path));
        ptrdiff_t size = name + strlen(name) + 1 - entry;
        entry += compact ? size : (size + 7) / 8 * 8;
    }
    return true;
}

void git_index_paths(const struct buf *index, struct strv *paths)
{
    if (index->length < HEADER_SIZE || memcmp(index->data, "DIRC", 4) != 0)
        return;
    /* The index does not say whether it has SHA-1 or SHA-256, but only one makes sense of it. */
    if (read_entries(index, 20, paths))
        return;
    strv_done(paths);
    if (!read_entries(index, 32, paths))
        strv_done(paths);
}
