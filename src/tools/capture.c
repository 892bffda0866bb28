#include "capture.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "access.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/text.h"
#include "cowfold/base/uuid.h"
#include "cowfold/proto/init_protocol.h"
#include "cowfold/store/logfile.h"
#include "cowfold/tools/result.h"

#define PROGRESS_INTERVAL 500
#define PROGRESS_SILENCE 10000 /* a client may extend its timeout on each notification */
#define PROGRESS_BYTES 1024

const struct field capture_denial_fields[] = {
    {"destination", FIELD_STRING, false, NULL}, {"hint", FIELD_STRING, false, NULL}, {0}};

struct stream {
    int fd; /* -1 at its end */
    struct buf *head;
    struct buf tail;
    int64_t total;
    int error; /* why it could not be read to its end */
};

struct collector {
    const struct tool_call *call;
    const char *id;
    struct capture *capture;
    size_t limit;
    struct stream streams[2];
    struct buf unlogged; /* both streams in order of arrival, until there is a log */
    struct logfile log;
    struct buf news; /* the latest output, not yet sent as progress */
    int64_t started;
    int64_t told;
};

static void collector_done(struct collector *collector)
{
    buf_done(&collector->streams[0].tail);
    buf_done(&collector->streams[1].tail);
    buf_done(&collector->unlogged);
    buf_done(&collector->news);
    logfile_close(&collector->log);
}

void capture_done(struct capture *capture)
{
    buf_done(&capture->out);
    buf_done(&capture->err);
    string_set(&capture->log, NULL);
    job_result_done(&capture->result);
    capture->result = (struct job_result){0};
    capture->truncated = false;
}

bool capture_lacks_program(const struct capture *capture)
{
    return capture->result.failure.step == STEP_EXEC && capture->result.failure.error == ENOENT;
}

static void keep_last(struct buf *buf, size_t length)
{
    if (buf->length > length)
        buf_drop_front(buf, buf->length - length);
}

/* How many bytes at the start of `text` are the rest of a character that was cut. */
static size_t cut_character(const struct buf *text)
{
    size_t length = 0;
    while (length < 3 && length < text->length && (text->data[length] & 0xc0) == 0x80)
        length++;
    return length;
}

/* Without a log, as on a full disk, the result still has the head and the tail. */
static void start_log(struct collector *collector)
{
    char unique[UUID_SIZE];
    uuid_generate(unique);
    AUTO_FREE char *name = string_format("output-%.8s", unique);
    if (logfile_create(collector->call->task, &collector->call->session->runtime.store,
                       collector->id, name, &collector->log, &(struct err){0}) < 0)
        return;
    logfile_append(&collector->log, collector->unlogged.data, collector->unlogged.length);
    collector->capture->log = TAKE(name);
}

static void keep(struct collector *collector, struct stream *stream, const char *data,
                 size_t length)
{
    struct capture *capture = collector->capture;
    size_t head_limit = capture->cut ? collector->limit : collector->limit / 2;
    size_t for_head =
        head_limit - stream->head->length < length ? head_limit - stream->head->length : length;
    buf_add(stream->head, data, for_head);
    stream->total += (int64_t)length;
    bool first_over = !capture->truncated && stream->total > (int64_t)collector->limit;
    capture->truncated |= first_over;
    if (capture->cut)
        return;
    buf_add(&stream->tail, data + for_head, length - for_head);
    keep_last(&stream->tail, collector->limit - head_limit);
    if (first_over)
        start_log(collector);
    if (capture->log)
        logfile_append(&collector->log, data, length);
    else if (!capture->truncated)
        buf_add(&collector->unlogged, data, length);
    if (collector->call->progress) {
        buf_add(&collector->news, data, length);
        keep_last(&collector->news, PROGRESS_BYTES);
    }
}

