/* Tools: a table row for each, with its arguments, its result and its handler. Arguments come from
 * a model that may be prompt-injected, so they choose within the operator's policy and never widen
 * it. */
#pragma once

#include "cowfold/client/sandbox.h"

/* See pool.h. */
struct pool {
    cJSON *ready;       /* an array of descriptions */
    int64_t wanted;     /* when a call last made a sandbox */
    int64_t start_time; /* how long the latest took to make */
    bool filling;
    bool expiring;
};

/* One server's policy and sandboxes. */
struct session {
    const struct settings *settings;
    struct strv warnings; /* about those settings, repeated to whoever makes a sandbox */
    struct strv news;     /* warnings for the next result */
    struct runtime runtime;
    char *id;
    struct strv sandboxes; /* ids of those that it made or reconnected to */
    struct strv joined;    /* ids of the named ones of others that calls have used */
    size_t creating;
    size_t snapshotting;
    struct task_condition snapshot_ended;
    struct pool pool;
    bool knows_kept;               /* it has looked for kept sandboxes since it last made one */
    struct strv told_kept;         /* ids */
    struct task_lock default_lock; /* so that concurrent calls make or resume one sandbox */
    struct strv writing;           /* ids of the sandboxes in which a file tool is writing */
    struct task_condition write_ended;
    struct buf host_notes; /* see host_edits.h */
    unsigned host_writers;
    int64_t reads_unknown_since; /* wall clock, or 0: see host_edits_note_resumed */

    int64_t default_retry; /* until then, the default image is known to be out of reach */
};

/* For the person, who says yes by ticking a box with the label. */
struct tool_question {
    const char *message;
    const char *label;
};

struct tool_call {
    struct task *task;
    struct session *session;
    cJSON *result;    /* an object for the handler to fill */
    const char *root; /* NULL, or where the file and command tools work instead of /workspace */
    bool for_program; /* otherwise hints and warnings are worded for a model */
    /* NULL unless the caller asked for progress. A `total` of 0 is unknown. */
    void (*progress)(void *listener, int64_t done, int64_t total, const char *message);
    void *listener;
    struct {
        cJSON *blocks; /* an array, for result_add_image to add to */
        size_t count;
        size_t bytes;
    } images;
    /* For a tool that TOOL_ASKS. ERR_UNSUPPORTED means that nobody can be asked. Any other failure
     * must end the call, which the client may then repeat with the answer: so do nothing before
     * that cannot be done twice. */
    int (*ask)(const struct tool_call *call, const struct tool_question *question, bool *yes,
               struct err *err);
};

enum field_type {
    FIELD_STRING,
    FIELD_INTEGER,
    FIELD_NUMBER,
    FIELD_BOOL,
    FIELD_OBJECT,
    FIELD_STRINGS, /* an array of them */
    FIELD_OBJECTS,
    FIELD_PAGE, /* a string that is never cut: see result_page_length */
};

/* A key of a result, from which the output schema is derived. Ends with a row that has no name. */
struct field {
    const char *name;
    enum field_type type;
    bool optional;
    const struct field *members;
};

enum tool_trait {
    TOOL_CORE = 1 << 0,
    TOOL_READ_ONLY = 1 << 1,
    TOOL_DESTRUCTIVE = 1 << 2,
    TOOL_IDEMPOTENT = 1 << 3,
    TOOL_OPEN_WORLD = 1 << 4,
    TOOL_NEEDS_APPLY = 1 << 5,     /* served only under --allow-apply */
    TOOL_ALONE = 1 << 6,           /* not part of `--tools all` */
    TOOL_WRITES_ONE_FILE = 1 << 7, /* and runs no command */
    TOOL_BRIEFS = 1 << 8,          /* its description ends with the briefing */
    TOOL_ASKS = 1 << 12,           /* served under --ask, whatever --tools says, and only then */
};

struct tool {
    const char *name;
    const char *description;
    unsigned traits;
    const struct arg *args;
    size_t args_size;
    const struct field *result;
    int (*run)(struct tool_call *call, void *args, struct err *err);
};

