/* Named processes that run with no front attached, and whose output goes to a log. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cowfold/base/file.h"
#include "cowfold/base/text.h"
#include "cowfold/keeper/process.h"
#include "cowfold/store/logfile.h"
#include "network.h"

#define BACKGROUND_MAX 32
#define STOP_GRACE 2000
#define LOOK_INTERVAL 20
#define TCP_LISTEN "0A"

struct background {
    struct process process;
    struct keeper *keeper;
    struct logfile log;
    int output;
};

/* It stays listed, and can be stopped, for as long as anything that it started holds its output.
 * Look it up again after every wait. */
static struct process *find(const struct keeper *keeper, const char *name)
{
    for (struct process *process = keeper->processes; process; process = process->next)
        if (name && text_equal(process->name, name))
            return process;
    return NULL;
}

static void background_free(struct background *background)
{
    process_release(background->keeper, &background->process);
    logfile_close(&background->log);
    fd_close(&background->output);
    free(background);
}

static size_t collect_output(struct background *background)
{
    UNZEROED char chunk[65536];
    ssize_t got = read(background->output, chunk, sizeof chunk);
    if (got == 0)
        fd_close(&background->output);
    if (got <= 0)
        return 0;
    logfile_append(&background->log, chunk, (size_t)got);
    return (size_t)got;
}

/* All that it printed is in the log before the log says that it has exited. */
static void record_exit(struct background *background)
{
    const struct process *process = &background->process;
    int waiting = 0;
    ioctl(background->output, FIONREAD, &waiting);
    for (size_t got = 1; waiting > 0 && got > 0; waiting -= (int)got)
        got = collect_output(background);
    if (process->failed) {
        AUTO_FREE char *line = string_format(
            "cowfold: cannot %s: %s\n",
            process->step == STEP_WORKDIR ? "enter the working directory" : "start the command",
            strerror(process->error));
        logfile_append(&background->log, line, strlen(line));
    }
    logfile_finish(&background->log, process->exit_code);
}

static void tend(struct task *task, void *opaque)
{
    struct background *background = opaque;
    struct process *process = &background->process;
    bool recorded = false;
    while (!recorded || background->output >= 0) {
        struct pollfd fds[] = {{process->report, POLLIN, 0}, {background->output, POLLIN, 0}};
        if (task_poll(task, fds, COUNT(fds), NO_DEADLINE) < 0)
            break;
        if (fds[1].revents)
            collect_output(background);
        process_update(process);
        if (process->exited && !recorded)
            record_exit(background);
        recorded = process->exited;
    }
    background_free(background);
}

static int check_room(const struct keeper *keeper, const char *name, struct err *err)
{
    size_t count = 0;
    if (settings_check_name("process", name ? name : "", err) < 0)
        return -1;
    if (find(keeper, name))
        return err_set(err, ERR_EXISTS, "Stop it first, or choose another name.",
                       "the process '%s' is already running", name);
    for (const struct process *process = keeper->processes; process; process = process->next)
        count += process->name != NULL;
    if (count >= BACKGROUND_MAX)
        return err_set(err, ERR_POLICY, "Stop one of them.",
                       "the sandbox already has %d named processes", BACKGROUND_MAX);
    return 0;
}

static int start(const struct keeper_request *request, struct background *background,
                 struct err *err)
{
    const struct keeper *keeper = request->keeper;
    AUTO_CLOSE int input = -1;
    AUTO_CLOSE int no_input = -1;
    AUTO_CLOSE int output = -1;
    if (fd_pipe(&input, &no_input) < 0 || fd_pipe(&background->output, &output) < 0 ||
        fchmod(output, 0666) < 0 || fd_set_nonblocking(background->output) < 0)
        return err_errno(err, NULL, "cannot make a pipe");
    if (logfile_create(keeper->store, keeper->record->id, background->process.name,
                       &background->log, err) < 0)
        return -1;
    return process_spawn(request, (int[]){input, output, output}, &background->process, err);
}