static ssize_t read_stream(struct collector *collector, struct stream *stream)
{
    UNZEROED char chunk[65536];
    ssize_t got = read(stream->fd, chunk, sizeof chunk);
    if (got < 0 && errno != EAGAIN)
        stream->error = errno;
    if (got > 0)
        keep(collector, stream, chunk, (size_t)got);
    else if (got == 0 || errno != EAGAIN)
        stream->fd = -1;
    return got;
}

/* Sends progress if it is due, and returns when it next will be. */
static int64_t tell_progress(struct collector *collector)
{
    const struct tool_call *call = collector->call;
    if (!call->progress)
        return NO_DEADLINE;
    int64_t due = collector->told + (collector->news.length ? PROGRESS_INTERVAL : PROGRESS_SILENCE);
    if (clock_now() < due)
        return due;
    collector->told = clock_now();
    struct buf *news = &collector->news;
    buf_truncate(news, text_whole_length(buf_text(news), news->length));
    call->progress(call->listener, collector->told - collector->started, 0,
                   news->length ? news->data + cut_character(news) : NULL);
    buf_truncate(news, 0);
    return collector->told + PROGRESS_INTERVAL;
}

/* Reads what is ready. Returns -1 if cancelled, 1 if `keeper` is ready, and otherwise 0. */
static int turn(struct collector *collector, int keeper, int64_t deadline)
{
    struct stream *streams = collector->streams;
    struct pollfd fds[] = {
        {streams[0].fd, POLLIN, 0}, {streams[1].fd, POLLIN, 0}, {keeper, POLLIN, 0}};
    if (task_poll(collector->call->task, fds, COUNT(fds), deadline) < 0)
        return -1;
    for (size_t i = 0; i < COUNT(collector->streams); i++)
        if (fds[i].revents)
            read_stream(collector, &streams[i]);
    return fds[2].revents != 0;
}

/* The command has exited, so all that it wrote is in the pipes. Its survivors may never close them.
 */
static void drain(struct collector *collector, int64_t patience)
{
    struct stream *streams = collector->streams;
    for (struct stream *stream = streams; stream < streams + COUNT(collector->streams); stream++) {
        int waiting = 0;
        if (stream->fd >= 0 && ioctl(stream->fd, FIONREAD, &waiting) < 0)
            stream->error = errno;
        for (ssize_t got = 1, left = waiting; stream->fd >= 0 && got > 0 && left >= 0; left -= got)
            got = read_stream(collector, stream);
    }
    int64_t linger = clock_now() + patience;
    while ((streams[0].fd >= 0 || streams[1].fd >= 0) && clock_now() < linger &&
           turn(collector, -1, linger) >= 0)
        continue;
}

static void join_tail(const struct collector *collector, const struct stream *stream)
{
    struct buf *text = stream->head;
    size_t skip = 0;
    if (collector->capture->cut)
        return;
    if (stream->total > (int64_t)collector->limit) {
        buf_truncate(text, text_whole_length(text->data, text->length));
        skip = cut_character(&stream->tail);
        int64_t shown = (int64_t)(text->length + stream->tail.length - skip);
        buf_format(text, "\n[... %" PRId64 " of %" PRId64 " bytes omitted ...]\n",
                   stream->total - shown, stream->total);
    }
    buf_add(text, buf_text(&stream->tail) + skip, stream->tail.length - skip);
}

/* Whole before the job starts, so that a cancelled call cannot leave half of it in a file. */
static int sealed_input(const struct buf *input, struct err *err)
{
    AUTO_CLOSE int fd = memfd_create("stdin", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0 || fd_write_all(fd, input->data, input->length) < 0 || lseek(fd, 0, SEEK_SET) < 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE) < 0)
        return err_errno(err, NULL, "cannot hold the input");
    return fd_take(&fd);
}

static int check_streams(const struct collector *collector, struct err *err)
{
    errno = collector->streams[collector->streams[0].error ? 0 : 1].error;
    return errno ? err_errno(err, NULL, "cannot read the command's output") : 0;
}

