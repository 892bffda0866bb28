#include "cowfold/store/logfile.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <signal.h>
#include <string.h>
#include <sys/file.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/text.h"
#include "cowfold/store/record.h"

static bool is_running(int fd)
{
    return flock(fd, LOCK_SH | LOCK_NB) < 0 && errno == EWOULDBLOCK;
}

bool logfile_is_of_command(const char *name)
{
    return fnmatch("output-????????", name, 0) == 0 &&
           !name[7 + strspn(name + 7, "0123456789abcdef")];
}

/* Only among logs of the same kind, or noisy commands would cost a crashed server its log. */
static int make_room(int dir, const char *new_name, struct err *err)
{
    AUTO_STRV struct strv names = {0};
    const char *oldest = NULL;
    int64_t oldest_time = INT64_MAX;
    size_t finished = 0;
    if (file_list(dir, ".", &names, err) < 0)
        return -1;
    STRV_FOREACH (name, &names) {
        struct stat status;
        if (logfile_is_of_command(name) != logfile_is_of_command(new_name) ||
            text_equal(name, LOGFILE_MAIN))
            continue;
        AUTO_CLOSE int fd = openat(dir, name, O_RDONLY | O_CLOEXEC);
        if (fd < 0 || fstat(fd, &status) < 0 || is_running(fd))
            continue;
        int64_t time = status.st_mtim.tv_sec * 1000000000 + status.st_mtim.tv_nsec;
        finished++;
        oldest = time < oldest_time ? name : oldest;
        oldest_time = time < oldest_time ? time : oldest_time;
    }
    if (oldest && finished >= LOGFILE_KEPT)
        unlinkat(dir, oldest, 0);
    return 0;
}

static bool write_header(const struct logfile *log)
{
    return pwrite(log->fd, &log->header, sizeof log->header, 0) == sizeof log->header;
}

/* Into a new file, so that whoever has the earlier one open still reads how that run ended. */
static void carry_over(int earlier, struct logfile *log)
{
    struct logfile_header header;
    ssize_t copied = -1;
    if (read(earlier, &header, sizeof header) == sizeof header && header.total > 0 &&
        lseek(log->fd, sizeof header, SEEK_SET) >= 0)
        copied = sendfile(log->fd, earlier, NULL, LOGFILE_CAPACITY);
    if (copied >= 0 && (copied >= header.total || copied == LOGFILE_CAPACITY))
        log->header.total = header.total;
    write_header(log);
}

