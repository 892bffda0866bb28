/* cowfold-image: the helper that pulls, pushes, imports and exports images, so that cowfold itself
 * starts without the libraries for HTTP, TLS and archives. src/client/pull.c is the other end. */
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "add/add.h"
#include "cowfold/base/clock.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/text.h"
#include "cowfold/spec/platform.h"
#include "cowfold/spec/reference.h"
#include "oci/commit.h"
#include "oci/export.h"
#include "oci/import.h"
#include "registry/account.h"
#include "registry/pull.h"
#include "registry/push.h"

#define ORDER_FD 3

static cJSON *read_order(struct err *err)
{
    AUTO_CLOSE int fd = ORDER_FD;
    AUTO_BUF struct buf text = {0};
    if (file_read_fd(fd, "the order", 16 * MIB, &text, err) < 0)
        return NULL;
    return json_parse_own(buf_text(&text), text.length, err);
}

static int configure(struct image_job *job, const cJSON *order, struct err *err)
{
    /* Work goes on when a call is cancelled, but not when the whole front is gone. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0) < 0 ||
        getppid() != json_integer(order, "parent", 0))
        return err_set(err, ERR_CANCELLED, "Try again.", "cowfold has ended");
    int64_t patience = json_integer(order, "patience", 0);
    job->deadline = patience ? clock_now() + patience : 0;
    job->public_only = json_bool(order, "publicOnly");
    const struct pull_settings usual = {
        .max_size = 64 * GIB, .max_files = 4000000, .max_expansion = 200};
    job->settings = usual;
    if (args_apply(pull_settings_args, json_get(order, "settings"), ARGS_FROM_RECORD,
                   &job->settings, err) < 0)
        return -1;
    /* These say what may come in, and do not bear on what leaves. */
    if (json_get(order, "images") || json_get(order, "image")) {
        job->settings.max_size = usual.max_size;
        job->settings.max_files = usual.max_files;
        string_set(&job->settings.platform, NULL);
    }
    job->platform = platform_parse(job->settings.platform, err);
    return job->platform ? 0 : -1;
}

static int obey(struct image_job *job, const cJSON *order, cJSON *entries, struct err *err)
{
    const char *action = json_string(order, "action");
    const char *reference = json_string(order, "reference");
    const char *name = json_string(order, "name");
    AUTO_REFERENCE struct reference checked = {0};
    enum import_mode mode = text_equal(action, "import") ? IMPORT_ALL : IMPORT_ONE;
    if (mode == IMPORT_ALL && name && reference_parse_name(name, &checked, err) < 0)
        return -1;
    if (text_equal(action, "login"))
        return account_login(job, reference, json_string(order, "user"),
                             json_string(order, "password"), entries, err);
    if (text_equal(action, "logout"))
        return account_logout(job, reference, entries, err);
    if (store_open(json_string(order, "store"), &job->store, err) < 0 ||
        image_job_prepare(job, err) < 0)
        return -1;
    if (text_equal(action, "unpack"))
        return add_unpack(job, STDIN_FILENO, name, entries, err);
    if (text_equal(action, "pull"))
        return pull_image(job, reference, entries, err);
    if (text_equal(action, "push"))
        return push_image(job, json_get(order, "image"), reference, entries, err);
    if (text_equal(action, "commit"))
        return commit_image(job, order, entries, err);
    if (text_equal(action, "export"))
        return export_images(job, json_get(order, "images"), STDIN_FILENO, err);
    if (import_images(job, STDIN_FILENO, mode, name, entries, err) < 0)
        return err_prefix(err, "cannot import '%s'", reference);
    return 0;
}

/* An image of many layers needs a descriptor for each, and one for each level of a deep path. */
static void allow_descriptors(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

int main(int argc, char **argv)
{
    if (argc == 3 && text_equal(argv[1], "--fetch"))
        return add_fetch(argv[2]);
    if (argc != 2 || !text_equal(argv[1], "--order")) {
        fputs("cowfold-image is run by cowfold. Use `cowfold image`: see cowfold-image(1).\n",
              stderr);
        return 2;
    }
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    allow_descriptors();
    struct image_job job = {.store.fd = -1,
                            .staging = -1,
                            .unpacker = -1,
                            .claims = -1,
                            .layers = -1,
                            .events = {.lock = PTHREAD_MUTEX_INITIALIZER, .shared = -1}};
    struct err err = {0};
    AUTO_JSON cJSON *order = read_order(&err);
    AUTO_JSON cJSON *entries = json_array();
    bool succeeded =
        order && configure(&job, order, &err) == 0 && obey(&job, order, entries, &err) == 0;
    /* First, so that the store is tidy by the time the front goes on. */
    image_job_done(&job);
    events_end(&job.events, succeeded ? entries : NULL, &err);
    return !succeeded;
}
