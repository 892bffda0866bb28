/* Putting a question to the person, which the client shows to them and not to the model.
 *
 * In the handshake era we send a request and the call waits. In the modern era the call ends with
 * the question and a token, and the client repeats it with both. Either way a question is kept
 * here under a random token, and is dropped at its first answer. So a yes cannot be made up, used
 * twice, or moved to a question with other words. */
#pragma once

#include "cowfold/rpc/outbox.h"
#include "cowfold/tools/tool.h"

struct elicitation {
    struct outbox *outbox;
    bool offered; /* by the client's handshake */
    struct open_question *open;
    struct task_condition answered;
};

void elicitation_done(struct elicitation *elicitation);

/* Whether a client with these capabilities can show a form. */
bool elicitation_is_offered(const cJSON *capabilities);

/* The handshake era. `call` hears of the wait as progress. */
int elicitation_await(struct elicitation *elicitation, const struct tool_call *call,
                      const struct tool_question *question, bool *yes, struct err *err);
/* Takes a response from the client, which may be to nothing. */
void elicitation_take(struct elicitation *elicitation, const cJSON *response);

/* The modern era: adds the question to a call's `result`; and reads its answer from the `params` of
 * the call that follows. */
void elicitation_pose(struct elicitation *elicitation, const struct tool_question *question,
                      cJSON *result);
int elicitation_redeem(struct elicitation *elicitation, const struct tool_question *question,
                       const cJSON *params, bool *yes, struct err *err);
