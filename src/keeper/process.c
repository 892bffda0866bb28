/* Asking init for a process, and hearing back. */
#include "cowfold/keeper/process.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/socket.h>

#include "cowfold/backend/root.h"
#include "cowfold/base/spawn.h"
#include "cowfold/client/job.h"
#include "cowfold/keeper/workspace.h"
#include "disk_watch.h"
#include "network.h"

static void build_environment(const struct keeper *keeper, const struct job *job, struct strv *env)
{
    const struct record *record = keeper->record;
    strv_add(env, "PATH=" ROOT_PATH);
    strv_format(env, "HOSTNAME=%.*s", ROOT_HOSTNAME_LENGTH, record->id);
    if (job->terminal)
        strv_add(env, "TERM=xterm");
    /* apt cannot switch to its own user where there is only one id. */
    if (idmap_is_single(&keeper->store->map))
        strv_add(env, "APT_CONFIG=/etc/cowfold-apt.conf");
    strv_put_all(env, &record->image.env);
    network_put_environment(keeper, env);
    workspace_put_environment(keeper, env);
    strv_put_all(env, &record->settings.process.env);
    strv_put_all(env, &job->env);
}

static char *choose_workdir(const struct record *record, const struct job *job)
{
    const char *usual =
        record->settings.process.workdir ? record->settings.process.workdir : WORKSPACE;
    if (job->workdir && job->workdir[0] != '/')
        return string_format("%s/%s", usual, job->workdir);
    return string_copy(job->workdir ? job->workdir : usual);
}

static int pack(const struct keeper *keeper, const struct job *job, struct buf *message,
                struct err *err)
{
    AUTO_STRV struct strv strings = {0};
    AUTO_STRV struct strv env = {0};
    if (!job->file_helper)
        build_environment(keeper, job, &env);
    strv_add(&strings, job->user ? job->user : root_default_user(keeper->record));
    strv_add_owned(&strings, choose_workdir(keeper->record, job));
    strv_add_all(&strings, &job->argv);
    strv_add_all(&strings, &env);
    struct init_spawn spawn = {
        .flags = (job->file_helper ? INIT_FILE_HELPER : 0U) | (job->terminal ? INIT_TERMINAL : 0U) |
                 (job->workdir_in_workspace ? INIT_WORKDIR_IN_WORKSPACE : 0U) |
                 (job->make_workdir || !job->workdir ? INIT_MAKE_WORKDIR : 0U),
        .argument_count = (uint32_t)job->argv.count,
        .variable_count = (uint32_t)env.count,
        .rows = (uint16_t)job->rows,
        .columns = (uint16_t)job->columns,
    };
    buf_add(message, &spawn, sizeof spawn);
    STRV_FOREACH (string, &strings)
        buf_add(message, string, strlen(string) + 1);
    spawn.size = (uint32_t)(message->length - sizeof spawn);
    memcpy(message->data, &spawn, sizeof spawn);
    if (job->argv.count == 0 || spawn.size > INIT_STRINGS_SIZE ||
        strings.count + 3 > INIT_STRINGS_MAX)
        return err_set(err, ERR_ARGUMENT, "Put long input in a file, or on standard input.",
                       "the command is empty, or with its environment is over 2 MiB");
    return 0;
}

static int send_spawn(struct task *task, int control, const struct buf *message, const int fds[4])
{
    ssize_t sent;
    while ((sent = fd_send(control, message->data, message->length, fds, 4)) < 0)
        if (errno != EAGAIN || task_wait(task, control, POLLOUT, NO_DEADLINE) < 0)
            return -1;
    return task_write(task, control, message->data + sent, message->length - (size_t)sent,
                      NO_DEADLINE);
}

static int spawn_in_gate(const struct keeper_request *request, const struct job *job,
                         const int stdio[3], struct process *process, struct err *err)
{
    struct keeper *keeper = request->keeper;
    AUTO_BUF struct buf message = {0};
    AUTO_CLOSE int init_end = -1;
    if (workspace_refresh(request->task, keeper, err) < 0 || pack(keeper, job, &message, err) < 0 ||
        disk_watch(keeper, err) < 0)
        return -1;
    if (fd_pair(SOCK_SEQPACKET | SOCK_NONBLOCK, &process->report, &init_end) < 0 ||
        send_spawn(request->task, keeper->init.control, &message,
                   (int[]){init_end, stdio[0], stdio[1], stdio[2]}) < 0)
        return err_errno(err, NULL, "cannot pass the command to the sandbox's init");
    process->next = keeper->processes;
    keeper->processes = process;
    return 0;
}

int process_spawn(const struct keeper_request *request, const int stdio[3], struct process *process,
                  struct err *err)
{
    AUTO_JOB struct job job = {0};
    if (args_apply(job_fields, request->body, ARGS_FROM_RECORD, &job, err) < 0)
        return -1;
    if (task_lock(request->task, &request->keeper->gate) < 0)
        return err_errno(err, NULL, "the sandbox is ending");
    int result = spawn_in_gate(request, &job, stdio, process, err);
    task_unlock(&request->keeper->gate);
    return result;
}

void process_release(struct keeper *keeper, struct process *process)
{
    for (struct process **link = &keeper->processes; *link; link = &(*link)->next)
        if (*link == process) {
            *link = process->next;
            break;
        }
    keeper->last_used = clock_now();
    fd_close(&process->report);
    fd_close(&process->marker);
    fd_close(&process->terminal);
    string_set(&process->name, NULL);
}

static void take_report(struct process *process, const struct init_report *report, int *fd)
{
    if (report->event == INIT_STARTED && report->value > 1) {
        process->pid = report->value;
    } else if (report->event == INIT_MARKED && process->marker < 0) {
        process->marker = fd_take(fd);
    } else if (report->event == INIT_OPENED && process->terminal < 0) {
        process->terminal = fd_take(fd);
    } else if (report->event == INIT_FAILED) {
        process->failed = true;
        process->step = (enum init_step)report->step;
        process->error = report->value;
    } else if (report->event == INIT_EXITED) {
        process->exited = true;
        process->exit_code = spawn_exit_code(report->value);
        process->resident = (int64_t)report->resident * 1024;
    }
}

void process_update(struct process *process)
{
    /* Bounded, so that an init which babbles cannot hold the keeper. */
    for (int count = 0; count < 8 && !process->exited; count++) {
        struct init_report report;
        AUTO_CLOSE int fd = -1;
        ssize_t got = fd_receive(process->report, &report, sizeof report, &fd, 1);
        /* The report stays in the socket. */
        if (got < 0 && (errno == EAGAIN || errno == ENOMEM))
            return;
        /* Init is gone, and the kernel has killed the process with it. */
        process->lost = got != sizeof report;
        if (process->lost)
            report = (struct init_report){.event = INIT_EXITED, .value = SIGKILL};
        take_report(process, &report, &fd);
    }
    if (process->exited)
        fd_close(&process->report);
}
