#include "relay.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <termios.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/log.h"
#include "cowfold/base/pump.h"
#include "cowfold/base/terminal.h"

enum {
    INPUT,
    OUTPUT,
    ERRORS,
    PUMPS
};

struct relay {
    struct running_job *running;
    struct pump pumps[PUMPS];
    int input; /* our end of the command's stdin */
    int terminal;
    int signals;
    bool interactive;
    bool raw;
    bool is_socket;   /* the terminal is inside a guest, whose init carries it */
    int64_t next_end; /* when to tell the terminal that the input has ended */
    int input_error;  /* the host's failure that cut the input short */
    struct termios saved;
    sigset_t saved_mask;
};

static void relay_done(struct relay *relay)
{
    if (relay->raw)
        tcsetattr(STDIN_FILENO, TCSADRAIN, &relay->saved);
    if (relay->signals >= 0)
        sigprocmask(SIG_SETMASK, &relay->saved_mask, NULL);
    for (size_t i = 0; i < PUMPS; i++)
        pump_done(&relay->pumps[i]);
    fd_close(&relay->input);
    fd_close(&relay->terminal);
    fd_close(&relay->signals);
}

static int catch_signals(struct relay *relay)
{
    static const int forwarded[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGWINCH};
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < COUNT(forwarded); i++) {
        struct sigaction action;
        /* What our caller ignores, as nohup does, stays ignored. */
        if (sigaction(forwarded[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&set, forwarded[i]);
    }
    relay->signals = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
    return relay->signals < 0 ? -1 : sigprocmask(SIG_BLOCK, &set, &relay->saved_mask);
}

static struct winsize window_size(void)
{
    struct winsize size;
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (ioctl(fd, TIOCGWINSZ, &size) == 0 && size.ws_col > 0)
            return size;
    return (struct winsize){.ws_row = 24, .ws_col = 80};
}

static void resize(const struct relay *relay)
{
    struct winsize size = window_size();
    if (relay->is_socket)
        job_resize(relay->running, size.ws_row, size.ws_col);
    else if (relay->terminal >= 0)
        ioctl(relay->terminal, TIOCSWINSZ, &size);
}

static void forward_signal(const struct relay *relay)
{
    struct signalfd_siginfo signal;
    if (read(relay->signals, &signal, sizeof signal) != sizeof signal)
        return;
    /* If the keeper has gone, the next read from it says so. */
    if (signal.ssi_signo == SIGWINCH)
        resize(relay);
    else
        job_signal(relay->running, (int)signal.ssi_signo, &(struct err){0});
}

static int use_terminal(struct relay *relay, struct err *err)
{
    int type = 0;
    getsockopt(relay->terminal, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type});
    relay->is_socket = type == SOCK_STREAM;
    /* It may have come from inside the sandbox. Only a pty's master has a number. */
    if ((!relay->is_socket && ioctl(relay->terminal, TIOCGPTN, &(unsigned){0}) < 0) ||
        fd_set_nonblocking(relay->terminal) < 0)
        return err_errno(err, "Leave out --tty.", "the sandbox gave no terminal");
    resize(relay);
    pump_connect(&relay->pumps[OUTPUT], relay->terminal, STDOUT_FILENO);
    if (!relay->interactive)
        return 0;
    pump_connect(&relay->pumps[INPUT], STDIN_FILENO, relay->terminal);
    /* Ctrl-C and echo are the business of the terminal inside. */
    if (tcgetattr(STDIN_FILENO, &relay->saved) == 0) {
        struct termios raw = relay->saved;
        cfmakeraw(&raw);
        relay->raw = tcsetattr(STDIN_FILENO, TCSADRAIN, &raw) == 0;
    }
    return 0;
}

static void type_end_of_input(struct relay *relay)
{
    /* Init then does the typing. */
    if (relay->is_socket) {
        shutdown(relay->terminal, SHUT_WR);
        relay->next_end = NO_DEADLINE;
        return;
    }
    AUTO_CLOSE int inside = terminal_open_peer(relay->terminal, O_RDONLY);
    relay->next_end = clock_deadline(TERMINAL_END_INTERVAL);
    terminal_type_end(relay->terminal, inside, &relay->pumps[INPUT].mid_line);
}

static void step_pump(struct relay *relay, size_t index)
{
    enum pump_state state = pump_step(&relay->pumps[index]);
    if (state == PUMP_OPEN)
        return;
    if (index == INPUT && relay->terminal < 0 && err_is_host_failure(relay->pumps[INPUT].error))
        relay->input_error = relay->pumps[INPUT].error;
    if (index == INPUT && relay->terminal >= 0)
        relay->next_end = clock_now();
    else if (index == INPUT)
        fd_close(&relay->input);
    else if (state == PUMP_BROKEN && relay->terminal >= 0)
        job_signal(relay->running, SIGHUP, &(struct err){0});
    else if (state == PUMP_BROKEN)
        job_close_output(relay->running, index - OUTPUT);
}

