#include "cowfold/git/git_index.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "cowfold/base/path.h"

#define HEADER_SIZE 12
#define CHECKSUM_SIZE 20
#define FLAGS_OFFSET 60
#define FLAG_ASSUME_VALID 0x80 /* these two are in the first byte of the flags */
#define FLAG_EXTENDED 0x40
#define NAME_LENGTH_MASK 0xfff

static uint32_t big_endian(const unsigned char *at, size_t size)
{
    uint32_t value = 0;
    for (size_t i = 0; i < size; i++)
        value = value << 8 | at[i];
    return value;
}

/* Version 4 says how much to cut off the previous name. Two bytes hold any length of a path. */
static size_t read_cut(unsigned char **at)
{
    size_t cut = **at & 0x7f;
    if (*(*at)++ & 0x80)
        cut = (cut + 1) << 7 | *(*at)++;
    return cut;
}

/* Replaces `name` by that of `entry`, and returns the next entry, or NULL if this is malformed. */
static unsigned char *read_entry(unsigned char *entry, const unsigned char *end, uint32_t version,
                                 struct buf *name)
{
    if (end - entry < FLAGS_OFFSET + 2)
        return NULL;
    /* The checksum after `end` leaves room for these few bytes. */
    unsigned char *at = entry + FLAGS_OFFSET + (entry[FLAGS_OFFSET] & FLAG_EXTENDED ? 4 : 2);
    size_t cut = version == 4 ? read_cut(&at) : name->length;
    unsigned char *stop = at < end ? memchr(at, 0, (size_t)(end - at)) : NULL;
    if (!stop || cut > name->length)
        return NULL;
    buf_truncate(name, name->length - cut);
    buf_add(name, at, (size_t)(stop - at));
    if (name->length != (big_endian(entry + FLAGS_OFFSET, 2) & NAME_LENGTH_MASK))
        return NULL;
    return version == 4 ? stop + 1 : entry + ((stop - entry + 8) & ~7);
}

static int compare_cover(const void *name, const void *item)
{
    const char *path = *(char *const *)item;
    return path_within(name, path) ? 0 : path_compare(name, path);
}

bool git_index_assume_unchanged(struct buf *index, const struct strv *paths, struct strv *names)
{
    unsigned char *data = (unsigned char *)index->data;
    if (index->length < HEADER_SIZE + CHECKSUM_SIZE || memcmp(data, "DIRC", 4) != 0)
        return false;
    uint32_t version = big_endian(data + 4, 4);
    if (version < 2 || version > 4 || paths->count == 0)
        return false;
    AUTO_BUF struct buf name = {0};
    unsigned char *entry = data + HEADER_SIZE;
    for (uint32_t left = big_endian(data + 8, 4); left > 0; left--) {
        unsigned char *next =
            read_entry(entry, data + index->length - CHECKSUM_SIZE, version, &name);
        if (!next)
            return false;
        if (bsearch(buf_text(&name), paths->items, paths->count, sizeof(char *), compare_cover)) {
            entry[FLAGS_OFFSET] |= FLAG_ASSUME_VALID;
            strv_add(names, buf_text(&name));
        }
        entry = next;
    }
    return names->count > 0;
}