/* The other half of the room is for what else the result holds. */
static bool may_be_cut(const struct collector *collector)
{
    const struct buf *output = &collector->unlogged;
    size_t room = result_room(collector->call) / 2;
    return !collector->capture->truncated &&
           json_bytes_within(output->data, output->length, room) < output->length;
}

static int collect(struct collector *collector, struct running_job *running, struct err *err)
{
    struct capture *capture = collector->capture;
    for (int outcome = 0; outcome == 0;) {
        int64_t due = tell_progress(collector);
        outcome = turn(collector, running->call.socket,
                       due < running->call.next_check ? due : running->call.next_check);
        if (outcome < 0)
            return err_errno(err, NULL, "the command did not finish");
        if (check_streams(collector, err) < 0 || call_check(&running->call, err) < 0)
            return -1;
        if (capture->cut && capture->truncated)
            return 0;
    }
    if (job_receive(collector->call->task, running, &capture->result, NULL, err) < 0)
        return -1;
    capture->elapsed = clock_now() - collector->started;
    capture->exit_code = (int)capture->result.exit_code;
    drain(collector, running->line.theirs < 0 ? JOB_LINGER : 0);
    if (may_be_cut(collector))
        start_log(collector);
    if (capture->log)
        logfile_finish(&collector->log, capture->exit_code);
    join_tail(collector, &collector->streams[0]);
    join_tail(collector, &collector->streams[1]);
    if (capture->result.ended)
        return err_set(err, ERR_NOT_FOUND,
                       "Call list_sandboxes to see what is left, or create_sandbox.",
                       "the sandbox %s while the command ran", capture->result.ended);
    return check_streams(collector, err);
}

static void warn_of_host_edits(const struct tool_call *call, const struct strv *paths,
                               const char *before, const char *after)
{
    if (paths->count == 0)
        return;
    AUTO_FREE char *names = strv_join(paths, "', '");
    result_warn(call, "%s '%.2000s' %s", before, names, after);
}

int capture_run(const struct tool_call *call, const char *id, const struct job *job,
                struct capture *capture, struct err *err)
{
    AUTO_RUNNING_JOB(running);
    AUTO_CLOSE int input = -1;
    int64_t started = clock_now();
    if ((capture->helper && (input = runtime_load_helper(capture->helper, err)) < 0) ||
        (capture->input && capture->input->length &&
         (input = sealed_input(capture->input, err)) < 0) ||
        job_start(call->task, &call->session->runtime, id, job, input, &running, err) < 0)
        return -1;
    AUTO(collector_done)
    struct collector collector = {
        .call = call,
        .id = id,
        .capture = capture,
        .limit = capture->limit ? capture->limit : CAPTURE_LIMIT,
        .streams = {{.fd = running.output[0], .head = &capture->out},
                    {.fd = running.output[1], .head = &capture->err}},
        .log = {.fd = -1},
        .started = started,
        .told = started,
    };
    if (collect(&collector, &running, err) < 0)
        return -1;
    if (capture->result.again)
        job_keep_line(&call->session->runtime, &running);
    access_advise(call->session, id, capture->result.denials);
    warn_of_host_edits(call, &capture->result.both_changed, "The user has changed",
                       "too, which you do not see. Call sync_project to merge their edits in.");
    warn_of_host_edits(call, &capture->result.now_hidden, "The user's",
                       "is now hidden as a secret, since it differs from git's index.");
    return job_check(job, &capture->result, err);
}

void capture_report(struct capture *capture, const char *key, cJSON *result)
{
    if (job_explain_exit(capture->exit_code))
        buf_format(&capture->err, "cowfold: %s\n", job_explain_exit(capture->exit_code));
    json_add_bytes(result, "stderr", capture->err.data, capture->err.length);
    if (key)
        json_add_bytes(result, key, capture->out.data, capture->out.length);
    json_add_integer(result, "exitCode", capture->exit_code);
    json_add_string(result, "outputLog", capture->log);
    json_add(result, "deniedConnections", TAKE(capture->result.denials));
    if (capture->result.disk_exceeded)
        json_add_bool(result, "diskExceeded", true);
}
