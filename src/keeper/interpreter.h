#pragma once
/* Running code in an interpreter that stays: a named process whose outputs are lent to one front
 * at a time, and go to its log in between.
 *
 * A call writes "TOKEN LENGTH\n" and that many bytes of code to its input. A process has only three
 * streams, so the interpreter answers on its standard output, in frames that are short enough for
 * no other write to land inside one:
 *
 *   NUL TOKEN "+" TEXT "\n"     a piece of the answer
 *   NUL TOKEN "=" NUMBER "\n"   the end of the call, with its exit code
 *
 * The last frame goes to standard error too, since a back end may deliver that stream later.
 * The token is new for each call, so that no output is taken for a frame by accident. */

#include "connection.h"

struct evaluation {
    int exit_code;
    bool timed_out;
    bool abandoned; /* by the front, or as the sandbox ends */
};

/* Starts the job unless it is running, and waits for earlier calls. The caller holds the result,
 * and must go on to interpreter_evaluate before it waits for anything. */
struct process *interpreter_take_turn(struct connection *connection, const struct job *job,
                                      struct err *err);

/* Has it run the code in the connection's first descriptor, and ends the turn. Fills what `reply`
 * says of an interpreter. */
struct evaluation interpreter_evaluate(struct connection *connection, struct process *process,
                                       int64_t deadline, struct job_result *reply);