static bool table_has_listener(const struct keeper *keeper, const char *path, int64_t port)
{
    AUTO_BUF struct buf text = {0};
    AUTO_STRV struct strv lines = {0};
    AUTO_FREE char *suffix = string_format(":%04X", (unsigned)port);
    /* Listeners come first, so a table that is too long has been read far enough. */
    file_read(keeper->init.proc, path, MIB, &text, &(struct err){0});
    strv_split(&lines, buf_text(&text), "\n");
    STRV_FOREACH (line, &lines) {
        AUTO_STRV struct strv fields = {0};
        strv_split(&fields, line, " ");
        if (fields.count > 3 && text_ends_with(fields.items[1], suffix) &&
            text_equal(fields.items[3], TCP_LISTEN))
            return true;
    }
    return false;
}

static bool is_listening(const struct keeper *keeper, int64_t port)
{
    return table_has_listener(keeper, "1/net/tcp", port) ||
           table_has_listener(keeper, "1/net/tcp6", port);
}

static int serve_start(struct keeper_request *request, struct err *err)
{
    const char *name = json_string(request->body, "name");
    int64_t port = json_integer(request->body, "port", 0);
    if (check_room(request->keeper, name, err) < 0)
        return -1;
    /* The wait for the port would take the old listener for the new one. */
    if (port && is_listening(request->keeper, port))
        return err_set(err, ERR_EXISTS, "Stop what listens there, or choose another port.",
                       "port %d is already in use in the sandbox", (int)port);
    struct background *background = memory_new(sizeof *background);
    *background = (struct background){PROCESS_NONE, request->keeper, {.fd = -1}, -1};
    background->process.name = string_copy(name);
    if (start(request, background, err) < 0) {
        background_free(background);
        return -1;
    }
    task_start(request->keeper->loop, tend, background);
    return 0;
}

/* Replies with `url` once something listens, and with nothing if the process ends or time runs out.
 */
static int serve_await_port(struct keeper_request *request, struct err *err)
{
    struct keeper *keeper = request->keeper;
    int64_t port = json_integer(request->body, "port", 0);
    int64_t deadline = clock_deadline(json_integer(request->body, "timeout", 0));
    struct pollfd front = {request->socket, POLLIN, 0};
    while (!is_listening(keeper, port))
        if (!find(keeper, json_string(request->body, "name")) || clock_now() > deadline ||
            task_poll(request->task, &front, 1, clock_deadline(LOOK_INTERVAL)) != 0)
            return 0;
    char *url = network_publish(request->task, keeper, (int)port, err);
    json_add_owned(request->reply, "url", url);
    return url ? 0 : -1;
}

/* Its exit code is in its log by the time of the reply. */
static int serve_stop(struct keeper_request *request, struct err *err)
{
    const struct keeper *keeper = request->keeper;
    const char *name = json_string(request->body, "name");
    int64_t grace = clock_deadline(STOP_GRACE);
    struct process *process;
    while ((process = find(keeper, name)) && process->marker < 0 && !process->exited &&
           clock_now() < grace)
        if (task_poll(request->task, NULL, 0, clock_deadline(2)) < 0)
            return err_errno(err, NULL, "the sandbox is ending");
    if (!process)
        return 0;
    /* A copy, because the process is freed when it ends, and what it started may outlast that. */
    struct process group = PROCESS_NONE;
    AUTO_CLOSE int marker = fcntl(process->marker, F_DUPFD_CLOEXEC, 0);
    group.marker = marker;
    group.exited = true;
    process_signal(keeper, process, SIGTERM, true);
    while (process_signal(keeper, &group, 0, true) > 0 && clock_now() < grace &&
           task_poll(request->task, NULL, 0, clock_deadline(5)) == 0)
        continue;
    process_kill(request->task, keeper, &group);
    for (int64_t deadline = clock_deadline(STOP_GRACE);
         find(keeper, name) && clock_now() < deadline;)
        if (task_poll(request->task, NULL, 0, clock_deadline(2)) < 0)
            break;
    return 0;
}

const struct keeper_handler process_background_handlers[] = {
    {"start-process", serve_start},
    {"await-port", serve_await_port},
    {"stop-process", serve_stop},
    {0},
};
