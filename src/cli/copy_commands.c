/* cp. One end of a tree stream is here, and the other is a file helper in the sandbox. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "command.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/log.h"
#include "cowfold/base/text.h"
#include "cowfold/client/job.h"
#include "cowfold/layer/tree_stream.h"
#include "cowfold/proto/init_protocol.h"

#define USAGE "Write one side as SANDBOX:PATH. Put ./ before a host path that has a colon."

struct copy_flags {
    bool follow;
    char *user;
    int64_t timeout;
};

static const struct arg copy_args[] = {
    {ARG("follow-link", ARG_BOOL, struct copy_flags, follow), .letter = 'L',
     .help = "If SRC is a link, copy what it leads to."},
    {ARG("user", ARG_STRING, struct copy_flags, user), .letter = 'u', .value = "USER[:GROUP]",
     .help = "Read or write as this user of the sandbox."},
    {ARG("timeout", ARG_DURATION, struct copy_flags, timeout), .value = "DURATION", .max = 1e12,
     .help = "Give up after this long."},
    {0},
};

struct copy {
    bool outward;
    const char *source; /* without the sandbox's name */
    const char *destination;
    char *sandbox;
    struct job job;
    struct tree_stream stream;
};

static void copy_done(struct copy *copy)
{
    string_set(&copy->sandbox, NULL);
    job_done(&copy->job);
}

/* The PATH of SANDBOX:PATH, or NULL for a path of the host. */
static const char *path_inside(const char *operand)
{
    const char *end = operand + strcspn(operand, ":/");
    return *end != ':' || end == operand || operand[0] == '.' ? NULL : end[1] ? end + 1 : ".";
}

static int read_operands(const char *source, const char *destination, struct copy *copy,
                         struct err *err)
{
    const char *from = path_inside(source);
    const char *to = path_inside(destination);
    if (!from == !to)
        return err_set(err, ERR_ARGUMENT, USAGE, "%s of the paths is in a sandbox",
                       from ? "each" : "neither");
    if (text_equal(source, "-") || text_equal(destination, "-"))
        return err_set(err, ERR_ARGUMENT,
                       "Pipe through `cowfold exec -i SANDBOX tar`, or write ./-",
                       "cp does not read or write archives");
    if (strlen(source) >= PATH_MAX || strlen(destination) >= PATH_MAX)
        return err_set(err, ERR_ARGUMENT, "Give a shorter one.", "a path is too long");
    const char *named = from ? source : destination;
    copy->sandbox = string_copy_n(named, strcspn(named, ":"));
    copy->outward = from != NULL;
    copy->source = from ? from : source;
    copy->destination = to ? to : destination;
    return 0;
}

/* Words errno for a path of the host, or of `sandbox`. */
static int explain(bool reading, const char *sandbox, const char *path, struct err *err)
{
    static const struct {
        int number;
        const char *cause;
        const char *hint;
    } known[] = {
        {ENXIO, "it is a device, FIFO or socket", "Name a file or a directory."},
        {ELOOP, "a link is in the way", "Remove it. To follow DEST itself, end it with a slash."},
        {EMLINK, "it lies too many directories deep", "Copy the deep part by itself."},
        {EBADMSG, "the copy was cut short or garbled", "Try again when the sandbox is idle."},
    };
    int number = errno;
    AUTO_FREE char *what = string_format("cannot %s '%s%s%.300s'", reading ? "read" : "write",
                                         sandbox ? sandbox : "", sandbox ? ":" : "", path);
    for (size_t i = 0; i < COUNT(known); i++)
        if (known[i].number == number)
            return err_set(err, ERR_ARGUMENT, known[i].hint, "%s: %s", what, known[i].cause);
    errno = number;
    return err_errno(err,
                     number == EISDIR || number == ENOTDIR
                         ? "A file and a directory cannot replace one another."
                     : number == EACCES && sandbox ? "Copy as another user, such as with -u root."
                     : number == ENOENT ? "Check the path. The directory above DEST must exist."
                                        : NULL,
                     "%s", what);
}

