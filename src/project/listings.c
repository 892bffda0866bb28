/* A file is a header, then a row for each directory in the order of their inodes, then records. */
#include "listings.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include "cowfold/base/array.h"
#include "cowfold/base/clock.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/base/uuid.h"
#include "cowfold/linux/filesystem.h"

#ifndef STATX_TYPE /* musl has none, or only a part */
#include <linux/stat.h>
#elif !defined STATX_ATTR_MOUNT_ROOT
#define STATX_ATTR_ENCRYPTED 0x800
#define STATX_ATTR_MOUNT_ROOT 0x2000
#endif

#define HOME "listings"
#define TREES_MOST 16
/* For fewer directories, writing the file takes longer than reading them. */
#define READ_LEAST 100
#define SECOND ((int64_t)1000000000)
#define JUST_READ UINT64_MAX

/* The file is not synced, and a crash may also take back a directory's latest change. */
struct header {
    char boot[40];
    uint64_t device;
    uint64_t count;
};

/* In `met`, one that is JUST_READ is followed by its records. */
struct row {
    struct listing_key key;
    uint64_t offset;
    uint64_t length;
};

static bool make_header(const struct listings *listings, struct header *header)
{
    *header = (struct header){.device = listings->device};
    return uuid_of_boot(header->boot) == 0;
}

static bool is_usable(const struct listings *listings)
{
    const struct header *kept = listings->kept.data;
    struct header now;
    return listings->kept.length >= sizeof now && make_header(listings, &now) &&
           memcmp(kept, &now, offsetof(struct header, count)) == 0 &&
           kept->count <= (listings->kept.length - sizeof now) / sizeof(struct row);
}

void listings_open(struct listings *listings, int store, int top, const char *source)
{
    struct stat status;
    *listings = (struct listings){store, .passed = clock_file_passed()};
    if (!filesystem_has(top, FILESYSTEM_KEEPS_TIMES) || fstat(top, &status) < 0)
        return;
    listings->device = status.st_dev;
    listings->path =
        string_format(HOME "/%016llx", (unsigned long long)text_hash(TEXT_HASH_START, source));
    if (file_map(store, listings->path, &listings->kept, &(struct err){0}) == 0 &&
        !is_usable(listings))
        file_map_done(&listings->kept);
}

void listings_done(struct listings *listings)
{
    memory_release(&listings->path);
    file_map_done(&listings->kept);
    buf_done(&listings->met);
}

/* An encrypted directory's names change with its key. And one that changed in this tick, which on
 * an old filesystem is a second, could change again and keep its ctime. */
static bool identify(const struct listings *listings, int dir, const char *name, uint64_t unwanted,
                     struct listing_key *key)
{
    const unsigned wanted = STATX_TYPE | STATX_INO | STATX_CTIME;
    const int flags = AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT;
    struct statx status;
    if (syscall(SYS_statx, dir, name, flags, wanted, &status) < 0)
        return false;
    *key = (struct listing_key){status.stx_ino,
                                status.stx_ctime.tv_sec * SECOND + status.stx_ctime.tv_nsec};
    return (status.stx_mask & wanted) == wanted && S_ISDIR(status.stx_mode) &&
           makedev(status.stx_dev_major, status.stx_dev_minor) == listings->device &&
           !(status.stx_attributes & (unwanted | STATX_ATTR_ENCRYPTED)) &&
           key->changed <= listings->passed - (status.stx_ctime.tv_nsec ? 0 : SECOND);
}

bool listings_identify(const struct listings *listings, int dir, struct listing_key *key)
{
    return listings->path && identify(listings, dir, "", 0, key);
}

static int compare_rows(const void *left, const void *right)
{
    uint64_t one = ((const struct row *)left)->key.inode;
    uint64_t other = ((const struct row *)right)->key.inode;
    return (one > other) - (one < other);
}

