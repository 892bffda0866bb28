/* The gVisor back end.
 *
 * A native sandbox, the `shell`, is booted first and runs no command. It has the namespaces, the
 * cgroups, the root and the shares. runsc then starts beside its init, and serves a copy of that
 * root to the guest as one filesystem. The copy follows whatever is later mounted in the shell, so
 * projects work as they do natively, and a guest that dies can be replaced on the same files. */
#pragma once

#include "guest.h"

struct gvisor {
    /* First, so that an operation can find the rest. It begins with the shell. */
    struct guest guest;
    struct root_plan plan; /* the steps in the shell's root */
    char *program;
    struct strv binds;   /* the writable ones: each one's place inside, and then on the host */
    bool has_host_files; /* so the guest may remember nothing about any file */
    int64_t oom_kills;   /* before this guest started */
    int complaints;      /* runsc's standard error, or -1 */
};

/* runsc_program.c */

/* The path of a runsc that no sandbox with these shares could have written. */
char *runsc_find(const struct settings *settings, const struct shares *shares, struct err *err);
int runsc_check_version(struct task *task, const char *runsc, struct err *err);

/* runsc_bundle.c */

/* Takes from a plan what the guest's kernel provides for itself. */
void runsc_trim_plan(struct root_plan *plan);
/* All that runsc sees. `root` is a detached mount. */
void runsc_plan_stage(const struct gvisor *gvisor, int root, struct root_plan *stage);
void runsc_arguments(const struct gvisor *gvisor, struct strv *arguments);

/* runsc_launch.c */

#define RUNSC_PROGRAM "/runsc"
#define RUNSC_STATE "--root=/state"
#define RUNSC_NAME "guest"
#define RUNSC_INIT_FD 4

/* How many threads of the host a guest needs, to have that many of its own. */
int64_t runsc_threads(int64_t pids);
/* Starts runsc, and fills the guest's kernel and control socket, after a failure too. */
int runsc_launch(struct gvisor *gvisor, struct err *err);
/* Runs `runsc VERB` on the guest, beside the runsc that started it. */
int runsc_order(struct task *task, const struct gvisor *gvisor, const char *verb, struct err *err);
/* For a start that failed: puts runsc's own words, if it had any, in the error. */
int runsc_explain(const struct gvisor *gvisor, struct err *err);

/* write_turn.c */

void write_turn_note_shares(struct gvisor *gvisor, const struct shares *shares);
/* A lock to hold while the job runs, or -1 if it needs none or has waited too long. */
int write_turn_take(struct task *task, const struct gvisor *gvisor, const struct job *job);
