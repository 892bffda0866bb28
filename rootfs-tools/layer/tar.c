#include "tar.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"

#define CHUNK_SIZE (64 * KIB)
#define HOLE_SIZE_MIN (64 * MIB)
#define HOLES_MAX 8192 /* each takes at most 40 bytes of the headers */

struct tar_writer {
    struct archive *archive;
    int fd; /* borrowed */
};

void tar_release_reader(struct archive **tar)
{
    archive_read_free(TAKE(*tar));
}

void tar_release_writer(struct tar_writer **tar)
{
    /* Unless it was finished, it must not get the end marker that would make it look whole. */
    if (*tar) {
        (*tar)->fd = -1;
        archive_write_free((*tar)->archive);
    }
    free(TAKE(*tar));
}

void tar_release_entry(struct archive_entry **entry)
{
    archive_entry_free(TAKE(*entry));
}

char *tar_clean_path(const char *path)
{
    return path ? path_tidy(path + strspn(path, "/")) : NULL;
}

bool tar_may_read(struct tar_bound *bound, int64_t offset)
{
    bound->passed |= bound->end && offset > bound->end;
    return !bound->passed;
}

int tar_next(struct archive *tar, struct tar_bound *bound, struct archive_entry **entry)
{
    /* Content that nobody has read is no header. */
    if (archive_file_count(tar) > 0 && archive_read_data_skip(tar) < ARCHIVE_WARN)
        return ARCHIVE_FATAL;
    bound->end = archive_filter_bytes(tar, 0) + TAR_HEADERS_SIZE_MAX;
    int outcome = archive_read_next_header(tar, entry);
    bound->end = 0;
    return bound->passed ? ARCHIVE_FATAL : outcome;
}

int tar_headers_too_large(struct err *err)
{
    return err_set(err, ERR_POLICY, "Build the image without sparse files.",
                   "the tar headers of a member are larger than the limit of 1 MiB");
}

static int write_failed(struct tar_writer *tar, struct err *err)
{
    errno = archive_errno(tar->archive) > 0 ? archive_errno(tar->archive) : EIO;
    return err_errno(err, "Check that there is room for it.", "cannot write the archive");
}

static la_ssize_t write_block(struct archive *archive, void *tar, const void *data, size_t length)
{
    if (fd_write_all(((const struct tar_writer *)tar)->fd, data, length) == 0)
        return (la_ssize_t)length;
    archive_set_error(archive, errno, "cannot write");
    return -1;
}

struct tar_writer *tar_new_writer(int fd, struct err *err)
{
    AUTO_TAR_WRITER struct tar_writer *tar = memory_new(sizeof *tar);
    *tar = (struct tar_writer){memory_check(archive_write_new()), fd};
    /* Unblocked, so that nothing is held back and nothing is padded. */
    if (archive_write_set_format_pax_restricted(tar->archive) == ARCHIVE_OK &&
        archive_write_set_format_option(tar->archive, "pax", "xattrheader", "SCHILY") ==
            ARCHIVE_OK &&
        archive_write_set_bytes_per_block(tar->archive, 0) == ARCHIVE_OK &&
        archive_write_open(tar->archive, tar, NULL, write_block, NULL) == ARCHIVE_OK)
        return TAKE(tar);
    write_failed(tar, err);
    return NULL;
}

struct archive_entry *tar_new_entry(const char *path, int64_t size)
{
    struct archive_entry *entry = memory_check(archive_entry_new());
    archive_entry_copy_pathname(entry, path);
    archive_entry_set_mode(entry, AE_IFREG | 0644);
    archive_entry_set_size(entry, size);
    return entry;
}

/* Unless a sparse file's path is ASCII, libarchive 3.6 cuts it down to the two fields of an old
 * header, of 155 and 100 bytes, and the file would land in another place. */