/* An entry of no known type must be examined, and so needs its directory open. */
static bool are_whole(const char *records, size_t length)
{
    const size_t name_at = offsetof(struct dirent, d_name);
    for (size_t at = 0; at < length;) {
        const struct dirent *entry = (const struct dirent *)(records + at);
        if (length - at <= name_at || entry->d_reclen <= name_at || entry->d_reclen % 8 != 0 ||
            entry->d_reclen > length - at || entry->d_type == DT_UNKNOWN ||
            !memchr(records + at + name_at, '\0', entry->d_reclen - name_at))
            return false;
        at += entry->d_reclen;
    }
    return length > 0;
}

const char *listings_find(struct listings *listings, int parent, const char *name, size_t *length)
{
    const struct header *header = listings->kept.data;
    struct row now;
    /* The scan must see a mount for what it is. */
    if (!header || !identify(listings, parent, name, STATX_ATTR_MOUNT_ROOT, &now.key))
        return NULL;
    const struct row *row = array_search(&now, header + 1, header->count, sizeof now, compare_rows);
    size_t size = listings->kept.length;
    if (!row || row->key.changed != now.key.changed || row->offset > size || row->offset % 8 != 0 ||
        row->length > size - row->offset ||
        !are_whole((const char *)header + row->offset, row->length))
        return NULL;
    buf_add(&listings->met, row, sizeof *row);
    *length = row->length;
    return (const char *)header + row->offset;
}

void listings_add(struct listings *listings, const struct listing_key *key,
                  const struct buf *records)
{
    if (!are_whole(records->data, records->length))
        return;
    buf_add(&listings->met, &(struct row){*key, JUST_READ, records->length}, sizeof(struct row));
    buf_add(&listings->met, records->data, records->length);
}

static const struct row *next_met(const struct listings *listings, size_t *at)
{
    if (*at >= listings->met.length)
        return NULL;
    const struct row *row = (const struct row *)(listings->met.data + *at);
    *at += sizeof *row + (row->offset == JUST_READ ? row->length : 0);
    return row;
}

/* Removes the oldest, which may also be a draft that a kill has left. */
static void make_room(int store)
{
    AUTO_STRV struct strv names = {0};
    AUTO_STRV struct strv dated = {0};
    AUTO_CLOSE int home = fd_open_beneath(store, HOME, O_PATH | O_DIRECTORY, 0);
    file_list(home, ".", &names, &(struct err){0});
    STRV_FOREACH (name, &names) {
        struct stat status;
        if (path_status(home, name, &status) == 0)
            strv_format(&dated, "%020lld/%s", (long long)clock_file_changed(&status), name);
    }
    strv_sort(&dated);
    for (size_t i = 0; i + TREES_MOST < dated.count; i++)
        unlinkat(home, path_name(dated.items[i]), 0);
}

void listings_keep(const struct listings *listings)
{
    AUTO_BUF struct buf file = {0};
    const struct row *row;
    struct header header;
    size_t count = 0, read = 0;
    for (size_t at = 0; (row = next_met(listings, &at)); count++)
        read += row->offset == JUST_READ;
    if (read < READ_LEAST + count / 50 || !make_header(listings, &header))
        return;
    header.count = count;
    buf_add(&file, &header, sizeof header);
    uint64_t offset = sizeof header + count * sizeof *row;
    for (size_t at = 0; (row = next_met(listings, &at)); offset += row->length)
        buf_add(&file, &(struct row){row->key, offset, row->length}, sizeof *row);
    array_sort(file.data + sizeof header, count, sizeof *row, compare_rows);
    for (size_t at = 0; (row = next_met(listings, &at));)
        buf_add(&file,
                row->offset == JUST_READ ? (const char *)(row + 1)
                                         : (const char *)listings->kept.data + row->offset,
                row->length);
    mkdirat(listings->store, HOME, 0700);
    if (file_replace(listings->store, listings->path, file.data, file.length, false,
                     &(struct err){0}) == 0)
        make_room(listings->store);
}
