#include "download.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/path.h"
#include "cowfold/spec/reference.h"
#include "step_sandbox.h"

#define SIZE_USUAL_MAX (64 * GIB)
#define REPORT_MAX 600

struct transfer {
    int file;
    int64_t room;
    struct hash hash;
    struct buf report; /* the time of the file's last change, or what went wrong */
};

static void transfer_done(struct transfer *transfer)
{
    fd_close(&transfer->file);
    buf_done(&transfer->report);
}

void download_done(struct download *download)
{
    free(download->draft);
    free(download->name);
}

static int take(void *taker, size_t stream, const char *data, size_t length, struct err *err)
{
    struct transfer *transfer = taker;
    if (stream > 0) {
        buf_add(&transfer->report, data, transfer->report.length < REPORT_MAX ? length : 0);
        return 0;
    }
    transfer->room -= (int64_t)length;
    if (transfer->room < 0)
        return err_set(err, ERR_POLICY, "Raise --disk or --max-image-size.",
                       "it is larger than the limit");
    hash_bytes(&transfer->hash, data, length);
    if (fd_write_all(transfer->file, data, length) < 0)
        return err_errno(err, NULL, "cannot write it to the store");
    return 0;
}

static char *name_of(const char *url)
{
    AUTO_FREE char *bare = string_copy_n(url, strcspn(url, "?#"));
    const char *path = strchr(strstr(bare, "//") + 2, '/');
    const char *name = path ? path_name(path) : "";
    return string_copy(name[strspn(name, ".")] ? name : "__unnamed__");
}

static int run_helper(struct builder *builder, const char *url, struct transfer *transfer,
                      struct err *err)
{
    AUTO_STEP_SANDBOX struct step_sandbox sandbox = step_sandbox_new(builder);
    image_host(&sandbox.image);
    sandbox.take = take;
    sandbox.taker = transfer;
    sandbox.input = runtime_load_helper("cowfold-image", err);
    STRV_ADD(&sandbox.job.argv, "/proc/self/fd/0", "--fetch", url);
    if (sandbox.input < 0 || step_sandbox_run(builder, &sandbox, err) < 0)
        return -1;
    const char *report = buf_text(&transfer->report);
    int result = step_sandbox_check(&sandbox, err);
    if (result == 0 || !*report)
        return result;
    return err_set(err, ERR_SYSTEM, "Check the URL, and the build's network options.", "%.*s",
                   (int)strcspn(report, "\n"), report);
}

int download_fetch(struct builder *builder, const char *url, const char *checksum,
                   struct download *download, struct err *err)
{
    const struct settings *settings = builder->request->settings;
    int64_t room = settings->pull.max_size ? settings->pull.max_size : SIZE_USUAL_MAX;
    if (settings->limits.disk && settings->limits.disk < room)
        room = settings->limits.disk;
    AUTO(transfer_done) struct transfer transfer = {-1, room, .hash = hash_begin(NULL)};
    download->name = name_of(url);
    download->draft = builder_draft(builder, err);
    if (!download->draft)
        return -1;
    transfer.file =
        openat(builder->store->fd, download->draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (transfer.file < 0 || idmap_give(&builder->store->map, transfer.file, "") < 0)
        return err_errno(err, NULL, "cannot make a file in the store");
    AUTO_FREE char *shown = plan_show_url(url);
    if (run_helper(builder, url, &transfer, err) < 0)
        return err_prefix(err, "cannot fetch '%s'", shown);
    download->modified = (time_t)strtoll(buf_text(&transfer.report), NULL, 10);
    download->digest = hash_end(&transfer.hash);
    if (checksum && !text_equal(checksum + strlen(DIGEST_PREFIX), download->digest.hex))
        return err_set(err, ERR_POLICY, "If the file was meant to change, update --checksum.",
                       "'%s' has the digest " DIGEST_PREFIX "%s, and not %s", shown,
                       download->digest.hex, checksum);
    return 0;
}
