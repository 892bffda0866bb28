/* The format is in gitformat-index(5). */
#include "cowfold/git/git_index.h"

#include <limits.h>
#include <stdint.h>
#include <string.h>

#include "cowfold/base/path.h"

#define HEADER_SIZE 12
#define MODE_AT 24
#define HASH_AT 40
#define NAME_LENGTH 0x0fff
#define STAGE 0x3000
#define EXTENDED 0x4000
#define SKIP_WORKTREE 0x4000 /* among the extended flags */

/* The file does not say which it has, but only one lets it be read to its end. */
static const size_t hash_sizes[] = {20, 32};

struct reader {
    const unsigned char *bytes;
    size_t end; /* of all but the checksum */
    size_t hash_size;
    size_t at;
    uint32_t version;
    uint32_t left;
    /* The latest entry. */
    const unsigned char *entry;
    uint32_t flags;
    size_t length;
    char name[PATH_MAX];
};

static uint32_t number(const unsigned char *bytes, size_t size)
{
    uint32_t value = 0;
    for (size_t i = 0; i < size; i++)
        value = value << 8 | bytes[i];
    return value;
}

static bool begin(struct reader *reader, const void *bytes, size_t size, size_t hash_size)
{
    if (size < HEADER_SIZE + hash_size || memcmp(bytes, "DIRC", 4) != 0)
        return false;
    *reader = (struct reader){bytes, size - hash_size, hash_size, .at = HEADER_SIZE};
    reader->version = number(reader->bytes + 4, 4);
    reader->left = number(reader->bytes + 8, 4);
    return reader->version >= 2 && reader->version <= 4;
}

/* An extension that may not be passed over has a name in lower case. */
static int read_extensions(struct reader *reader)
{
    while (reader->at < reader->end) {
        const unsigned char *head = reader->bytes + reader->at;
        size_t room = reader->end - reader->at;
        size_t size = room < 8 ? SIZE_MAX : number(head + 4, 4);
        if (room < 8 || head[0] < 'A' || head[0] > 'Z' || size > room - 8)
            return -1;
        reader->at += 8 + size;
    }
    return reader->at == reader->end ? 0 : -1;
}

/* In version 4, a name begins with how much to take off the one before. Returns how much stays. */
static size_t read_prefix(const struct reader *reader, size_t *at)
{
    for (size_t dropped = 0; *at < reader->end && dropped <= reader->length; dropped++) {
        unsigned byte = reader->bytes[(*at)++];
        dropped = dropped << 7 | (byte & 0x7f);
        if (!(byte & 0x80))
            return dropped <= reader->length ? reader->length - dropped : SIZE_MAX;
    }
    return SIZE_MAX;
}

/* Returns 1 for an entry, and 0 at the end. */
static int read_next(struct reader *reader)
{
    if (reader->left == 0)
        return read_extensions(reader);
    size_t start = reader->at, at = start + HASH_AT + reader->hash_size + 2;
    if (at + 2 > reader->end)
        return -1;
    uint32_t flags = number(reader->bytes + at - 2, 2);
    uint32_t more = flags & EXTENDED ? number(reader->bytes + at, 2) : 0;
    at += flags & EXTENDED ? 2 : 0;
    size_t kept = reader->version == 4 ? read_prefix(reader, &at) : 0;
    size_t length = flags & NAME_LENGTH;
    if (length == 0 || length == NAME_LENGTH || kept > length ||
        length - kept >= reader->end - at || reader->bytes[at + length - kept] != '\0')
        return -1;
    memcpy(reader->name + kept, reader->bytes + at, length - kept);
    reader->name[length] = '\0';
    reader->length = length;
    reader->entry = reader->bytes + start;
    reader->flags = (flags & STAGE) | (more & SKIP_WORKTREE);
    at += length - kept + 1;
    reader->at = reader->version == 4 ? at : start + (at - start + 7) / 8 * 8;
    reader->left--;
    return 1;
}

int git_index_find(const void *bytes, size_t size, const struct strv *paths, struct strv *found)
{
    for (size_t i = 0; i < COUNT(hash_sizes); i++) {
        AUTO_STRV struct strv staged = {0};
        struct reader reader;
        const char *latest = NULL;
        int got = begin(&reader, bytes, size, hash_sizes[i]) ? 1 : -1;
        while (got > 0 && (got = read_next(&reader)) > 0) {
            const char *outer = path_find_outer(paths, reader.name);
            if (outer && outer != latest)
                strv_add(&staged, latest = outer);
        }
        if (got == 0) {
            strv_add_all(found, &staged);
            return 0;
        }
    }
    return -1;
}

void git_index_paths(const struct buf *index, struct strv *paths)
{
    for (size_t i = 0; i < COUNT(hash_sizes); i++) {
        struct reader reader;
        if (!begin(&reader, index->data, index->length, hash_sizes[i]))
            continue;
        while (reader.left > 0 && read_next(&reader) > 0)
            strv_add(paths, reader.name);
        if (reader.left == 0)
            return;
        strv_done(paths);
    }
}

static bool is_same_entry(const struct reader *one, const struct reader *other)
{
    return one->flags == other->flags && strcmp(one->name, other->name) == 0 &&
           memcmp(one->entry + MODE_AT, other->entry + MODE_AT, 4) == 0 &&
           memcmp(one->entry + HASH_AT, other->entry + HASH_AT, one->hash_size) == 0;
}

int git_index_compare(const struct buf *one, const struct buf *other)
{
    for (size_t i = 0; i < COUNT(hash_sizes); i++) {
        struct reader left, right;
        if (!begin(&left, one->data, one->length, hash_sizes[i]) ||
            !begin(&right, other->data, other->length, hash_sizes[i]))
            continue;
        for (bool same = true;;) {
            int got = read_next(&left), also = read_next(&right);
            if (got < 0 || also < 0)
                break;
            if (got + also == 0)
                return same;
            same = same && got == also && is_same_entry(&left, &right);
        }
    }
    return -1;
}
