#include "repack.h"

#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>
#include <zlib.h>

#include "../layer/tar.h"
#include "../layer/unpacker.h"
#include "cowfold/base/fd.h"
#include "original.h"

#define CHUNK_SIZE (256 * KIB)

int repack_stack(const struct image_job *job, char *const *paths, size_t count, struct err *err)
{
    for (size_t i = 0; i < count; i++) {
        AUTO_CLOSE int root = fd_open_beneath(job->store.fd, paths[i], O_PATH | O_DIRECTORY, 0);
        if (root < 0)
            return err_errno(err, NULL, "cannot open '%s' in the store", paths[i]);
        if (unpacker_ask(job->unpacker, UNPACKER_STACK, root, err) < 0)
            return -1;
    }
    return 0;
}

static int pack_failed(struct err *err)
{
    return err_errno(err, NULL, "cannot pack a layer in the store");
}

/* Copies to `gzip`, or else to `out`, or else nowhere. `repack` is NULL if nothing is counted. */
static int64_t drain(struct repack *repack, int in, gzFile gzip, int out, char sum[DIGEST_SIZE],
                     struct err *err)
{
    AUTO_DIGEST struct digest digest = {0};
    AUTO_FREE char *chunk = memory_new(CHUNK_SIZE);
    int64_t size = 0;
    for (ssize_t got; (got = fd_read_full(in, chunk, CHUNK_SIZE)) != 0; size += got) {
        if (got < 0 || (gzip ? gzwrite(gzip, chunk, (unsigned)got) != got
                             : out >= 0 && fd_write_all(out, chunk, (size_t)got) < 0))
            return pack_failed(err);
        if (repack && repack->size + size + got > repack->job->settings.max_size)
            return err_set(err, ERR_POLICY, "Copy the large files out with `cowfold cp` instead.",
                           "the layers would be larger than the limit of %" PRId64 " GiB",
                           repack->job->settings.max_size / GIB);
        digest_add(&digest, chunk, (size_t)got);
    }
    if (repack)
        repack->size += size;
    digest_finish(&digest, sum);
    return size;
}

static cJSON *take_plain(struct repack *repack, int pipe, int out, struct err *err)
{
    char diff_id[DIGEST_SIZE];
    int64_t size = drain(repack, pipe, NULL, out, diff_id, err);
    if (size < 0)
        return NULL;
    cJSON *blob = original_descriptor(MEDIA_TAR, diff_id, size);
    json_add_string(blob, "diffId", diff_id);
    return blob;
}

static cJSON *take_compressed(struct repack *repack, int pipe, int out, struct err *err)
{
    char diff_id[DIGEST_SIZE];
    char digest[DIGEST_SIZE];
    int copy = fcntl(out, F_DUPFD_CLOEXEC, 0);
    if (copy < 0) {
        pack_failed(err);
        return NULL;
    }
    gzFile gzip = memory_check(gzdopen(copy, "wb"));
    int64_t size = drain(repack, pipe, gzip, -1, diff_id, err);
    if ((gzclose(gzip) != Z_OK || lseek(out, 0, SEEK_SET) < 0) && size >= 0)
        size = pack_failed(err);
    size = size < 0 ? -1 : drain(NULL, out, NULL, -1, digest, err);
    if (size < 0)
        return NULL;
    cJSON *blob = original_descriptor(MEDIA_TAR "+gzip", digest, size);
    json_add_string(blob, "diffId", diff_id);
    return blob;
}

cJSON *repack_layer(struct repack *repack, char *const *paths, size_t count, int64_t epoch,
                    bool compress, int out, struct err *err)
{
    const struct image_job *job = repack->job;
    const struct unpacker_order order = {
        .verb = UNPACKER_PACK, .fold = count, .clamps = epoch >= 0, .epoch = epoch};
    struct unpacker_reply reply;
    AUTO_CLOSE int ours = -1, theirs = -1;
    if (fd_pipe(&ours, &theirs) < 0) {
        err_errno(err, NULL, "cannot make a pipe");
        return NULL;
    }
    fcntl(ours, F_SETPIPE_SZ, (int)MIB);
    unpacker_send(job->unpacker, &order, theirs);
    fd_close(&theirs);
    AUTO_JSON cJSON *blob = (compress ? take_compressed : take_plain)(repack, ours, out, err);
    if (!blob || unpacker_receive(job->unpacker, &reply, err) < 0)
        return NULL;
    repack->counts = reply.packed;
    /* A tree is renamed before it is deleted, so one that is still in its place was read whole. */
    for (size_t i = 0; i < count; i++)
        if (faccessat(job->store.fd, paths[i], F_OK, 0) < 0) {
            err_errno(err, "Do not remove it meanwhile.", "a layer went while it was packed");
            return NULL;
        }
    return TAKE(blob);
}

void repack_warn(const struct repack *repack, const char *whole)
{
    struct events *events = &repack->job->events;
    const struct pull_settings *limits = &repack->job->settings;
    const struct pack_counts *packed = &repack->counts;
    int64_t size = repack->size + packed->holes;
    if (packed->paths_dropped)
        events_log(events, LOG_WARNING,
                   "%s leaves out %" PRId64 " of the paths, which begin with " TAR_WHITEOUT
                   " or are too long or too deep for an image; the first is '%s'",
                   whole, packed->paths_dropped, packed->first_dropped);
    if (packed->xattrs_dropped)
        events_log(events, LOG_WARNING,
                   "%s leaves out %" PRId64 " of the extended attributes, which are too "
                   "large or have names that a tar cannot carry",
                   whole, packed->xattrs_dropped);
    if (size > limits->max_size)
        events_log(events, LOG_WARNING,
                   "holes in files count towards an image's size, so import %s with "
                   "--max-image-size %" PRId64 "g",
                   whole, (size + GIB - 1) / GIB);
    if (packed->files > limits->max_files)
        events_log(events, LOG_WARNING, "import %s with --max-image-files %" PRId64, whole,
                   packed->files);
}
