#pragma once
/* What fronts and keepers say to each other. Each `struct NAME` has a table, NAME_fields, that
 * turns it into JSON and back. A keeper outlives an upgrade, so a key is never renamed or given a
 * new meaning, and a new one must be safe to ignore. */

#include "cowfold/linux/cgroup.h"
#include "cowfold/spec/args.h"

/* Declares NAME_fields, and NAME_done to release what a message holds. */
#define MESSAGE(name)                                                                              \
    extern const struct arg name##_fields[];                                                       \
    static inline void name##_done(struct name *message)                                           \
    {                                                                                              \
        args_done(name##_fields, message);                                                         \
    }

#define EXIT_TIMEOUT 124
#define EXIT_OURS 125

struct nothing {
    char unused;
};
MESSAGE(nothing)

/* A process to start. */
struct job {
    struct strv argv;
    struct strv env; /* added to the sandbox's */
    char *user;      /* NULL for the sandbox's */
    char *workdir;   /* NULL for the sandbox's; a relative one starts there */
    bool make_workdir;
    bool workdir_in_workspace; /* refuse it if a link leads it outside */
    bool file_helper;          /* argv is one of init's file operations */
    bool terminal;
    int64_t rows;
    int64_t columns;
    /* For one that its front waits for. */
    int64_t timeout;
    bool last;  /* if the sandbox is then idle, it ends with the job */
    bool again; /* the front would like to send another request on this connection */
    /* For one in the background. */
    char *name;
    int64_t port;     /* which must be free */
    bool open_input;  /* a pipe that stays open, instead of /dev/null */
    bool announce;    /* someone waits to hear that its program was found */
    bool interpreter; /* it runs the code that each request_evaluate brings */
};
MESSAGE(job)
#define AUTO_JOB AUTO(job_done)

/* What a front may send while its job runs. */
struct job_control {
    int64_t signal;
    bool close_stdout;
    bool close_stderr;
    int64_t rows; /* of a terminal that is a socket */
    int64_t columns;
};
MESSAGE(job_control)

/* Why a job never ran, or its file operation failed. All is zero if neither happened. */
struct job_failure {
    int64_t step; /* enum init_step */
    int64_t error;
    char *workdir; /* the sandbox's */
    char *user;
};

struct job_result {
    bool opened; /* not yet the end: this message only carries a terminal's master */
    int64_t exit_code;
    int64_t resident; /* the largest resident set, in bytes */
    bool timed_out;
    bool oom_killed;
    bool disk_exceeded;
    bool lost;    /* with the sandbox's init */
    bool retired; /* the sandbox has gone, as `last` asked */
    bool again;   /* the keeper will read another request, as the job asked */
    char *ended;  /* completes "the sandbox ..." */
    struct job_failure failure;
    cJSON *denials;           /* [{destination, hint, ...}], or NULL */
    struct strv both_changed; /* paths of the project, each named once for each edit of the host */
    struct strv now_hidden;   /* those that were shown for as long as they equalled git's index */
    /* Of a request_evaluate. */
    char *answer; /* the interpreter's own, unchecked */
    bool interpreter_new;
    bool interpreter_lost;
};
MESSAGE(job_result)

/* Names a process or a snapshot. */
struct by_name {
    char *name;
};
MESSAGE(by_name)

/* The timeouts of these are in milliseconds, and 0 is none. */
struct input_request {
    char *name;
    bool typed; /* on a terminal, each newline is the Enter key; otherwise bytes go as they are */
    bool eof;   /* afterwards. It closes a pipe, and is Ctrl-D on a terminal. */
    int64_t timeout;
};
MESSAGE(input_request)

struct input_reply {
    int64_t cursor; /* the end of the log before the first byte was written */
    int64_t written;
    bool terminal;
    bool timed_out; /* the process is not reading; the rest, and `eof`, were not sent */
};
MESSAGE(input_reply)

struct resize_request {
    char *name;
    int64_t rows;
    int64_t columns;
};
MESSAGE(resize_request)

struct output_request {
    char *name;
    int64_t cursor; /* the wait ends when the log goes past it, or the process exits */
    int64_t timeout;
};
MESSAGE(output_request)

struct port_request {
    char *name; /* of the process whose end ends the wait */
    int64_t port;
    int64_t timeout;
};
MESSAGE(port_request)

struct port_reply {
    char *url;          /* NULL if nothing came to listen */
    struct strv others; /* then, the first few ports that do */
};
MESSAGE(port_reply)

struct kill_reply {
    cJSON *denials; /* every one that there has been */
};
MESSAGE(kill_reply)

/* -1 where it is not known. */
struct usage {
    int64_t processes;
    int64_t memory;
    int64_t memory_peak;
    int64_t oom_kills;
    int64_t throttled;
    int64_t forks_refused;
};

struct description {
    cJSON *ports;       /* [{port, url}] */
    cJSON *connections; /* see net_journal_list */
    int64_t idle;       /* for how long; -1 if it is busy */
    struct usage usage;
    struct strv warnings; /* for its creator */
};
MESSAGE(description)

/* Of a sandbox's processes, with no help from a cgroup. */
struct measurement {
    int64_t cpu; /* milliseconds since the boot */
    int64_t memory;
};
MESSAGE(measurement)

struct end_request {
    bool discard;  /* its files too */
    bool if_spare; /* only if it is a kept sandbox and idle; no earlier keeper has a kept one */
    /* For a main process, in place of its own settings. */
    int64_t signal;
    bool timed; /* `grace` counts */
    int64_t grace;
};
MESSAGE(end_request)

struct main_request {
    bool wait;       /* for the first verdict on its health */
    int64_t timeout; /* of that */
};
MESSAGE(main_request)

struct main_reply {
    struct job_result result;
    bool exited;
    char *health; /* NULL with no check */
    char *output; /* after a wait: the end of its log */
    char *check_output;
};
MESSAGE(main_reply)

/* Chooses among a project's changes. Paths and globs are relative to the project, and take in all
 * beneath what they name. With neither, every change is chosen. */
struct review_request {
    struct strv paths;
    struct strv globs;
    bool unsafe;         /* carry home what the host would execute: for a person at the CLI alone */
    int64_t limit;       /* of each list in the reply; 0 for as much as a message holds */
    int64_t patch_limit; /* in bytes; 0 for 1 GiB */
    bool skip_ignored;   /* see request_apply_unignored */
};
MESSAGE(review_request)

struct changes_reply {
    cJSON *changes;    /* [{path, kind, type, conflict, merges?, mode?, oldMode?, unsafe?}] */
    int64_t truncated; /* how many more there are */
    struct strv repositories; /* each .git whose own records changed; `changes` leaves those out */
    cJSON *omitted;           /* [{path, reason}]: what the patch does not carry */
    char *directory;          /* that `git apply` must be given for the patch, or NULL */
    int64_t ignored;          /* how many changes `skip_ignored` left out */
    struct strv unmatched;    /* the paths that name no change, and nothing on the host */
};
MESSAGE(changes_reply)

/* Whether the sandbox holds nothing that the host lacks. */
static inline bool changes_reply_is_empty(const struct changes_reply *reply)
{
    return cJSON_GetArraySize(reply->changes) == 0 && reply->repositories.count == 0;
}

struct apply_reply {
    struct strv applied;
    /* [{path, reason, routine?}]. A routine one is a repository's own records, which nobody asked
     * for by name, and is no failure. */
    cJSON *refused;
    int64_t truncated; /* how many entries those lists lack */
    bool complete;     /* every refusal was routine */
    int64_t ignored;
};
MESSAGE(apply_reply)

struct branch_reply {
    char *branch;
    char *commit;
    char *previous;  /* where the branch was, if the host had it */
    int64_t commits; /* that neither it, the host's HEAD nor a remote had */
    cJSON *unsafe;   /* [{path, reason}], in those commits */
    struct strv uncommitted;
    struct strv left;  /* refs and repositories with commits that the host still lacks */
    int64_t truncated; /* how many entries the last two lists lack */
};
MESSAGE(branch_reply)

struct sync_reply {
    struct strv merged;
    struct strv conflicted; /* until the sandbox has resolved them */
    cJSON *refused;         /* [{path, reason}] */
};
MESSAGE(sync_reply)

/* With no limit, notes the sandbox's files in the request's descriptor. With one, lists what has
 * changed since then, anywhere that the sandbox can write but /dev. */
struct fs_diff_request {
    int64_t limit;
    struct strv except; /* globs; an absolute one covers only absolute paths */
    bool since_made;    /* with no first moment, and so without writable binds and caches */
};
MESSAGE(fs_diff_request)

struct fs_diff_reply {
    /* [{path, kind, type}]. Paths are relative to /workspace beneath it, and absolute elsewhere. A
     * directory is named only if nothing in it is. */
    cJSON *changes;
    bool truncated;
};
MESSAGE(fs_diff_reply)

struct snapshot_reply {
    bool copied; /* the sandbox was busy */
};
MESSAGE(snapshot_reply)

/* The first message to a new keeper: see keeper_start.h. */
struct keeper_start {
    char *store;
    cJSON *record;
    bool resume;     /* the sandbox's directory exists */
    struct strv env; /* all that it gets of its creator's */
    bool cgroups_unified;
    char *cgroup_parents[CONTROLLERS];
    int64_t log_level;
    bool logs_to_file;
};
MESSAGE(keeper_start)

cJSON *message_to_json(const struct arg *fields, const void *message);
int message_from_json(const struct arg *fields, const cJSON *object, void *message,
                      struct err *err);
