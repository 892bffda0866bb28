/* The report's file: its place is secured before the job starts, and filled after it ends. */
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/log.h"
#include "cowfold/base/path.h"
#include "job_report.h"

#define REPORT_VERSION 1

/* The directory is held from now on, so a job with a writable bind cannot turn it into a link. */
static int open_directory(const char *path, struct err *err)
{
    const char *hint = "Give --report a file in a directory that you can write to.";
    const char *name = path_name(path);
    struct stat status;
    AUTO_FREE char *parent = string_format("%.*s.", (int)(name - path), path);
    AUTO_FREE char *probe = string_format(".cowfold-%d", getpid());
    AUTO_CLOSE int dir = open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC);
    bool exists = dir >= 0 && fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) == 0;
    if (!exists && (dir < 0 || errno != ENOENT))
        return err_errno(err, hint, "cannot write the report '%s'", path);
    /* The report is renamed into place, which would replace a link or a device. */
    if (exists && !S_ISREG(status.st_mode))
        return err_set(err, ERR_ARGUMENT, hint, "the report '%s' is not a regular file", path);
    if (file_replace(dir, probe, "\n", 1, false, err) < 0) {
        errno = err->number;
        return err_errno(err, hint, "cannot write the report '%s'", path);
    }
    unlinkat(dir, probe, 0);
    return fd_take(&dir);
}

int job_report_open(struct job_report *job_report, const struct job_report_settings *asked,
                    struct err *err)
{
    job_report->asked = asked;
    if (!asked->report && !asked->only_write.items && !asked->fail_on_denied &&
        !asked->apply.count && !asked->artifacts.count)
        return 0;
    job_report->document = json_object();
    if (artifacts_open(&job_report->artifacts, &asked->artifacts, err) < 0)
        return -1;
    if (asked->report)
        job_report->dir = open_directory(asked->report, err);
    return asked->report && job_report->dir < 0 ? -1 : 0;
}

/* A job with a writable bind may have moved the directory, and left a forgery in its place. */
static int check_in_place(const struct job_report *job_report, const char *name, struct err *err)
{
    struct stat ours, found;
    if (fstatat(job_report->dir, name, &ours, AT_SYMLINK_NOFOLLOW) == 0 &&
        lstat(job_report->asked->report, &found) == 0 && ours.st_dev == found.st_dev &&
        ours.st_ino == found.st_ino)
        return 0;
    return err_set(err, ERR_POLICY, "Keep the report outside the job's writable mounts.",
                   "the report's directory has moved, so '%s' is not this job's report",
                   job_report->asked->report);
}

cJSON *job_report_finish(struct job_report *job_report, int status, const struct err *failure)
{
    cJSON *report = json_object();
    json_add_integer(report, "version", REPORT_VERSION);
    json_add_integer(report, "exitCode", status);
    json_add_string(report, "error", failure ? failure->cause : NULL);
    while (job_report->document->child)
        json_move(report, job_report->document, job_report->document->child->string);
    return report;
}

int job_report_write(struct job_report *job_report, int status, const struct err *failure,
                     struct err *err)
{
    if (job_report->dir < 0)
        return 0;
    AUTO_JSON cJSON *report = job_report_finish(job_report, status, failure);
    AUTO_BUF struct buf text = {0};
    AUTO_FREE char *printed = json_print_utf8(report, true);
    buf_format(&text, "%s\n", printed);
    const char *name = path_name(job_report->asked->report);
    if (file_replace(job_report->dir, name, text.data, text.length, true, err) < 0)
        return err_prefix(err, "the job has ended with status %d, but has no report", status);
    /* A later step of the pipeline may run as someone else. */
    mode_t mask = umask(0);
    umask(mask);
    if (fchmodat(job_report->dir, name, 0666 & ~mask, AT_SYMLINK_NOFOLLOW) < 0)
        log_line(LOG_WARNING, "only its owner may be able to read the report");
    return check_in_place(job_report, name, err);
}
