#include "copy.h"

#include <errno.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/log.h"
#include "cowfold/base/text.h"

void copy_done(struct copy *copy)
{
    string_set(&copy->sandbox, NULL);
    job_done(&copy->job);
}

static void warn_skipped(const char *path)
{
    log_line(LOG_WARNING, "left out '%s': it is a device, FIFO or socket", path);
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

/* Returns 1 if the directory that a glob was to search is not there. */
static int check_helper(const struct copy *copy, struct running_job *running, struct err *err)
{
    AUTO_JOB_RESULT struct job_result result = {0};
    if (job_receive(NULL, running, &result, NULL, err) < 0)
        return -1;
    if (result.failure.step == STEP_FILE) {
        char path[PATH_MAX] = "";
        fd_read_full(running->output[1], path, sizeof path - 1);
        errno = (int)result.failure.error;
        if (copy->stream.glob && (errno == ENOENT || errno == ENOTDIR) &&
            text_equal(path, copy->source))
            return 1;
        return explain(copy->outward, copy->sandbox, path, err);
    }
    if (job_check(&copy->job, &result, err) < 0)
        return -1;
    if (result.exit_code == 0)
        return 0;
    return err_set(err, ERR_SYSTEM, "Check --timeout, and the limits that `cowfold inspect` shows.",
                   "the copy %s", result.timed_out ? "took too long" : "was killed in the sandbox");
}

int copy_out(struct copy *copy, struct runtime *runtime, const char *id, struct err *err)
{
    AUTO_RUNNING_JOB(running);
    if (job_start(NULL, runtime, id, &copy->job, -1, &running, err) < 0)
        return -1;
    copy->stream.fd = running.output[0];
    copy->stream.skipped = warn_skipped;
    int received = copy->stream.glob
                       ? tree_stream_receive_into(&copy->stream, copy->dir, copy->destination)
                       : tree_stream_receive(&copy->stream, copy->source, copy->destination);
    int error = received < 0 ? errno : 0;
    /* If the stream broke off, the helper knows why. One that garbled it must not wait for us. */
    if (error == 0 || error == EBADMSG) {
        job_close_output(&running, 0);
        int checked = check_helper(copy, &running, err);
        if (checked != 0)
            return checked < 0 ? -1 : 0;
    }
    errno = error;
    return error ? explain(false, NULL, copy->stream.path, err) : 0;
}

int copy_in(struct copy *copy, struct runtime *runtime, const char *id, struct err *err)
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
    copy->stream.skipped = warn_skipped;
    int error = tree_stream_send(&copy->stream, copy->source) < 0 ? errno : 0;
    fd_close(&ours);
    /* Also after our own failure, so that the helper can remove the file that it had begun. */
    int result = check_helper(copy, &running, err);
    if (error == 0 || (error == EPIPE && result < 0))
        return result;
    errno = error;
    return explain(true, NULL, copy->stream.path, err);
}
