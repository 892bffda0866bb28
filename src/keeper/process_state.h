#pragma once
/* What process.c, process_input.c and interpreter.c share. */

#include "cowfold/store/logfile.h"
#include "process.h"

#define PROCESS_OUTPUTS 2

struct process {
    struct process *next;
    struct processes *owner;
    struct backend_process *state;
    size_t holders;
    char *name;
    struct logfile log;
    int outputs[PROCESS_OUTPUTS]; /* -1 once ended */
    bool attached;
    bool eager; /* someone wants news of it before its exit */
    struct task_condition changed;
    /* For one with a name. */
    int input; /* a pipe or a terminal's master, non-blocking; or -1 */
    bool terminal;
    bool mid_line; /* the terminal holds input that no newline has ended */
    bool busy;     /* a front has its turn */
    int64_t oom_kills;
    enum logfile_killer killer;
    bool interpreter;
    bool used; /* it has been given code */
    bool lent; /* a call reads its outputs */
};
