/* Tools: a table row for each, with its arguments, its result and its handler. Arguments come from
 * a model that may be prompt-injected, so they choose within the operator's policy and never widen
 * it. */
#pragma once

#include "cowfold/sandbox.h"

/* One server's policy and sandboxes. */
struct session {
    const struct settings *settings;
    struct strv warnings; /* about those settings, repeated to whoever makes a sandbox */
    struct runtime runtime;
    char *id;
    struct strv sandboxes; /* ids of those that it made or reconnected to */
    size_t creating;
    struct task_lock default_lock; /* so that concurrent calls make one default sandbox */
};

struct tool_call {
    struct task *task;
    struct session *session;
    cJSON *result; /* an object for the handler to fill */
    /* NULL unless the caller asked for progress. A `total` of 0 is unknown. */
    void (*progress)(void *listener, int64_t done, int64_t total, const char *message);
    void *listener;
};

enum field_type {
    FIELD_STRING,
    FIELD_INTEGER,
    FIELD_NUMBER,
    FIELD_BOOL,
    FIELD_OBJECT,
    FIELD_STRINGS, /* an array of them */
    FIELD_OBJECTS,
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
    TOOL_NEEDS_APPLY = 1 << 5, /* served only under --allow-apply */
    TOOL_ALONE = 1 << 6,       /* not part of `--tools all` */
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
            .help = "Id or name. Omit for the only sandbox, which is made if there is none."       \
    }

/* Families of tools. Each ends with a row that has no name. */
extern const struct tool lifecycle_tools[];
extern const struct tool file_tools[];
extern const struct tool command_tools[];
extern const struct tool git_tools[];
extern const struct tool process_tools[];
extern const struct tool changes_tools[];
extern const struct tool environment_tools[];

/* The id of the sandbox that a call means by `key`, which may be NULL. */
char *session_sandbox(struct tool_call *call, const char *key, struct err *err);
