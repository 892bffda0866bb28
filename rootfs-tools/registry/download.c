#include "download.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../oci/install.h"
#include "../oci/original.h"
#include "cowfold/base/fd.h"

#define WORKERS 4
#define CHUNK_SIZE (256 * KIB)

struct download {
    struct downloads *all;
    struct download *original; /* itself, unless an earlier layer is the same blob */
    size_t last_use;
    struct digest digest;
    int fd;
    /* Under the lock. */
    int64_t length;
    bool ended;
    bool failed;
    struct err failure;
};

struct downloads {
    struct registry *registry;
    struct image_job *job;
    const struct manifest *manifest;
    struct download *layers;
    atomic_size_t next;
    pthread_t workers[WORKERS];
    size_t worker_count;
    pthread_mutex_t lock;
    pthread_cond_t changed;
};

static int keep(void *receiver, const char *data, size_t length, struct err *err)
{
    struct download *download = receiver;
    struct downloads *all = download->all;
    if (fd_write_all(download->fd, data, length) < 0)
        return err_errno(err, NULL, "cannot write it to the store");
    pthread_mutex_lock(&all->lock);
    download->length += (int64_t)length;
    pthread_mutex_unlock(&all->lock);
    pthread_cond_broadcast(&all->changed);
    digest_add(&download->digest, data, length);
    events_add_progress(&all->job->events, (int64_t)length, 0);
    return 0;
}

static int fetch(struct download *download, CURL *curl, const struct blob *blob, struct err *err)
{
    char actual[DIGEST_SIZE];
    download->fd = image_job_spool(download->all->job, err);
    if (download->fd < 0 ||
        registry_fetch_blob(download->all->registry, curl, blob, keep, download, err) < 0)
        return -1;
    digest_finish(&download->digest, actual);
    return digest_check("it", blob->digest, actual, err);
}

static void *work(void *opaque)
{
    struct downloads *all = opaque;
    AUTO_CURL CURL *curl = http_new();
    for (size_t i;
         !all->registry->endpoint.stop && (i = all->next++) < all->manifest->layer_count;) {
        struct download *download = &all->layers[i];
        if (download->original != download) {
            events_add_progress(&all->job->events, all->manifest->layers[i].size, 0);
            continue;
        }
        bool failed = fetch(download, curl, &all->manifest->layers[i], &download->failure) < 0;
        pthread_mutex_lock(&all->lock);
        download->ended = true;
        download->failed = failed;
        pthread_mutex_unlock(&all->lock);
        pthread_cond_broadcast(&all->changed);
    }
    return NULL;
}

static int begin(void *source, size_t first, struct err *err)
{
    struct downloads *all = source;
    const struct blob *blobs = all->manifest->layers;
    for (size_t i = first; i < all->manifest->layer_count; i++) {
        size_t same = first;
        while (strcmp(blobs[same].digest, blobs[i].digest) != 0)
            same++;
        all->layers[i].original = &all->layers[same];
        all->layers[same].last_use = i;
    }
    all->next = first;
    all->job->deadline = 0;
    for (; all->worker_count < WORKERS && first + all->worker_count < all->manifest->layer_count;
         all->worker_count++) {
        errno = pthread_create(&all->workers[all->worker_count], NULL, work, all);
        if (errno)
            return err_errno(err, NULL, "cannot start a thread");
    }
    return 0;
}

/* Waits until the download is longer than `offset` or has ended, and returns its length. */
static int64_t wait_beyond(struct download *download, int64_t offset, struct err *err)
{
    pthread_mutex_lock(&download->all->lock);
    while (download->length <= offset && !download->ended)
        pthread_cond_wait(&download->all->changed, &download->all->lock);
    int64_t length = download->failed ? -1 : download->length;
    pthread_mutex_unlock(&download->all->lock);
    if (length < 0)
        *err = download->failure;
    return length;
}

static int send_layer(void *source, size_t layer, int pipe, struct err *err)
{
    struct downloads *all = source;
    struct download *download = all->layers[layer].original;
    for (off64_t offset = 0;;) {
        int64_t left = wait_beyond(download, offset, err) - offset;
        if (left <= 0)
            return left < 0 ? -1 : 0;
        ssize_t sent = splice(download->fd, &offset, pipe, NULL,
                              (size_t)(left < CHUNK_SIZE ? left : CHUNK_SIZE), 0);
        if (sent <= 0)
            return errno == EPIPE ? 0 : err_errno(err, NULL, "cannot read it back");
        events_add_progress(&all->job->events, 0, sent);
    }
}

static int verify_layer(void *source, size_t layer, struct err *err)
{
    struct downloads *all = source;
    struct download *download = all->layers[layer].original;
    if (wait_beyond(download, INT64_MAX, err) < 0)
        return -1;
    /* A blob that is named twice was fetched once, so only that size was checked. */
    struct blob *blob = &all->manifest->layers[layer];
    if (download->length == blob->size &&
        original_media_type(download->fd, 0, &blob->media_type, err) < 0)
        return -1;
    if (download->last_use == layer)
        fd_close(&download->fd);
    return 0;
}

int download_stage(struct registry *registry, const struct manifest *manifest, struct err *err)
{
    AUTO_FREE struct download *layers = memory_new((manifest->layer_count + 1) * sizeof *layers);
    AUTO_FREE char *title = string_format("Pulling %s", registry->endpoint.reference->name);
    struct downloads all = {.registry = registry,
                            .job = registry->endpoint.job,
                            .manifest = manifest,
                            .layers = layers,
                            .lock = PTHREAD_MUTEX_INITIALIZER,
                            .changed = PTHREAD_COND_INITIALIZER};
    const struct layer_source source = {.begin = begin,
                                        .send = send_layer,
                                        .verify = verify_layer,
                                        .context = &all,
                                        .title = title};
    for (size_t i = 0; i < manifest->layer_count; i++)
        layers[i] = (struct download){.all = &all, .fd = -1};
    int result = install_stage(all.job, manifest, &source, err);
    registry->endpoint.stop = true;
    for (size_t i = 0; i < all.worker_count; i++)
        pthread_join(all.workers[i], NULL);
    for (size_t i = 0; i < manifest->layer_count; i++) {
        fd_close(&layers[i].fd);
        digest_done(&layers[i].digest);
    }
    return result;
}