/* Moves what is ready. Returns 1 when the keeper has something to say, -1 at the deadline. */
static int turn(struct relay *relay, int keeper, int64_t deadline)
{
    struct pollfd fds[PUMPS + 2] = {[PUMPS] = {keeper, POLLIN, 0}, {relay->signals, POLLIN, 0}};
    for (size_t i = 0; i < PUMPS; i++)
        fds[i] = pump_interest(&relay->pumps[i]);
    if (task_poll(NULL, fds, COUNT(fds), deadline) <= 0)
        return -1;
    for (size_t i = 0; i < PUMPS; i++)
        if (fds[i].revents)
            step_pump(relay, i);
    if (fds[PUMPS + 1].revents)
        forward_signal(relay);
    return fds[PUMPS].revents != 0;
}

/* All that the command wrote is delivered, however slow the reader. Its survivors get a moment. */
static void drain(struct relay *relay)
{
    struct pump *out = &relay->pumps[OUTPUT];
    struct pump *errors = &relay->pumps[ERRORS];
    int64_t linger = clock_deadline(JOB_LINGER);
    pump_connect(&relay->pumps[INPUT], -1, -1);
    /* With no command to forward them to, signals may end us. */
    sigprocmask(SIG_SETMASK, &relay->saved_mask, NULL);
    pump_mark_owed(out);
    pump_mark_owed(errors);
    while (out->from >= 0 || errors->from >= 0) {
        bool owed = pump_owes(out) || pump_owes(errors);
        if ((!owed && clock_now() > linger) || turn(relay, -1, owed ? NO_DEADLINE : linger) < 0)
            return;
    }
}

static int carry(struct relay *relay, struct job_result *result, struct err *err)
{
    struct call *call = &relay->running->call;
    for (;;) {
        if (clock_now() >= relay->next_end)
            type_end_of_input(relay);
        int64_t wake = relay->next_end < call->next_check ? relay->next_end : call->next_check;
        if (turn(relay, call->socket, wake) <= 0) {
            if (call_check(call, err) < 0)
                return -1;
            continue;
        }
        AUTO_CLOSE int terminal = -1;
        int received = job_receive(NULL, relay->running, result, &terminal, err);
        if (!result->opened) {
            drain(relay);
            return received;
        }
        fd_close(&relay->terminal);
        relay->terminal = fd_take(&terminal);
        if (use_terminal(relay, err) < 0)
            return -1;
    }
}

static int check_streams(const struct relay *relay, struct err *err)
{
    if ((errno = relay->input_error))
        return err_errno(err, NULL, "cannot pass the command all of its input");
    /* A reader that has had enough is no failure. A full disk is. */
    for (size_t i = OUTPUT; i <= ERRORS; i++)
        if ((errno = relay->pumps[i].error) && errno != EPIPE)
            return err_errno(err, "Check where the output goes.",
                             "cannot write the command's output");
    return 0;
}

int relay_run(const struct relay_target *target, struct job *job,
              const struct terminal_settings *terminal, struct job_result *result, struct err *err)
{
    AUTO_RUNNING_JOB(running);
    AUTO(relay_done)
    struct relay relay = {.running = &running,
                          .pumps = {PUMP_NONE, PUMP_NONE, PUMP_NONE},
                          .input = -1,
                          .terminal = -1,
                          .signals = -1,
                          .next_end = NO_DEADLINE,
                          .interactive = terminal->interactive};
    AUTO_CLOSE int input = -1;
    job->terminal = terminal->tty;
    if (terminal->tty) {
        job->rows = window_size().ws_row;
        job->columns = window_size().ws_col;
    } else if (terminal->interactive) {
        if (fd_pipe(&input, &relay.input) < 0 || fd_set_nonblocking(relay.input) < 0)
            return err_errno(err, NULL, "cannot make a pipe");
        pump_connect(&relay.pumps[INPUT], STDIN_FILENO, relay.input);
    }
    int started = job_start(NULL, target->runtime, target->id, job, input, &running, err);
    /* If the sandbox has failed to come up, that is the cause. */
    if ((target->starting && sandbox_await(NULL, target->starting, err) < 0) || started < 0)
        return -1;
    for (size_t i = 0; target->starting && i < target->starting->warnings.count; i++)
        log_line(LOG_WARNING, "%s", target->starting->warnings.items[i]);
    fd_close(&input);
    if (catch_signals(&relay) < 0)
        return err_errno(err, NULL, "cannot catch signals");
    if (!terminal->tty) {
        pump_connect(&relay.pumps[OUTPUT], running.output[0], STDOUT_FILENO);
        pump_connect(&relay.pumps[ERRORS], running.output[1], STDERR_FILENO);
    }
    return carry(&relay, result, err) < 0 ? -1 : check_streams(&relay, err);
}