static int check_helper(const struct copy *copy, struct running_job *running, struct err *err)
{
    AUTO_JOB_RESULT struct job_result result = {0};
    if (job_receive(NULL, running, &result, NULL, err) < 0)
        return -1;
    if (result.failure.step == STEP_FILE) {
        char path[PATH_MAX] = "";
        fd_read_full(running->output[1], path, sizeof path - 1);
        errno = (int)result.failure.error;
        return explain(copy->outward, copy->sandbox, path, err);
    }
    if (job_check(&copy->job, &result, err) < 0)
        return -1;
    if (result.exit_code == 0)
        return 0;
    return err_set(err, ERR_SYSTEM, "Check --timeout, and the limits that `cowfold inspect` shows.",
                   "the copy %s", result.timed_out ? "took too long" : "was killed in the sandbox");
}

static int copy_out(struct copy *copy, struct runtime *runtime, const char *id, struct err *err)
{
    AUTO_RUNNING_JOB(running);
    if (job_start(NULL, runtime, id, &copy->job, -1, &running, err) < 0)
        return -1;
    copy->stream.fd = running.output[0];
    int error = tree_stream_receive(&copy->stream, copy->source, copy->destination) < 0 ? errno : 0;
    /* If the stream broke off, the helper knows why. One that garbled it must not wait for us. */
    if (error == 0 || error == EBADMSG) {
        job_close_output(&running, 0);
        if (check_helper(copy, &running, err) < 0)
            return -1;
    }
    errno = error;
    return error ? explain(false, NULL, copy->stream.path, err) : 0;
}

static int copy_in(struct copy *copy, struct runtime *runtime, const char *id, struct err *err)
{
    AUTO_RUNNING_JOB(running);
    AUTO_CLOSE int theirs = -1;
    AUTO_CLOSE int ours = -1;
    if (fd_pipe(&theirs, &ours) < 0)
        return err_errno(err, NULL, "cannot make a pipe");
    if (job_start(NULL, runtime, id, &copy->job, theirs, &running, err) < 0)
        return -1;
    fd_close(&theirs);
    copy->stream.fd = ours;
    int error = tree_stream_send(&copy->stream, copy->source) < 0 ? errno : 0;
    fd_close(&ours);
    /* Also after our own failure, so that the helper can remove the file that it had begun. */
    int result = check_helper(copy, &running, err);
    if (error == 0 || (error == EPIPE && result < 0))
        return result;
    errno = error;
    return explain(true, NULL, copy->stream.path, err);
}

/* With the slashes around it. The sandbox needs no more of a host's path than that. */
static const char *last_name(const char *path)
{
    size_t length = strlen(path);
    while (length > 0 && path[length - 1] == '/')
        length--;
    const char *slash = memrchr(path, '/', length);
    return slash ? slash : path;
}

static void warn_skipped(const char *path)
{
    log_line(LOG_WARNING, "left out '%s': it is a device, FIFO or socket", path);
}

static int cp(struct invocation *invocation, struct err *err)
{
    const struct copy_flags *flags = invocation->flags;
    char *const *operands = invocation->operands.items;
    AUTO_RUNTIME(runtime);
    AUTO_RECORD struct record record = {0};
    AUTO(copy_done)
    struct copy copy = {.job = {.file_helper = true,
                                .user = string_copy(flags->user),
                                .workdir = string_copy(WORKSPACE),
                                .timeout = flags->timeout},
                        .stream.skipped = warn_skipped};
    if (read_operands(operands[0], operands[1], &copy, err) < 0) {
        log_fatal(err);
        return EXIT_USAGE;
    }
    /* The stream below would wait for ever for a helper that never starts. */
    if (cli_find_sandbox(invocation, copy.sandbox, &runtime, &record, err) < 0 ||
        ask_to_wake(NULL, &runtime, record.id, err) < 0)
        return -1;
    if (copy.outward) {
        STRV_ADD(&copy.job.argv, "send", copy.source, flags->follow ? "follow" : NULL);
        return copy_out(&copy, &runtime, record.id, err);
    }
    STRV_ADD(&copy.job.argv, "receive", last_name(operands[0]), copy.destination);
    copy.stream.follow = flags->follow;
    return copy_in(&copy, &runtime, record.id, err);
}

const struct command copy_commands[] = {
    {.name = "cp",
     .operands = "SRC DEST",
     .summary = "Copy a file or a directory to or from a sandbox. One side is SANDBOX:PATH.",
     .flags = copy_args,
     .flags_size = sizeof(struct copy_flags),
     .min_operands = 2,
     .max_operands = 2,
     .run = cp},
    {0},
};
