#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../layer/tar.h"
#include "../layer/unpacker.h"
#include "../oci/install.h"
#include "add.h"
#include "cowfold/base/fd.h"

#define BLOCK 65536

/* Reads from the start of the file up to the data of the first member. Without `as_tar`, all that
 * it decompresses to is one member. */
static struct archive *open_reader(int file, bool as_tar)
{
    AUTO_TAR_READER struct archive *reader = memory_check(archive_read_new());
    struct archive_entry *entry;
    archive_read_support_filter_gzip(reader);
    archive_read_support_filter_bzip2(reader);
    archive_read_support_filter_xz(reader);
    archive_read_support_filter_zstd(reader);
    (as_tar ? archive_read_support_format_tar : archive_read_support_format_raw)(reader);
    if (lseek(file, 0, SEEK_SET) < 0 || archive_read_open_fd(reader, file, BLOCK) != ARCHIVE_OK)
        return NULL;
    int outcome = archive_read_next_header(reader, &entry);
    return outcome == ARCHIVE_OK || outcome == ARCHIVE_WARN ? TAKE(reader) : NULL;
}

/* A write that fails shows in the unpacker's reply. */
static int send_tar(int file, int out, struct err *err)
{
    UNZEROED char block[BLOCK];
    AUTO_TAR_READER struct archive *reader = open_reader(file, false);
    la_ssize_t got = -1;
    while (reader && (got = archive_read_data(reader, block, sizeof block)) > 0 &&
           fd_write_all(out, block, (size_t)got) == 0)
        continue;
    return got < 0 ? err_set(err, ERR_ARGUMENT, NULL, "it cannot be decompressed") : 0;
}

int add_unpack(struct image_job *job, int file, const char *path, cJSON *made, struct err *err)
{
    AUTO_TAR_READER struct archive *tar = open_reader(file, true);
    AUTO_CLOSE int theirs = -1;
    AUTO_CLOSE int ours = -1;
    struct unpacker_reply reply;
    struct stat status;
    if (!tar)
        return 0;
    if (fstat(file, &status) < 0 || fd_pipe(&theirs, &ours) < 0)
        return err_errno(err, NULL, "cannot make a pipe");
    struct unpacker_order order = {.verb = UNPACKER_UNPACK,
                                   .bytes_left = job->settings.max_size,
                                   .expansion_limit = install_expansion_limit(job, status.st_size),
                                   .files_left = job->settings.max_files};
    uuid_generate(order.name);
    unpacker_send(job->unpacker, &order, theirs);
    fd_close(&theirs);
    int sent = send_tar(file, ours, err);
    fd_close(&ours);
    if (unpacker_receive(job->unpacker, &reply, err) < 0 || sent < 0)
        return err->code == ERR_ARGUMENT ? err_hint(err, "Make the archive again, or COPY it.")
                                         : -1;
    if (reply.squashed)
        events_log(&job->events, LOG_WARNING,
                   "%" PRId64 " of the archive's files have an owner or group that does not exist "
                   "here, and belong to root instead",
                   reply.squashed);
    if (renameat(job->staging, order.name, job->store.fd, path) < 0)
        return err_errno(err, NULL, "cannot keep its files");
    json_add_string(made, NULL, path);
    return 0;
}
