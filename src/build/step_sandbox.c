#include "step_sandbox.h"

#include <sys/wait.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/log.h"

#define BLOCK 65536
#define PIPE_BLOCKS_MAX 16 /* all that a pipe can hold */

struct step_sandbox step_sandbox_new(const struct builder *builder)
{
    struct step_sandbox sandbox = {.job.timeout = builder->request->timeout, .input = -1};
    settings_copy(builder->request->settings, &sandbox.settings);
    /* Not the sandbox's id, which would differ each time that a step records it. */
    if (!sandbox.settings.system.hostname)
        sandbox.settings.system.hostname = string_copy("cowfold-build");
    return sandbox;
}

void step_sandbox_done(struct step_sandbox *sandbox)
{
    settings_done(&sandbox->settings);
    image_done(&sandbox->image);
    string_set(&sandbox->draft, NULL);
    job_done(&sandbox->job);
    job_result_done(&sandbox->result);
    fd_close(&sandbox->input);
}

/* Returns 1 if there may be more to read at once. */
static int pass_on(const struct step_sandbox *sandbox, struct running_job *running, size_t stream,
                   struct err *err)
{
    UNZEROED char block[BLOCK];
    ssize_t got = read(running->output[stream], block, sizeof block);
    if (got == 0)
        fd_close(&running->output[stream]);
    if (got <= 0)
        return 0;
    return sandbox->take(sandbox->taker, stream, block, (size_t)got, err) < 0 ? -1 : 1;
}

static int follow(struct task *task, struct step_sandbox *sandbox, struct running_job *running,
                  struct err *err)
{
    for (bool ended = false; !ended;) {
        struct pollfd fds[] = {{running->output[0], POLLIN, 0},
                               {running->output[1], POLLIN, 0},
                               {running->call.socket, POLLIN, 0}};
        if (task_poll(task, fds, COUNT(fds), running->call.next_check) < 0)
            return err_errno(err, NULL, "stopped waiting for the command");
        ended = fds[2].revents;
        if (call_check(&running->call, err) < 0)
            return -1;
        for (size_t stream = 0; stream < 2; stream++) {
            int more = ended || fds[stream].revents;
            for (int blocks = ended ? PIPE_BLOCKS_MAX : 1; more > 0 && blocks > 0; blocks--)
                more = pass_on(sandbox, running, stream, err);
            if (more < 0)
                return -1;
        }
    }
    AUTO_CLOSE int no_terminal = -1;
    return job_receive(task, running, &sandbox->result, &no_terminal, err);
}

static int run_job(struct builder *builder, struct step_sandbox *sandbox, struct new_sandbox *made,
                   struct err *err)
{
    AUTO_RUNNING_JOB(running);
    const cJSON *denial;
    int started = job_start(builder->task, builder->runtime, made->record.id, &sandbox->job,
                            sandbox->input, &running, err);
    /* If the sandbox has failed to come up, that is the cause. */
    if (sandbox_await(builder->task, made, err) < 0 || started < 0)
        return -1;
    builder_warn(builder, &made->warnings);
    if (follow(builder->task, sandbox, &running, err) < 0)
        return -1;
    cJSON_ArrayForEach (denial, sandbox->result.denials)
        log_line(LOG_NOTICE, "denied a connection to %s. %s", json_string(denial, "destination"),
                 json_string(denial, "hint"));
    return 0;
}

int step_sandbox_run(struct builder *builder, struct step_sandbox *sandbox, struct err *err)
{
    const struct sandbox_order order = {
        .settings = &sandbox->settings, .ready = &sandbox->image, .step_output = sandbox->draft};
    AUTO_NEW_SANDBOX(made);
    struct err ending;
    if (sandbox_plan(builder->task, builder->runtime, &order, &made, err) < 0)
        return -1;
    int result = sandbox_create(builder->task, builder->runtime, &made, true, err) < 0
                     ? -1
                     : run_job(builder, sandbox, &made, err);
    /* Also when the task has been cancelled. */
    if (sandbox_destroy(NULL, builder->runtime, made.record.id, &ending) < 0 && result == 0) {
        *err = ending;
        return -1;
    }
    /* The keepers of earlier steps. */
    while (waitpid(-1, NULL, WNOHANG) > 0)
        continue;
    return result;
}

int step_sandbox_check(const struct step_sandbox *sandbox, struct err *err)
{
    const struct job_result *result = &sandbox->result;
    if (job_check(&sandbox->job, result, err) < 0)
        return result->failure.step == STEP_FIND_USER && err->code == ERR_ARGUMENT
                   ? err_hint(err, "Add the user before USER, or give USER a number.")
                   : -1;
    if (result->timed_out)
        return err_set(err, ERR_TIMEOUT, "Raise --timeout.", "the command timed out");
    if (result->disk_exceeded)
        return err_set(err, ERR_POLICY, "Raise --disk, or free some space.",
                       "the command was killed for lack of disk space");
    if (result->oom_killed && result->exit_code != 0)
        return err_set(err, ERR_POLICY, "Raise --memory.",
                       "a process of the command was killed for lack of memory");
    if (result->ended || result->lost)
        return err_set(err, ERR_SYSTEM, "Build again.", "the step's sandbox %s",
                       result->ended ? result->ended : "lost its init");
    if (result->exit_code == 0)
        return 0;
    return err_set(err, ERR_ARGUMENT, "", "the command failed with status %d",
                   (int)result->exit_code);
}
