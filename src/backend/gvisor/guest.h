#pragma once
/* The keeper's end of the talk with an init that runs on gVisor's kernel: see init_protocol.h.
 * Nothing that it answers is trusted, and no wait for an answer is without a deadline. */

#include "../native/native.h"

struct guest {
    struct native native; /* first, so that an operation can find the rest */
    struct init kernel;   /* runsc: only its pid and pidfd */
    int control;          /* -1 while there is no guest, as `questions` is */
    int questions;
    bool paused; /* init too, so questions wait */
};

static inline struct guest *guest_of(struct backend *backend)
{
    return (struct guest *)backend;
}

/* Once `control` is there: tells init what it needs, and then waits until it is ready. */
int guest_set_up(struct backend *backend, struct err *err);
int guest_await(struct task *task, struct backend *backend, struct err *err);

/* Closes both sockets, at which init exits. Until the next set-up, there are no processes. */
void guest_forget(struct backend *backend);

/* Has the guest's kernel write back what it holds of the sandbox's files. */
int guest_flush(struct task *task, struct backend *backend, struct err *err);

/* Whether it has died. One that is only slow to answer has not. */
bool guest_has_gone(struct task *task, struct backend *backend);

/* Operations of the back end. A process is updated and released as a native one is. */
struct backend_process *guest_spawn(struct task *task, struct backend *backend,
                                    const struct job *job, uint32_t flags, const int stdio[3],
                                    struct err *err);
size_t guest_signal(struct task *task, struct backend *backend,
                    const struct backend_process *process, int signal, bool tree);
void guest_resize(struct task *task, struct backend *backend, const struct backend_process *process,
                  uint16_t rows, uint16_t columns);
void guest_close_files(struct task *task, struct backend *backend);
ssize_t guest_count(struct backend *backend, size_t most);
bool guest_holds_memory(struct backend *backend, const struct root_plan *plan);
uint16_t guest_next_listener(struct backend *backend, uint16_t from);
int guest_dial(struct task *task, struct backend *backend, const struct address *address,
               uint16_t port);
