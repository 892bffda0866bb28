/* The git tools. Results keep the keys and formats of docker-mcp-sandbox. */
#include <string.h>

#include "cowfold/base/text.h"
#include "files.h"
#include "git.h"

#define CLONE_TIMEOUT 600000
#define DEFAULT_NAME "AI Agent"
#define DEFAULT_EMAIL "agent@mcp.local"

struct git_args {
    char *sandbox;
    char *branch;
    char *name;
    char *email;
    bool cached;
    char *path;
    struct buf message;
    struct strv paths;
    int64_t count;
    char *url;
};

static const struct arg init_args[] = {
    SANDBOX_ARG(struct git_args),
    {ARG("initialBranch", ARG_STRING, struct git_args, branch), .fallback = "main",
     .help = "The first branch."},
    {ARG("userName", ARG_STRING, struct git_args, name), .fallback = DEFAULT_NAME,
     .help = "For commits."},
    {ARG("userEmail", ARG_STRING, struct git_args, email), .fallback = DEFAULT_EMAIL,
     .help = "For commits."},
    {0},
};

static const struct arg status_args[] = {SANDBOX_ARG(struct git_args), {0}};

static const struct arg diff_args[] = {
    SANDBOX_ARG(struct git_args),
    {ARG("cached", ARG_BOOL, struct git_args, cached), .fallback = "false",
     .help = "Show what is staged."},
    {ARG("file", ARG_STRING, struct git_args, path), .help = "Only this path."},
    {0},
};

static const struct arg commit_args[] = {
    SANDBOX_ARG(struct git_args),
    {ARG("message", ARG_BYTES, struct git_args, message), .flags = ARG_REQUIRED,
     .help = "The commit message."},
    {ARG("addFiles", ARG_LIST, struct git_args, paths), .fallback = ".",
     .help = "Paths to stage first."},
    {ARG("authorName", ARG_STRING, struct git_args, name),
     .help = "Instead of the configured one."},
    {ARG("authorEmail", ARG_STRING, struct git_args, email),
     .help = "Instead of the configured one."},
    {0},
};

static const struct arg log_args[] = {
    SANDBOX_ARG(struct git_args),
    {ARG("maxCount", ARG_INTEGER, struct git_args, count), .fallback = "10", .min = 1, .max = 1000,
     .help = "The most commits."},
    {0},
};

static const struct arg clone_args[] = {
    SANDBOX_ARG(struct git_args),
    {ARG("url", ARG_STRING, struct git_args, url), .flags = ARG_REQUIRED,
     .help = "The repository."},
    {ARG("dir", ARG_STRING, struct git_args, path),
     .help = "Relative to /workspace; by default the repository's name. The other git tools work "
             "only with \".\"."},
    {ARG("branch", ARG_STRING, struct git_args, branch), .help = "A branch or tag."},
    {ARG("depth", ARG_INTEGER, struct git_args, count), .min = 1, .max = 1e9,
     .help = "Fetch only this many commits."},
    {0},
};

static const struct field init_result[] = {{"initialized", FIELD_BOOL, false, NULL},
                                           {"stdout", FIELD_STRING, false, NULL},
                                           CAPTURE_FIELDS,
                                           {0}};
static const struct field status_result[] = {
    {"status", FIELD_STRING, false, NULL}, CAPTURE_FIELDS, {0}};
static const struct field diff_result[] = {
    {"diff", FIELD_STRING, false, NULL}, CAPTURE_FIELDS, {0}};
static const struct field commit_result[] = {{"success", FIELD_BOOL, false, NULL},
                                             {"output", FIELD_STRING, false, NULL},
                                             CAPTURE_FIELDS,
                                             {0}};
static const struct field commit_fields[] = {{"hash", FIELD_STRING, false, NULL},
                                             {"author", FIELD_STRING, false, NULL},
                                             {"date", FIELD_STRING, false, NULL},
                                             {"message", FIELD_STRING, false, NULL},
                                             {0}};
static const struct field log_result[] = {
    {"commits", FIELD_OBJECTS, false, commit_fields}, CAPTURE_FIELDS, {0}};
static const struct field clone_result[] = {
    {"success", FIELD_BOOL, false, NULL}, CAPTURE_FIELDS, {0}};