static bool sparse_keeps_path(const char *path)
{
    const char *slash = memrchr(path, '/', strnlen(path, 150));
    const char *at = path;
    while (*at && (unsigned char)*at < 0x80)
        at++;
    return !*at || strlen(slash ? slash : path) <= 95;
}

int64_t tar_mark_holes(struct archive_entry *entry, int fd)
{
    const int64_t size = archive_entry_size(entry);
    const int64_t least = size / HOLES_MAX > HOLE_SIZE_MIN ? size / HOLES_MAX : HOLE_SIZE_MIN;
    int64_t start = 0; /* of the run of data that is not marked yet */
    int64_t total = 0;
    if (size < least || !sparse_keeps_path(archive_entry_pathname(entry)))
        return 0;
    for (int64_t data = 0; data < size;) {
        int64_t hole = lseek(fd, data, SEEK_HOLE);
        data = hole < 0 ? -1 : lseek(fd, hole, SEEK_DATA);
        if (data < 0 && (hole < 0 || errno != ENXIO))
            return -1;
        data = data < 0 ? size : data;
        if (data - hole < least)
            continue;
        if (hole > start)
            archive_entry_sparse_add_entry(entry, start, hole - start);
        total += data - hole;
        start = data;
    }
    if (total > 0)
        archive_entry_sparse_add_entry(entry, start, size - start);
    return total;
}

/* libarchive wants to be handed the bytes of a hole, only to count them. */
static int pass_hole(struct tar_writer *tar, int64_t length, struct err *err)
{
    AUTO_FREE char *zeros = length > 0 ? memory_new(MIB) : NULL;
    for (; length > 0; length -= MIB)
        if (archive_write_data(tar->archive, zeros, (size_t)(length < MIB ? length : MIB)) < 0)
            return write_failed(tar, err);
    return 0;
}

static int copy_data(struct tar_writer *tar, struct archive_entry *entry, int fd, int64_t offset,
                     int64_t end, struct err *err)
{
    UNZEROED char chunk[CHUNK_SIZE];
    for (ssize_t got; offset < end; offset += got) {
        got = pread(fd, chunk, (size_t)(end - offset < CHUNK_SIZE ? end - offset : CHUNK_SIZE),
                    offset);
        errno = got == 0 ? EIO : errno;
        if (got <= 0)
            return err_errno(err, NULL, "cannot read '%.300s'", archive_entry_pathname(entry));
        if (archive_write_data(tar->archive, chunk, (size_t)got) != got)
            return write_failed(tar, err);
    }
    return 0;
}

int tar_add(struct tar_writer *tar, struct archive_entry *entry, int fd, struct err *err)
{
    /* A name that is not ASCII gets a warning in the C locale, and is written as its bytes. */
    if (archive_write_header(tar->archive, entry) < ARCHIVE_WARN)
        return write_failed(tar, err);
    if (archive_entry_sparse_reset(entry) == 0)
        return fd < 0 ? 0 : copy_data(tar, entry, fd, 0, archive_entry_size(entry), err);
    for (la_int64_t end = 0, offset, length;
         archive_entry_sparse_next(entry, &offset, &length) == ARCHIVE_OK; end = offset + length)
        if (pass_hole(tar, offset - end, err) < 0 ||
            copy_data(tar, entry, fd, offset, offset + length, err) < 0)
            return -1;
    return 0;
}

int tar_add_file(struct tar_writer *tar, const char *path, const void *data, size_t length,
                 struct err *err)
{
    AUTO_TAR_ENTRY struct archive_entry *entry = tar_new_entry(path, (int64_t)length);
    if (tar_add(tar, entry, -1, err) < 0)
        return -1;
    return length && archive_write_data(tar->archive, data, length) < 0 ? write_failed(tar, err)
                                                                        : 0;
}

int tar_finish(struct tar_writer *tar, struct err *err)
{
    return archive_write_close(tar->archive) == ARCHIVE_OK ? 0 : write_failed(tar, err);
}