/* The row for a tool's `char *sandbox` argument. */
#define SANDBOX_ARG(owner)                                                                         \
    {                                                                                              \
        ARG("sandboxId", ARG_STRING, owner, sandbox),                                              \
            .help = "Id or name. Omit for the only sandbox, made on demand."                       \
    }

/* Families of tools. Each ends with a row that has no name. */
extern const struct tool lifecycle_tools[];
extern const struct tool file_tools[];
extern const struct tool search_tools[];
extern const struct tool image_tools[];
extern const struct tool edit_tools[];
extern const struct tool command_tools[];
extern const struct tool code_tools[];
extern const struct tool git_tools[];
extern const struct tool process_tools[];
extern const struct tool changes_tools[];
extern const struct tool snapshot_tools[];
extern const struct tool environment_tools[];
extern const struct tool access_tools[];

/* The tool after `previous`, or the first for NULL. NULL after the last. */
const struct tool *tool_next(const struct tool *previous);

/* Checks the value of --tools; and says whether it and --allow-apply serve this tool. */
int tool_check_selection(const struct server_settings *settings, struct err *err);
bool tool_is_served(const struct tool *tool, const struct server_settings *settings);
bool tool_is_offered(const char *name, const struct server_settings *settings);
const struct tool *tool_find(const char *name, const struct server_settings *settings,
                             struct err *err);

/* Its entry in tools/list, with the defaults that hold under this policy. */
cJSON *tool_describe(const struct tool *tool, const struct settings *policy);

/* Validates the arguments, and runs the handler. */
int tool_invoke(const struct tool *tool, struct tool_call *call, const cJSON *arguments,
                struct err *err);

void session_start(struct session *session, const struct settings *settings,
                   const struct strv *warnings);

/* Ends the sandboxes that are not persistent, and waits a little for them to go. */
void session_end(struct session *session);

/* Opens the store, which nothing does before the first call that needs it. */
int session_open(struct task *task, struct session *session, struct err *err);

/* Whether calls may see this sandbox: it is the session's own, or named and within its policy. */
bool session_sees(const struct session *session, const struct record *record);

/* Reads the record for an id or a name, if calls may see it or resume it. */
int session_find(struct session *session, const char *key, struct record *record, struct err *err);

/* Fails unless the snapshot exists and is within the policy. */
int session_check_snapshot(struct session *session, const char *name, struct err *err);

/* Adds the names of those that are. */
int session_list_snapshots(const struct session *session, struct strv *names, struct err *err);

/* Whether one of session->sandboxes has not been removed, kept or timed out; and drops the rest. */
bool session_still_has(const struct session *session, const char *id);
void session_forget_gone(struct session *session);

/* Makes a sandbox from `settings`, or reconnects to the one with their name. `image` is NULL for
 * the default. Returns its description, with `reused` and `warnings`. */
cJSON *session_create(struct tool_call *call, const struct settings *settings, const char *image,
                      struct err *err);

/* As session_create, but always a new one, which the session does not yet count as its own. */
cJSON *session_make(struct tool_call *call, const struct settings *settings, const char *image,
                    struct err *err);

/* The id of the sandbox that a call means by `key`, which may be NULL. */
char *session_sandbox(struct tool_call *call, const char *key, struct err *err);

/* Fails if the session has as many sandboxes as it may. */
int session_check_room(struct session *session, struct err *err);

/* What the session asks for in a sandbox with these settings, apart from its image. */
struct sandbox_order session_order(const struct session *session, const struct settings *settings);

/* Whether this is a server's sandbox on our project, of the kind that is kept (store/kept.h). */
bool session_shares_project(const struct session *session, const struct record *record);
/* Whether it is also kept now, and within our policy; and making such a one the session's own. */
bool session_may_resume(const struct session *session, const struct record *record);
int session_resume(struct tool_call *call, const struct record *kept, struct err *err);
/* Resumes the latest that it can, which may be none. */
int session_resume_latest(struct tool_call *call, struct err *err);
/* Warns of each that the model has not heard of. */
void session_tell_kept(struct tool_call *call);
