/* Keeping the copy of /etc true. Making one takes a tenth of a second, so each launch only checks
 * that what the last one was made from has not changed.
 *
 *   host-etc/<uuid>/etc   a copy, which never changes
 *   host-etc/index        the current copy's name, its stamp, and the paths that the stamp covers
 *
 * The directory's lock is shared while a sandbox links to a copy, and exclusive to make or remove.
 */
#include "host_etc.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/base/uuid.h"

#define COPY_TRIES 3 /* /etc may change meanwhile */

struct index_header {
    uint64_t stamp;
    char name[UUID_SIZE + 3];
};

/* A copy is not put on the disk, so it is trusted only until the machine restarts. Another version
 * of cowfold may have another rule. */
static uint64_t first_stamp(void)
{
    char boot[UUID_SIZE];
    if (uuid_of_boot(boot) < 0)
        uuid_generate(boot); /* like no other boot's */
    return text_hash(text_hash(TEXT_HASH_START, COWFOLD_VERSION), boot);
}

static bool find_current(int dir, struct index_header *header)
{
    AUTO_BUF struct buf index = {0};
    AUTO_CLOSE int etc = open("/etc", O_PATH | O_CLOEXEC);
    if (file_read(dir, "index", 256 * MIB, &index, &(struct err){0}) < 0 ||
        index.length <= sizeof *header)
        return false;
    memcpy(header, index.data, sizeof *header);
    header->name[UUID_SIZE - 1] = '\0';
    uint64_t stamp = first_stamp();
    for (size_t at = sizeof *header; at < index.length; at += strlen(index.data + at) + 1)
        stamp = host_etc_stamp(stamp, etc, index.data + at);
    return stamp == header->stamp && faccessat(dir, header->name, F_OK, 0) == 0;
}

/* Removes the index, and every copy that no sandbox links to. */
static int sweep(const struct store *store, int dir, struct err *err)
{
    AUTO_STRV struct strv unused = {0};
    AUTO_STRV struct strv sandboxes = {0};
    if (file_list(dir, ".", &unused, err) < 0 ||
        file_list(store->fd, "sandboxes", &sandboxes, err) < 0)
        return -1;
    STRV_FOREACH (sandbox, &sandboxes) {
        char text[128] = "";
        AUTO_FREE char *link = string_format("sandboxes/%s/" HOST_ETC, sandbox);
        if (readlinkat(store->fd, link, text, sizeof text - 1) > 0)
            strv_remove(&unused, path_name(text));
        else if (!path_is_absent(errno))
            return err_errno(err, NULL, "cannot read '%s' in the store", link);
    }
    unlinkat(dir, "index", 0);
    STRV_FOREACH (name, &unused)
        if (file_remove_tree(dir, name, err) < 0)
            return -1;
    return 0;
}

static int make_copy(const struct store *store, int dir, struct index_header *header,
                     struct err *err)
{
    AUTO_BUF struct buf index = {0};
    struct host_etc_sources sources = {&index, first_stamp()};
    *header = (struct index_header){0};
    uuid_generate(header->name);
    buf_add(&index, header, sizeof *header);
    if (sweep(store, dir, err) < 0)
        return -1;
    AUTO_CLOSE int layer =
        mkdirat(dir, header->name, 0755) < 0 ? -1 : fd_open_beneath(dir, header->name, O_PATH, 0);
    if (layer < 0 || idmap_give(&store->map, layer, "") < 0)
        return err_errno(err, NULL, "cannot copy /etc into the store");
    if (host_etc_copy(store, layer, &sources, err) < 0)
        return -1;
    header->stamp = sources.stamp;
    memcpy(index.data, header, sizeof *header);
    return file_replace(dir, "index", index.data, index.length, false, err);
}

/* Returns the lock under which *header names a copy that is up to date. */
static int find_or_make(const struct store *store, struct index_header *header, struct err *err)
{
    AUTO_CLOSE int dir = store_lock(store, HOST_ETC, LOCK_SH, err);
    if (dir >= 0 && find_current(dir, header))
        return fd_take(&dir);
    if (dir < 0 && (err->number != ENOENT || file_make_dirs(store->fd, HOST_ETC, 0700, err) < 0))
        return -1;
    fd_close(&dir);
    if ((dir = store_lock(store, HOST_ETC, LOCK_EX, err)) < 0)
        return -1;
    if (find_current(dir, header))
        return fd_take(&dir);
    for (int tries = 0; tries < COPY_TRIES; tries++)
        if (make_copy(store, dir, header, err) == 0)
            return fd_take(&dir);
    sweep(store, dir, &(struct err){0});
    return -1;
}

int host_etc_attach(const struct store *store, const char *sandbox, struct err *err)
{
    struct index_header header;
    AUTO_CLOSE int lock = find_or_make(store, &header, err);
    AUTO_FREE char *link = path_join(sandbox, HOST_ETC);
    /* A full store must not keep anyone from a sandbox's work, so then its old copy will do. */
    if (lock < 0)
        return (err->number == ENOSPC || err->number == EDQUOT) &&
                       faccessat(store->fd, link, F_OK, 0) == 0
                   ? 0
                   : -1;
    AUTO_FREE char *copy = string_format("../../" HOST_ETC "/%s", header.name);
    unlinkat(store->fd, link, 0);
    if (symlinkat(copy, store->fd, link) < 0)
        return err_errno(err, NULL, "cannot make '%s' in the store", link);
    return 0;
}
