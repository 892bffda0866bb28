/* build. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>

#include "build_inputs.h"
#include "command.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/log.h"
#include "cowfold/build/build.h"
#include "cowfold/spec/reference.h"
#include "output.h"
#include "progress_bar.h"

#define EPOCH_MAX 253402300799 /* the last second of the year 9999 */
#define HELD_MAX 65536
#define STEP_WIDTH 300

struct build_flags {
    struct strv tags;
    char *file;
    struct strv arguments;
    char *target;
    struct strv secrets;
    struct strv labels;
    bool no_cache;
    char *pull;
    int64_t timeout;
    bool quiet;
    char *id_file;
};

#define FLAG(key, kind, field) ARG(key, kind, struct build_flags, field)

static const struct arg build_args[] = {
    {FLAG("tag", ARG_LIST, tags), .letter = 't', .value = "NAME", .help = "A name for the image."},
    {FLAG("file", ARG_STRING, file), .letter = 'f', .value = "FILE",
     .help = "The Dockerfile, or - for standard input; the context's own unless set."},
    {FLAG("build-arg", ARG_MAP, arguments), .value = "KEY[=VALUE]", .flags = ARG_INHERITS,
     .help = "Set an ARG. A bare KEY takes its value from the caller."},
    {FLAG("target", ARG_STRING, target), .value = "STAGE",
     .help = "The stage to build; the last unless set."},
    {FLAG("secret", ARG_LIST, secrets), .value = "id=NAME,src=FILE|env=VARIABLE",
     .help = "A secret for RUN --mount=type=secret."},
    {FLAG("label", ARG_LIST, labels), .value = "KEY=VALUE", .help = "Label the image."},
    {FLAG("no-cache", ARG_BOOL, no_cache), .help = "Do every step again."},
    {FLAG("pull", ARG_STRING, pull), .choices = CHOICES("missing", "always", "never"),
     .bare = "always", .help = "When to pull a base image. Alone, it means always."},
    {FLAG("timeout", ARG_DURATION, timeout), .value = "DURATION", .max = 365 * 86400e3,
     .help = "Fail a step whose command takes longer than this."},
    {FLAG("quiet", ARG_BOOL, quiet), .letter = 'q',
     .help = "Show no progress, and only the output of a step that fails."},
    {FLAG("iidfile", ARG_STRING, id_file), .value = "FILE",
     .help = "Write the image's id to this file too."},
    {0},
};

struct session {
    struct runtime *runtime;
    struct build_request request;
    bool quiet;
    struct buf held; /* with `quiet`, the end of the present step's output */
    bool mid_line;
    struct progress_bar bars;
    int signals;
    int signal; /* that stopped it */
    char *id;
    struct err *err;
};

static void session_done(struct session *session)
{
    buf_done(&session->held);
    fd_close(&session->signals);
    free(session->id);
}

static void write_output(struct session *session, const char *data, size_t length)
{
    fd_write_all(STDERR_FILENO, data, length);
    session->mid_line = length ? data[length - 1] != '\n' : session->mid_line;
}

static void end_line(struct session *session)
{
    if (session->mid_line)
        write_output(session, "\n", 1);
}

static void show_output(void *listener, const char *data, size_t length)
{
    struct session *session = listener;
    if (!session->quiet) {
        write_output(session, data, length);
        return;
    }
    buf_add(&session->held, data, length);
    if (session->held.length > HELD_MAX)
        buf_drop_front(&session->held, session->held.length - HELD_MAX);
}

static void show_step(void *listener, const struct build_progress *step)
{
    struct session *session = listener;
    AUTO_STRV struct strv words = {0};
    strv_split(&words, step->text, " \t");
    AUTO_FREE char *joined = strv_join(&words, " ");
    bool cut = strlen(joined) > STEP_WIDTH;
    if (cut)
        joined[text_whole_length(joined, STEP_WIDTH)] = '\0';
    AUTO_FREE char *text = text_printable(joined);
    buf_done(&session->held);
    end_line(session);
    if (!session->quiet)
        fprintf(stderr, "[%s%s%zu/%zu] %s%s%s\n", step->stage ? step->stage : "",
                step->stage ? " " : "", step->number, step->count, text, cut ? "..." : "",
                step->cached ? " (cached)" : "");
}

static void show_pull(void *listener, const struct pull_progress *progress)
{
    struct session *session = listener;
    if (!session->quiet)
        progress_bar_show(&session->bars, progress);
}

static void run_build(struct task *task, void *opaque)
{
    struct session *session = opaque;
    session->id = build_image(task, session->runtime, &session->request, session->err);
    loop_cancel(task_loop(task));
}

static void await_signal(struct task *task, void *opaque)
{
    struct session *session = opaque;
    struct signalfd_siginfo signal;
    if (task_read(task, session->signals, &signal, sizeof signal, NO_DEADLINE) != sizeof signal)
        return;
    session->signal = (int)signal.ssi_signo;
    loop_cancel(task_loop(task));
}