/* One tool call's git commands, of which the last gives the result. */
struct git {
    struct tool_call *call;
    char *id;
    struct strv argv;
    struct capture capture;
};

#define AUTO_GIT AUTO(git_done)

static void git_done(struct git *git)
{
    string_set(&git->id, NULL);
    strv_done(&git->argv);
    capture_done(&git->capture);
}

/* Runs the arguments that have been added, and clears them for the next command. */
static int step(struct git *git, const struct git_args *args, int64_t timeout, struct err *err)
{
    AUTO_STRV struct strv argv = git->argv;
    git->argv = (struct strv){0};
    capture_done(&git->capture);
    if (!git->id && !(git->id = session_sandbox(git->call, args->sandbox, err)))
        return -1;
    return git_run(git->call, git->id, &argv, timeout, &git->capture, err);
}

static int finish(struct git *git, const struct git_args *args, const char *key, struct err *err)
{
    if (step(git, args, CAPTURE_TIMEOUT, err) < 0)
        return -1;
    capture_report(&git->capture, key, git->call->result);
    return 0;
}

static int add_path(struct git *git, const char *path, struct err *err)
{
    char *checked = files_check_path(path, err);
    if (checked)
        strv_add_owned(&git->argv, checked);
    return checked ? 0 : -1;
}

/* For the whole sandbox, so that a project's own configuration is not changed. Where there is no
 * home to write to, for the repository. */
static int configure(struct git *git, const struct git_args *args, const char *key,
                     const char *value, struct err *err)
{
    STRV_ADD(&git->argv, "config", "--global", "--", key, value);
    if (step(git, args, CAPTURE_TIMEOUT, err) < 0)
        return -1;
    if (git->capture.exit_code == 0)
        return 0;
    STRV_ADD(&git->argv, "config", "--local", "--", key, value);
    return step(git, args, CAPTURE_TIMEOUT, err);
}

static int git_init(struct tool_call *call, void *opaque, struct err *err)
{
    const struct git_args *args = opaque;
    AUTO_GIT struct git git = {.call = call};
    strv_add(&git.argv, "init");
    strv_format(&git.argv, "--initial-branch=%s", args->branch);
    if (finish(&git, args, "stdout", err) < 0)
        return -1;
    if (git.capture.exit_code == 0 &&
        (configure(&git, args, "safe.directory", WORKSPACE, err) < 0 ||
         configure(&git, args, "user.name", args->name, err) < 0 ||
         configure(&git, args, "user.email", args->email, err) < 0))
        return -1;
    json_add_bool(call->result, "initialized", git.capture.exit_code == 0);
    return 0;
}

static int git_status(struct tool_call *call, void *opaque, struct err *err)
{
    AUTO_GIT struct git git = {.call = call};
    STRV_ADD(&git.argv, "--no-optional-locks", "status");
    return finish(&git, opaque, "status", err);
}

static int git_diff(struct tool_call *call, void *opaque, struct err *err)
{
    const struct git_args *args = opaque;
    AUTO_GIT struct git git = {.call = call};
    strv_add(&git.argv, "diff");
    if (args->cached)
        strv_add(&git.argv, "--cached");
    strv_add(&git.argv, "--");
    return args->path && add_path(&git, args->path, err) < 0 ? -1 : finish(&git, args, "diff", err);
}

/* Adds the setting for one half of the identity: the call's, or else the default if git has none.
 */
static int choose_identity(struct git *git, const struct git_args *args, const char *key,
                           const char *given, const char *usual, struct strv *settings,
                           struct err *err)
{
    if (!given) {
        STRV_ADD(&git->argv, "config", "--get", key);
        if (step(git, args, CAPTURE_TIMEOUT, err) < 0)
            return -1;
        if (git->capture.exit_code == 0)
            return 0;
    }
    strv_add(settings, "-c");
    strv_format(settings, "%s=%s", key, given ? given : usual);
    return 0;
}

