#include "image_job.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "cowfold/base/clock.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/spawn.h"
#include "cowfold/base/text.h"
#include "cowfold/base/uuid.h"
#include "cowfold/spec/platform.h"
#include "cowfold/store/image.h"
#include "layer/unpacker.h"

#define PROGRESS_FILE "progress"
#define CLAIM_INTERVAL 20

int image_job_prepare(struct image_job *job, struct err *err)
{
    /* What killed jobs left may be what fills the disk. */
    if (store_collect(&job->store, err) < 0)
        events_log(&job->events, LOG_WARNING, "%s", err->cause);
    job->staging = store_make_temp(NULL, &job->store, &job->staging_path, err);
    if (job->staging < 0)
        return -1;
    job->unpacker = unpacker_start(&job->store.map, job->staging, &job->unpacker_pid, err);
    if (job->unpacker < 0)
        return -1;
    /* A claim locks one byte of a file that is always there, so it leaves nothing behind. */
    job->claims = openat(job->store.fd, "format", O_RDWR | O_CLOEXEC);
    if (job->claims < 0)
        return err_errno(err, NULL, "cannot write to the store '%s'", job->store.path);
    job->events.shared = openat(job->staging, PROGRESS_FILE, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    job->layers = store_lock(&job->store, "layers", LOCK_SH, err);
    return job->layers < 0 ? -1 : 0;
}

void image_job_done(struct image_job *job)
{
    fd_close(&job->layers);
    fd_close(&job->claims);
    fd_close(&job->events.shared);
    fd_close(&job->unpacker);
    if (job->unpacker_pid > 0)
        spawn_wait(job->unpacker_pid);
    if (job->staging_path)
        file_remove_tree(job->store.fd, job->staging_path, &(struct err){0});
    fd_close(&job->staging);
    free(job->staging_path);
    free(job->platform);
    args_done(pull_settings_args, &job->settings);
    store_close(&job->store);
}

static int lock_byte(const struct image_job *job, const char *key, short type)
{
    struct flock byte = {
        .l_type = type, .l_start = (off_t)(text_hash(TEXT_HASH_START, key) >> 2), .l_len = 1};
    return fcntl(job->claims, F_OFD_SETLK, &byte);
}

/* Whoever has a claim links its progress file under this name. */
static char *claim_name(const char *key)
{
    return string_format("claim-%016" PRIx64, text_hash(TEXT_HASH_START, key));
}

/* Returns whether the holder has got as far as its layers. */
static bool show_holder(struct image_job *job, const char *name)
{
    AUTO_STRV struct strv others = {0};
    struct progress progress = {0};
    file_list(job->store.fd, "tmp", &others, &(struct err){0});
    STRV_FOREACH (other, &others) {
        AUTO_FREE char *path = string_format("tmp/%s/%s", other, name);
        AUTO_CLOSE int fd = fd_open_beneath(job->store.fd, path, O_RDONLY | O_NONBLOCK, 0);
        if (fd >= 0 && fd_read_full(fd, &progress, sizeof progress) == sizeof progress)
            break;
    }
    events_set_progress(&job->events, &progress);
    return progress.total > 0;
}

int image_job_claim(struct image_job *job, const char *key, struct err *err)
{
    AUTO_FREE char *name = claim_name(key);
    bool waited = false;
    for (; lock_byte(job, key, F_WRLCK) < 0; waited = true) {
        if (errno != EAGAIN && errno != EACCES)
            return err_errno(err, NULL, "cannot lock the store '%s'", job->store.path);
        if (!waited)
            events_begin_progress(&job->events, "Waiting for another pull of this image", 0,
                                  CLAIM_INTERVAL);
        if (show_holder(job, name))
            job->deadline = 0;
        if (job->deadline && clock_now() > job->deadline)
            return err_set(err, ERR_TIMEOUT, "Check the network.",
                           "another pull of it is still waiting for the registry");
        poll(NULL, 0, CLAIM_INTERVAL);
    }
    /* Without it, those who wait only lack the figures. */
    if (linkat(job->staging, PROGRESS_FILE, job->staging, name, 0) < 0)
        events_log(&job->events, LOG_DEBUG, "cannot share this pull's progress");
    return 0;
}

void image_job_release(struct image_job *job, const char *key)
{
    AUTO_FREE char *name = claim_name(key);
    unlinkat(job->staging, name, 0);
    lock_byte(job, key, F_UNLCK);
}

int image_job_check_platform(const struct image_job *job, const char *platform, struct err *err)
{
    if (job->settings.platform ? platform_fit(job->platform, platform)
                               : platform_is_native(platform))
        return 0;
    return err_set(err, ERR_ARGUMENT, FOREIGN_HINT,
                   "it is for %s, a foreign architecture, not for %s", platform, job->platform);
}

int image_job_spool(const struct image_job *job, struct err *err)
{
    char name[UUID_SIZE];
    uuid_generate(name);
    AUTO_CLOSE int fd = openat(job->staging, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 || unlinkat(job->staging, name, 0) < 0)
        return err_errno(err, NULL, "cannot make a file in the store '%s'", job->store.path);
    return fd_take(&fd);
}

int image_job_spool_text(const struct image_job *job, const char *text, struct err *err)
{
    AUTO_CLOSE int fd = image_job_spool(job, err);
    if (fd >= 0 && fd_write_all(fd, text, strlen(text)) < 0)
        return err_errno(err, NULL, "cannot write to the store '%s'", job->store.path);
    return fd_take(&fd);
}
