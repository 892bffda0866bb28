#include "image_job.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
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
#include "oci/manifest.h"

#define PROGRESS_FILE "progress"
#define CLAIM_INTERVAL 20

int errand_prepare(struct errand *errand, struct err *err)
{
    /* What killed errands left may be what fills the disk. */
    if (store_collect(&errand->store, err) < 0)
        report_log(&errand->report, LOG_WARNING, "%s", err->cause);
    errand->staging = store_make_temp(&errand->store, &errand->staging_path, err);
    if (errand->staging < 0)
        return -1;
    errand->unpacker =
        unpacker_start(&errand->store.map, errand->staging, &errand->unpacker_pid, err);
    if (errand->unpacker < 0)
        return -1;
    /* A claim locks one byte of a file that is always there, so it leaves nothing behind. */
    errand->claims = openat(errand->store.fd, "format", O_RDWR | O_CLOEXEC);
    if (errand->claims < 0)
        return err_errno(err, NULL, "cannot write to the store '%s'", errand->store.path);
    errand->report.shared =
        openat(errand->staging, PROGRESS_FILE, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    errand->layers = store_lock(&errand->store, "layers", LOCK_SH, err);
    return errand->layers < 0 ? -1 : 0;
}

void errand_done(struct errand *errand)
{
    fd_close(&errand->layers);
    fd_close(&errand->claims);
    fd_close(&errand->report.shared);
    fd_close(&errand->unpacker);
    if (errand->unpacker_pid > 0)
        spawn_wait(errand->unpacker_pid);
    if (errand->staging_path)
        file_remove_tree(errand->store.fd, errand->staging_path, &(struct err){0});
    fd_close(&errand->staging);
    free(errand->staging_path);
    free(errand->platform);
    args_done(pull_settings_args, &errand->settings);
    store_close(&errand->store);
}

static int lock_byte(const struct errand *errand, const char *key, short type)
{
    struct flock byte = {
        .l_type = type, .l_start = (off_t)(text_hash(TEXT_HASH_START, key) >> 2), .l_len = 1};
    return fcntl(errand->claims, F_OFD_SETLK, &byte);
}

/* Whoever has a claim links its progress file under this name. */
static char *claim_name(const char *key)
{
    return string_format("claim-%016" PRIx64, text_hash(TEXT_HASH_START, key));
}

/* Returns whether the holder has got as far as its layers. */
static bool show_holder(struct errand *errand, const char *name)
{
    AUTO_STRV struct strv others = {0};
    struct progress progress = {0};
    file_list(errand->store.fd, "tmp", &others, &(struct err){0});
    STRV_FOREACH (other, &others) {
        AUTO_FREE char *path = string_format("tmp/%s/%s", other, name);
        AUTO_CLOSE int fd = fd_open_beneath(errand->store.fd, path, O_RDONLY | O_NONBLOCK, 0);
        if (fd >= 0 && fd_read_full(fd, &progress, sizeof progress) == sizeof progress)
            break;
    }
    report_set(&errand->report, &progress);
    return progress.total > 0;
}

int errand_claim(struct errand *errand, const char *key, struct err *err)
{
    AUTO_FREE char *name = claim_name(key);
    bool waited = false;
    for (; lock_byte(errand, key, F_WRLCK) < 0; waited = true) {
        if (errno != EAGAIN && errno != EACCES)
            return err_errno(err, NULL, "cannot lock the store '%s'", errand->store.path);
        if (!waited)
            report_begin(&errand->report, "Waiting for another pull of this image", 0,
                         CLAIM_INTERVAL);
        if (show_holder(errand, name))
            errand->deadline = 0;
        if (errand->deadline && clock_now() > errand->deadline)
            return err_set(err, ERR_TIMEOUT, "Check the network.",
                           "another pull of it is still waiting for the registry");
        poll(NULL, 0, CLAIM_INTERVAL);
    }
    /* Without it, those who wait only lack the figures. */
    if (linkat(errand->staging, PROGRESS_FILE, errand->staging, name, 0) < 0)
        report_log(&errand->report, LOG_DEBUG, "cannot share this pull's progress");
    return 0;
}

void errand_release(struct errand *errand, const char *key)
{
    AUTO_FREE char *name = claim_name(key);
    unlinkat(errand->staging, name, 0);
    lock_byte(errand, key, F_UNLCK);
}

int errand_check_platform(const struct errand *errand, const char *platform, struct err *err)
{
    if (errand->settings.platform ? platform_fit(errand->platform, platform)
                                  : platform_is_native(platform))
        return 0;
    return err_set(err, ERR_ARGUMENT, FOREIGN_HINT,
                   "it is for %s, a foreign architecture, not for %s", platform, errand->platform);
}

int errand_spool(const struct errand *errand, struct err *err)
{
    char name[UUID_SIZE];
    uuid_generate(name);
    AUTO_CLOSE int fd = openat(errand->staging, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0 || unlinkat(errand->staging, name, 0) < 0)
        return err_errno(err, NULL, "cannot make a file in the store '%s'", errand->store.path);
    return fd_take(&fd);
}
