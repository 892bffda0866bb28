#include "saved_image.h"

#include <archive_entry.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../layer/tar.h"
#include "../layer/unpack.h"
#include "cowfold/base/array.h"
#include "cowfold/base/fd.h"
#include "install.h"

#define MEMBERS_MAX 65536
#define MEMBER_PATH_MAX 256 /* the names that matter are digests */
#define LINKS_MAX 16
#define CHUNK_SIZE (256 * KIB)
#define KINDS_HINT                                                                                 \
    "Give an OCI layout, an OCI archive or the output of `docker save`: plain, gzip, zstd or xz."

static int spool(struct image_job *job, int input, struct err *err)
{
    AUTO_DECOMPRESSOR struct decompressor *decompressor = decompressor_new(input);
    AUTO_FREE char *chunk = memory_new(CHUNK_SIZE);
    AUTO_CLOSE int copy = image_job_spool(job, err);
    for (int64_t total = 0; copy >= 0;) {
        ssize_t got = decompressor_read(decompressor, chunk, CHUNK_SIZE, err);
        if (got <= 0)
            return got < 0 ? -1 : fd_take(&copy);
        total += got;
        if (total > job->settings.max_size)
            return unpack_too_large(err);
        if (total > install_expansion_limit(job, decompressor_consumed(decompressor)))
            return unpack_expands_too_far(err);
        if (fd_write_all(copy, chunk, (size_t)got) < 0)
            return err_errno(err, NULL, "cannot copy the archive into the store");
    }
    return -1;
}

static char *link_target(struct archive_entry *entry, const char *path)
{
    const char *text = archive_entry_symlink(entry);
    if (!text || text[0] == '/')
        return tar_clean_path(text ? text : archive_entry_hardlink(entry));
    AUTO_FREE char *joined = string_format("%s/../%s", path, text);
    return tar_clean_path(joined);
}

static void add_member(struct saved_image *saved, struct archive_entry *entry, int64_t offset)
{
    AUTO_FREE char *path = tar_clean_path(archive_entry_pathname(entry));
    AUTO_FREE char *target = path ? link_target(entry, path) : NULL;
    bool is_file = archive_entry_filetype(entry) == AE_IFREG && !archive_entry_sparse_count(entry);
    if (!path || strlen(path) > MEMBER_PATH_MAX ||
        (target ? strlen(target) > MEMBER_PATH_MAX : !is_file))
        return;
    saved->members[saved->count++] =
        (struct saved_image_member){TAKE(path), TAKE(target), offset, archive_entry_size(entry)};
}

static int compare_paths(const void *left, const void *right)
{
    return strcmp(((const struct saved_image_member *)left)->path,
                  ((const struct saved_image_member *)right)->path);
}

struct source {
    struct extent rest;
    struct tar_bound bound;
    char block[16 * KIB];
};

static la_int64_t skip_bytes(struct archive *tar, void *opaque, la_int64_t wanted)
{
    struct extent *rest = &((struct source *)opaque)->rest;
    int64_t count = wanted < rest->size ? wanted : rest->size;
    (void)tar;
    rest->offset += count;
    rest->size -= count;
    return count;
}

static la_ssize_t read_block(struct archive *tar, void *opaque, const void **block)
{
    struct source *source = opaque;
    *block = source->block;
    if (!tar_may_read(&source->bound, source->rest.offset))
        return -1;
    ssize_t got = pread(source->rest.fd, source->block, sizeof source->block, source->rest.offset);
    return got < 0 ? -1 : skip_bytes(tar, source, got);
}

static int list_members(struct saved_image *saved, struct err *err)
{
    struct source source = {.rest = {saved->fd, 0, lseek(saved->fd, 0, SEEK_END)}};
    AUTO_TAR_READER struct archive *tar = memory_check(archive_read_new());
    struct archive_entry *entry;
    archive_read_support_format_tar(tar);
    if (source.rest.size < 0)
        return err_errno(err, NULL, "cannot read it");
    if (archive_read_open2(tar, &source, NULL, read_block, skip_bytes, NULL) != ARCHIVE_OK)
        return err_set(err, ERR_ARGUMENT, KINDS_HINT, "it is not a tar archive");
    saved->members = memory_new(MEMBERS_MAX * sizeof *saved->members);
    for (int outcome, seen = 0; (outcome = tar_next(tar, &source.bound, &entry)) != ARCHIVE_EOF;) {
        if (source.bound.passed)
            return tar_headers_too_large(err);
        if (outcome != ARCHIVE_OK && outcome != ARCHIVE_WARN)
            return err_set(err, ERR_ARGUMENT, DAMAGED_HINT, "the archive is truncated or damaged");
        if (++seen > MEMBERS_MAX)
            return err_set(err, ERR_POLICY, KINDS_HINT,
                           "the archive has more members than the limit of %d", MEMBERS_MAX);
        add_member(saved, entry, archive_filter_bytes(tar, 0));
    }
    array_sort(saved->members, saved->count, sizeof *saved->members, compare_paths);
    return 0;
}

