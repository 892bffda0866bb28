#include "tar.h"

#include <errno.h>
#include <string.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"

#define CHUNK_SIZE (64 * KIB)
#define HEADERS_SIZE_MAX MIB

void tar_release_reader(struct archive **tar)
{
    archive_read_free(TAKE(*tar));
}

void tar_release_writer(struct archive **tar)
{
    /* Unless it was finished, it must not get the end marker that would make it look whole. */
    if (*tar)
        archive_write_fail(*tar);
    archive_write_free(TAKE(*tar));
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
    bound->end = archive_filter_bytes(tar, 0) + HEADERS_SIZE_MAX;
    int outcome = archive_read_next_header(tar, entry);
    bound->end = 0;
    return bound->passed ? ARCHIVE_FATAL : outcome;
}

int tar_headers_too_large(struct err *err)
{
    return err_set(err, ERR_POLICY, "Build the image without sparse files.",
                   "the tar headers of a member are larger than the limit of 1 MiB");
}

static int write_failed(struct archive *tar, struct err *err)
{
    errno = archive_errno(tar) > 0 ? archive_errno(tar) : EIO;
    return err_errno(err, "Check that there is room for it.", "cannot write the archive");
}

struct archive *tar_new_writer(int fd, struct err *err)
{
    AUTO_TAR_WRITER struct archive *tar = memory_check(archive_write_new());
    /* Unblocked, so that nothing is held back and nothing is padded. */
    if (archive_write_set_format_pax_restricted(tar) == ARCHIVE_OK &&
        archive_write_set_format_option(tar, "pax", "xattrheader", "SCHILY") == ARCHIVE_OK &&
        archive_write_set_bytes_per_block(tar, 0) == ARCHIVE_OK &&
        archive_write_open_fd(tar, fd) == ARCHIVE_OK)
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

int tar_add(struct archive *tar, struct archive_entry *entry, int fd, struct err *err)
{
    char chunk[CHUNK_SIZE];
    /* A name that is not ASCII gets a warning in the C locale, and is written as its bytes. */
    if (archive_write_header(tar, entry) < ARCHIVE_WARN)
        return write_failed(tar, err);
    for (ssize_t got; fd >= 0 && (got = fd_read_full(fd, chunk, sizeof chunk)) != 0;) {
        if (got < 0)
            return err_errno(err, NULL, "cannot read '%.300s'", archive_entry_pathname(entry));
        if (archive_write_data(tar, chunk, (size_t)got) != got)
            return write_failed(tar, err);
    }
    return 0;
}

int tar_add_file(struct archive *tar, const char *path, const void *data, size_t length,
                 struct err *err)
{
    AUTO_TAR_ENTRY struct archive_entry *entry = tar_new_entry(path, (int64_t)length);
    if (tar_add(tar, entry, -1, err) < 0)
        return -1;
    return length && archive_write_data(tar, data, length) < 0 ? write_failed(tar, err) : 0;
}

int tar_finish(struct archive *tar, struct err *err)
{
    return archive_write_close(tar) == ARCHIVE_OK ? 0 : write_failed(tar, err);
}