/* A signal cancels the build, which then clears up. What our caller ignores stays ignored. */
static int run_session(struct session *session, struct err *err)
{
    static const int endings[] = {SIGINT, SIGTERM, SIGHUP, SIGPIPE};
    sigset_t set, before;
    sigemptyset(&set);
    for (size_t i = 0; i < COUNT(endings); i++) {
        struct sigaction action;
        if (sigaction(endings[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&set, endings[i]);
    }
    session->signals = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
    if (session->signals < 0 || sigprocmask(SIG_BLOCK, &set, &before) < 0)
        return err_errno(err, NULL, "cannot catch signals");
    struct loop *loop = loop_new();
    task_start(loop, await_signal, session);
    task_start(loop, run_build, session);
    loop_run(loop);
    sigprocmask(SIG_SETMASK, &before, NULL);
    if (!session->id)
        write_output(session, buf_text(&session->held), session->held.length);
    end_line(session);
    return session->id ? 0 : -1;
}

/* As in Docker, the caller's variable is a build argument too. */
static int find_epoch(struct strv *arguments, int64_t *epoch, struct err *err)
{
    const char *inherited = getenv("SOURCE_DATE_EPOCH");
    if (inherited && !strv_lookup(arguments, "SOURCE_DATE_EPOCH"))
        strv_format(arguments, "SOURCE_DATE_EPOCH=%s", inherited);
    const char *text = strv_lookup(arguments, "SOURCE_DATE_EPOCH");
    *epoch = -1;
    if (!text || !*text || (text_parse_integer(text, epoch) && *epoch >= 0 && *epoch <= EPOCH_MAX))
        return 0;
    return err_set(err, ERR_ARGUMENT, "Give the seconds since 1970, as `date +%s` does.",
                   "SOURCE_DATE_EPOCH cannot be '%.100s'", text);
}

static int check_tags(const struct strv *tags, struct err *err)
{
    STRV_FOREACH (tag, tags) {
        AUTO_REFERENCE struct reference reference = {0};
        if (reference_parse_name(tag, &reference, err) < 0)
            return -1;
    }
    return 0;
}

static int write_id(const char *path, const char *id, struct err *err)
{
    AUTO_CLOSE int file = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (file < 0 || fd_write_all(file, id, strlen(id)) < 0)
        return err_errno(err, NULL, "cannot write the --iidfile '%s'", path);
    return 0;
}

static int build(struct invocation *invocation, struct err *err)
{
    struct build_flags *flags = invocation->flags;
    AUTO_BUILD_INPUTS(inputs);
    AUTO_RUNTIME(runtime);
    AUTO(session_done)
    struct session session = {&runtime, .quiet = flags->quiet, .signals = -1, .err = err};
    int64_t epoch;
    if (check_tags(&flags->tags, err) < 0 || find_epoch(&flags->arguments, &epoch, err) < 0 ||
        build_inputs_read(&inputs, invocation->operands.items[0], flags->file, err) < 0 ||
        build_inputs_read_secrets(&inputs, &flags->secrets, err) < 0 ||
        cli_open_runtime(invocation, &runtime, err) < 0)
        return -1;
    cli_warn(&invocation->warnings);
    session.request = (struct build_request){.dockerfile = &inputs.dockerfile,
                                             .context = inputs.context,
                                             .ignore = buf_text(&inputs.ignore),
                                             .target = flags->target,
                                             .names = &flags->tags,
                                             .arguments = &flags->arguments,
                                             .labels = &flags->labels,
                                             .secret_ids = &inputs.secret_ids,
                                             .secrets = inputs.secrets,
                                             .settings = &invocation->settings,
                                             .timeout = flags->timeout,
                                             .epoch = epoch,
                                             .no_cache = flags->no_cache,
                                             .show_step = show_step,
                                             .show_output = show_output,
                                             .show_pull = show_pull,
                                             .listener = &session};
    if (run_session(&session, err) < 0 && !session.signal)
        return -1;
    if (!session.id) {
        log_line(LOG_NOTICE, "the build was interrupted, and keeps the steps that it finished");
        return 128 + session.signal;
    }
    output_line("%s", session.id);
    return flags->id_file ? write_id(flags->id_file, session.id, err) : 0;
}

const struct command build_commands[] = {
    {.name = "build",
     .alias = "image build",
     .operands = "CONTEXT",
     .summary = "Make an image from a Dockerfile, and print its id.",
     .groups = GROUP_LIMITS | GROUP_HARDENING | GROUP_SYSTEM | GROUP_NETWORK | GROUP_PULL,
     .flags = build_args,
     .flags_size = sizeof(struct build_flags),
     .min_operands = 1,
     .max_operands = 1,
     .run = build},
    {0},
};