int saved_image_open(struct image_job *job, int fd, struct saved_image *saved, struct err *err)
{
    struct stat status;
    unsigned char magic[DECOMPRESS_MAGIC_SIZE] = {0};
    if (fstat(fd, &status) < 0)
        return err_errno(err, NULL, "cannot read it");
    saved->is_directory = S_ISDIR(status.st_mode);
    bool in_place = saved->is_directory ||
                    (S_ISREG(status.st_mode) && lseek(fd, 0, SEEK_CUR) == 0 &&
                     pread(fd, magic, sizeof magic, 0) >= 0 && !decompress_is_needed(magic));
    saved->fd = in_place ? fcntl(fd, F_DUPFD_CLOEXEC, 0) : spool(job, fd, err);
    if (saved->fd < 0)
        return in_place ? err_errno(err, NULL, "cannot read it") : -1;
    if (!saved->is_directory && list_members(saved, err) < 0)
        return -1;
    if (!saved_image_has(saved, "manifest.json") && !saved_image_has(saved, "index.json"))
        return err_set(err, ERR_ARGUMENT,
                       KINDS_HINT " A tar of a root filesystem, as from `docker export`, is not an "
                                  "image until Docker or Podman has imported and saved it.",
                       "it has neither manifest.json nor index.json, so it is truncated or not a "
                       "saved image");
    return 0;
}

void saved_image_close(struct saved_image *saved)
{
    for (size_t i = 0; i < saved->count; i++) {
        free(saved->members[i].path);
        free(saved->members[i].target);
    }
    free(saved->members);
    fd_close(&saved->fd);
}

static int missing(const char *path, struct err *err)
{
    return err_set(err, ERR_ARGUMENT, DAMAGED_HINT, "'%.300s' is missing from it", path);
}

static int find_in_directory(int dir, const char *path, struct extent *extent, struct err *err)
{
    struct stat status;
    /* A layout names its own files, and must not name the user's. */
    AUTO_CLOSE int fd = fd_open_resolved(dir, path, O_RDONLY | O_NONBLOCK | O_NOCTTY, 0,
                                         RESOLVE_BENEATH | RESOLVE_NO_MAGICLINKS);
    if (fd < 0 && errno == EXDEV)
        return err_set(err, ERR_ARGUMENT, "Copy the layout with `cp -rL`, if you trust its links.",
                       "'%.300s' leads outside the directory", path);
    if (fd < 0 && errno != ENOENT)
        return err_errno(err, NULL, "cannot open '%.300s' in it", path);
    if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))
        return missing(path, err);
    *extent = (struct extent){fd_take(&fd), 0, status.st_size};
    return 0;
}

int saved_image_find(const struct saved_image *saved, const char *path, struct extent *extent,
                     struct err *err)
{
    if (saved->is_directory)
        return find_in_directory(saved->fd, path, extent, err);
    AUTO_FREE char *clean = tar_clean_path(path);
    struct saved_image_member key = {.path = clean};
    for (int links = 0; key.path && links <= LINKS_MAX; links++) {
        const struct saved_image_member *member =
            array_search(&key, saved->members, saved->count, sizeof key, compare_paths);
        if (member && !member->target) {
            *extent =
                (struct extent){fcntl(saved->fd, F_DUPFD_CLOEXEC, 0), member->offset, member->size};
            return extent->fd < 0 ? err_errno(err, NULL, "cannot read it") : 0;
        }
        key.path = member ? member->target : NULL;
    }
    return missing(path, err);
}

bool saved_image_has(const struct saved_image *saved, const char *path)
{
    struct extent extent = {.fd = -1};
    bool found = saved_image_find(saved, path, &extent, &(struct err){0}) == 0;
    fd_close(&extent.fd);
    return found;
}

int saved_image_read(const struct saved_image *saved, const char *path, struct buf *out,
                     struct err *err)
{
    struct extent extent = {.fd = -1};
    if (saved_image_find(saved, path, &extent, err) < 0)
        return -1;
    AUTO_CLOSE int fd = extent.fd;
    if (extent.size > DOCUMENT_SIZE_MAX)
        return err_set(err, ERR_POLICY, DAMAGED_HINT, "'%.300s' is larger than the limit of 4 MiB",
                       path);
    size_t size = (size_t)extent.size;
    if (pread(fd, buf_reserve(out, size), size, extent.offset) != extent.size)
        return err_set(err, ERR_ARGUMENT, DAMAGED_HINT, "'%.300s' is truncated", path);
    buf_commit(out, size);
    return 0;
}