int logfile_create(struct task *task, const struct store *store, const char *id, const char *name,
                   struct logfile *log, struct err *err)
{
    AUTO_FREE char *path = record_path(id, "logs");
    mkdirat(store->fd, path, 0700);
    AUTO_CLOSE int dir = store_await_lock(task, store, path, LOCK_EX, STORE_PATIENCE, err);
    if (dir < 0 || make_room(dir, name, err) < 0)
        return -1;
    AUTO_CLOSE int earlier = openat(dir, name, O_RDONLY | O_CLOEXEC);
    if (earlier >= 0 && is_running(earlier))
        return err_set(err, ERR_EXISTS, "Stop it first, or choose another name.",
                       "the process '%s' is already running", name);
    unlinkat(dir, name, 0);
    log->header = (struct logfile_header){.exit_code = -1};
    log->fd = openat(dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (log->fd < 0 || flock(log->fd, LOCK_EX) < 0 || !write_header(log))
        return err_errno(err, NULL, "cannot start the log '%s'", name);
    if (earlier >= 0 && text_equal(name, LOGFILE_MAIN))
        carry_over(earlier, log);
    return 0;
}

/* Where byte `position` of the output lies in the file. Shortens *length to stop at the ring's end.
 */
static off_t locate(int64_t position, size_t *length)
{
    int64_t offset = position % LOGFILE_CAPACITY;
    if ((int64_t)*length > LOGFILE_CAPACITY - offset)
        *length = (size_t)(LOGFILE_CAPACITY - offset);
    return (off_t)sizeof(struct logfile_header) + offset;
}

void logfile_append(struct logfile *log, const char *data, size_t length)
{
    while (length > 0) {
        size_t piece = length;
        off_t offset = locate(log->header.total, &piece);
        ssize_t written = pwrite(log->fd, data, piece, offset);
        if (written <= 0)
            break;
        log->header.total += written;
        data += written;
        length -= (size_t)written;
    }
    write_header(log);
}

void logfile_finish(struct logfile *log, int exit_code)
{
    logfile_finish_killed(log, exit_code, KILLER_NONE);
}

void logfile_finish_killed(struct logfile *log, int exit_code, enum logfile_killer killer)
{
    log->header.exit_code = (int64_t)killer << 32 | exit_code;
    write_header(log);
    flock(log->fd, LOCK_UN);
}

void logfile_close(struct logfile *log)
{
    fd_close(&log->fd);
}

void logfile_page_done(struct logfile_page *page)
{
    buf_done(&page->data);
}

int logfile_open(const struct store *store, const char *id, const char *name, struct err *err)
{
    AUTO_FREE char *dir = record_path(id, "logs");
    AUTO_FREE char *path = string_format("%s/%s", dir, name);
    AUTO_STRV struct strv names = {0};
    if (settings_check_name("process", name, err) < 0)
        return -1;
    int fd = openat(store->fd, path, O_RDONLY | O_CLOEXEC);
    if (fd >= 0)
        return fd;
    if (errno != ENOENT)
        return err_errno(err, NULL, "cannot open the log '%s'", name);
    file_list(store->fd, dir, &names, err);
    strv_sort(&names);
    AUTO_FREE char *known = strv_join(&names, ", ");
    err_set(err, ERR_NOT_FOUND, "No process has been started in this sandbox.",
            "there is no process or log '%s'", name);
    return names.count ? err_hint(err, "Use one of: %s.", known) : -1;
}

static int64_t oldest_kept(int64_t total)
{
    /* With a margin for a write that has landed before the header says so. */
    int64_t margin = total > LOGFILE_CAPACITY ? 1 << 16 : 0;
    return margin ? total - LOGFILE_CAPACITY + margin : 0;
}

int logfile_read(const struct store *store, const char *id, const char *name, int64_t cursor,
                 size_t most, struct logfile_page *page, struct err *err)
{
    AUTO_CLOSE int fd = logfile_open(store, id, name, err);
    return fd < 0 ? -1 : logfile_read_fd(fd, cursor, most, page, err);
}

int logfile_read_fd(int fd, int64_t cursor, size_t most, struct logfile_page *page, struct err *err)
{
    struct logfile_header header = {.exit_code = -1};
    /* Before the header, so that a process which is seen to have ended has all its output counted.
     */
    page->running = is_running(fd);
    if (pread(fd, &header, sizeof header, 0) < 0)
        return err_errno(err, NULL, "cannot read the log");
    page->total = header.total;
    page->exit_code = header.exit_code < 0 ? 128 + SIGKILL : (int)header.exit_code;
    page->killer = page->running          ? KILLER_NONE
                   : header.exit_code < 0 ? KILLER_SANDBOX
                                          : (enum logfile_killer)(header.exit_code >> 32);
    page->start = cursor < 0              ? header.total + cursor
                  : cursor < header.total ? cursor
                                          : header.total;
    if (page->start < oldest_kept(header.total))
        page->start = oldest_kept(header.total);
    if ((int64_t)most > header.total - page->start)
        most = (size_t)(header.total - page->start);
    while (page->data.length < most) {
        size_t piece = most - page->data.length;
        off_t offset = locate(page->start + (int64_t)page->data.length, &piece);
        ssize_t got = pread(fd, buf_reserve(&page->data, piece), piece, offset);
        if (got <= 0)
            break;
        buf_commit(&page->data, (size_t)got);
    }
    return 0;
}