static int git_commit(struct tool_call *call, void *opaque, struct err *err)
{
    const struct git_args *args = opaque;
    AUTO_GIT struct git git = {.call = call};
    AUTO_STRV struct strv identity = {0};
    if (choose_identity(&git, args, "user.name", args->name, DEFAULT_NAME, &identity, err) < 0 ||
        choose_identity(&git, args, "user.email", args->email, DEFAULT_EMAIL, &identity, err) < 0)
        return -1;
    STRV_ADD(&git.argv, "add", "--");
    STRV_FOREACH (path, &args->paths)
        if (add_path(&git, path, err) < 0)
            return -1;
    if (step(&git, args, CAPTURE_TIMEOUT, err) < 0)
        return -1;
    if (git.capture.exit_code == 0) {
        strv_add_all(&git.argv, &identity);
        STRV_ADD(&git.argv, "commit", "--file=-");
        git.capture.input = &args->message;
        if (step(&git, args, CAPTURE_TIMEOUT, err) < 0)
            return -1;
    }
    json_add_bool(call->result, "success", git.capture.exit_code == 0);
    capture_report(&git.capture, "output", call->result);
    return 0;
}

static int git_log(struct tool_call *call, void *opaque, struct err *err)
{
    const struct git_args *args = opaque;
    AUTO_GIT struct git git = {.call = call, .capture = {.limit = MIB, .cut = true}};
    /* No field can hold a NUL. */
    STRV_ADD(&git.argv, "log", "-z", "--date=iso", "--no-show-signature",
             "--format=%h%x00%an%x00%ad%x00%s");
    strv_format(&git.argv, "--max-count=%d", (int)args->count);
    if (finish(&git, args, NULL, err) < 0)
        return -1;
    if (git.capture.truncated)
        return err_set(err, ERR_ARGUMENT, "Pass a smaller maxCount.", "the log is over 1 MiB");
    cJSON *commits = json_add(call->result, "commits", json_array());
    const char *end = buf_text(&git.capture.out) + git.capture.out.length;
    for (const char *at = buf_text(&git.capture.out); at < end;) {
        cJSON *commit = json_add(commits, NULL, json_object());
        for (const struct field *field = commit_fields; field->name; field++) {
            json_add_bytes(commit, field->name, at, strlen(at));
            at += strlen(at);
            at += at < end;
        }
    }
    return 0;
}

static int git_clone(struct tool_call *call, void *opaque, struct err *err)
{
    const struct git_args *args = opaque;
    AUTO_GIT struct git git = {.call = call};
    strv_add(&git.argv, "clone");
    if (args->branch)
        strv_format(&git.argv, "--branch=%s", args->branch);
    if (args->count)
        strv_format(&git.argv, "--depth=%d", (int)args->count);
    STRV_ADD(&git.argv, "--", args->url);
    if ((args->path && add_path(&git, args->path, err) < 0) ||
        step(&git, args, CLONE_TIMEOUT, err) < 0)
        return -1;
    json_add_bool(call->result, "success", git.capture.exit_code == 0);
    capture_report(&git.capture, NULL, call->result);
    return 0;
}

const struct tool git_tools[] = {
    {"git_init",
     "Make /workspace a git repository, and set the name and email for commits. Installs git if it "
     "is missing.",
     TOOL_CORE | TOOL_IDEMPOTENT, init_args, sizeof(struct git_args), init_result, git_init},
    {"git_status", "Show `git status` for the repository in /workspace.",
     TOOL_CORE | TOOL_READ_ONLY, status_args, sizeof(struct git_args), status_result, git_status},
    {"git_diff",
     "Show the unstaged, or with cached the staged, changes of the repository in /workspace.",
     TOOL_CORE | TOOL_READ_ONLY, diff_args, sizeof(struct git_args), diff_result, git_diff},
    {"git_commit", "Stage files, by default all, and commit them to the repository in /workspace.",
     TOOL_CORE, commit_args, sizeof(struct git_args), commit_result, git_commit},
    {"git_log", "List the latest commits of the repository in /workspace.",
     TOOL_CORE | TOOL_READ_ONLY, log_args, sizeof(struct git_args), log_result, git_log},
    {"git_clone",
     "Clone a git repository into /workspace, if the sandbox's network allows its host.",
     TOOL_OPEN_WORLD, clone_args, sizeof(struct git_args), clone_result, git_clone},
    {0},
};
