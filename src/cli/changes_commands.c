/* Reading a sandbox's changes to its project, and bringing them home. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "command.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/log.h"
#include "cowfold/base/text.h"
#include "output.h"

struct changes_flags {
    bool json;
    bool patch;
    bool unsafe;
    bool skip_ignored;
    char *branch;
};

#define SKIP_IGNORED_ARG                                                                           \
    {                                                                                              \
        ARG("skip-ignored", ARG_BOOL, struct changes_flags, skip_ignored),                         \
            .help = "Leave out what git ignores, unless a PATH names it."                          \
    }

static const struct arg diff_args[] = {
    {ARG("patch", ARG_BOOL, struct changes_flags, patch), .letter = 'p',
     .help = "Print a patch that `git apply` takes."},
    SKIP_IGNORED_ARG,
    {ARG("json", ARG_BOOL, struct changes_flags, json), .help = "Print JSON."},
    {0},
};

static const struct arg apply_args[] = {
    {ARG("allow-unsafe", ARG_BOOL, struct changes_flags, unsafe),
     .help = "Also write what the host would execute, such as hooks, editor tasks and setuid "
             "files, and links that lead out. Read them first."},
    {ARG("branch", ARG_STRING, struct changes_flags, branch), .value = "NAME",
     .help = "Write no file, but make the sandbox's commits this branch of the host's repository."},
    SKIP_IGNORED_ARG,
    {ARG("json", ARG_BOOL, struct changes_flags, json), .help = "Print JSON."},
    {0},
};

static const struct arg sync_args[] = {
    {ARG("json", ARG_BOOL, struct changes_flags, json), .help = "Print JSON."},
    {0},
};

/* What the commands start from. */
struct review {
    struct runtime runtime;
    struct record record;
    struct review_request request;
};

static void review_done(struct review *review)
{
    review_request_done(&review->request);
    record_done(&review->record);
    runtime_close(&review->runtime);
}

#define AUTO_REVIEW(name) AUTO(review_done) struct review name = {.runtime = RUNTIME_NONE}

/* Each operand after the sandbox may be meant as a path or as a glob. */
static int review_begin(const struct invocation *invocation, struct review *review, struct err *err)
{
    const struct changes_flags *flags = invocation->flags;
    strv_add_array(&review->request.paths, (const char *const *)invocation->operands.items + 1);
    strv_add_all(&review->request.globs, &review->request.paths);
    review->request.unsafe = flags->unsafe;
    if (cli_find_sandbox(invocation, invocation->operands.items[0], &review->runtime,
                         &review->record, err) < 0)
        return -1;
    review->request.skip_ignored =
        flags->skip_ignored || review->record.settings.mounts.skip_ignored;
    return 0;
}

static void print_change(const cJSON *change)
{
    AUTO_BUF struct buf notes = {0};
    const char *type = json_string(change, "type");
    if (!text_equal(type, "file"))
        buf_format(&notes, "  (%s)", type);
    if (json_string(change, "mode"))
        buf_format(&notes, "  (mode %s -> %s)", json_string(change, "oldMode"),
                   json_string(change, "mode"));
    if (json_bool(change, "conflict"))
        buf_add_string(&notes, "  (conflict)");
    if (json_bool(change, "merges"))
        buf_add_string(&notes, "  (merges)");
    if (json_string(change, "unsafe"))
        buf_add_string(&notes, "  (unsafe)");
    output_line("%c %s%s", toupper(json_string(change, "kind")[0]), json_string(change, "path"),
                buf_text(&notes));
}

static const char *colour_of(const char *line, bool *in_header)
{
    if (text_after(line, "diff --git ") || text_after(line, "@@"))
        *in_header = line[0] == 'd';
    if (*in_header)
        return "\033[1m";
    return line[0] == '+'   ? "\033[32m"
           : line[0] == '-' ? "\033[31m"
           : line[0] == '@' ? "\033[36m"
                            : "";
}

/* The files' own control characters must not reach the terminal. Tabs are harmless. */
static void print_for_terminal(char *line, const char *colour)
{
    fputs(colour, stdout);
    line[strcspn(line, "\n")] = '\0';
    for (const char *piece; (piece = strsep(&line, "\t"));) {
        AUTO_FREE char *safe = text_printable(piece);
        printf("%s%s", safe, line ? "\t" : "");
    }
    puts(*colour ? "\033[m" : "");
}

static int print_patch(int *fd, struct err *err)
{
    FILE *patch = lseek(*fd, 0, SEEK_SET) < 0 ? NULL : fdopen(*fd, "r");
    if (!patch)
        return err_errno(err, NULL, "cannot read the patch");
    fd_take(fd);
    const char *no_colour = getenv("NO_COLOR");
    bool terminal = isatty(STDOUT_FILENO), in_header = false, binary = false;
    AUTO_FREE char *line = NULL;
    size_t size = 0;
    while (getline(&line, &size, patch) > 0) {
        binary &= !text_after(line, "diff --git ");
        if (!terminal)
            fputs(line, stdout);
        else if (!binary)
            print_for_terminal(line, no_colour && *no_colour ? "" : colour_of(line, &in_header));
        binary |= text_equal(line, "GIT binary patch"); /* whose data nobody can read */
    }
    fclose(patch);
    return 0;
}

static void warn_of_patch(const struct changes_reply *reply)
{
    AUTO_STRV struct strv omitted = {0};
    const cJSON *item;
    cJSON_ArrayForEach (item, reply->omitted)
        strv_add(&omitted, json_string(item, "path"));
    strv_sort(&omitted);
    cJSON_ArrayForEach (item, reply->changes) {
        /* A keeper that leaves a conflict out of the patch says so itself. */
        if (json_bool(item, "conflict") &&
            !strv_contains_sorted(&omitted, json_string(item, "path")))
            log_line(LOG_WARNING, "the host has changed '%s' too, which the patch would undo",
                     json_string(item, "path"));
        if (json_string(item, "unsafe"))
            log_line(LOG_WARNING, "'%s' is unsafe: %s", json_string(item, "path"),
                     json_string(item, "unsafe"));
    }
    if (reply->directory)
        log_line(LOG_WARNING,
                 "the project is part of a larger repository, so git applies this patch only with "
                 "--directory=%s",
                 reply->directory);
    cJSON_ArrayForEach (item, reply->omitted)
        log_line(LOG_WARNING, "the patch leaves out '%s': %s", json_string(item, "path"),
                 json_string(item, "reason"));
}

static int diff(struct invocation *invocation, struct err *err)
{
    const struct changes_flags *flags = invocation->flags;
    if (flags->patch && flags->json)
        return err_set(err, ERR_ARGUMENT, "Give one of them.", "--patch cannot go with --json");
    AUTO_CLOSE int patch = flags->patch ? memfd_create("patch", MFD_CLOEXEC) : -1;
    if (flags->patch && patch < 0)
        return err_errno(err, NULL, "cannot make room for the patch");
    AUTO_REVIEW(review);
    AUTO(changes_reply_done) struct changes_reply reply = {0};
    if (review_begin(invocation, &review, err) < 0 ||
        ask_changes(NULL, &review.runtime, review.record.id, &review.request, &patch, &reply, err) <
            0 ||
        (flags->patch && print_patch(&patch, err) < 0))
        return -1;
    const cJSON *item;
    if (flags->json)
        output_json(reply.changes);
    else if (!flags->patch)
        cJSON_ArrayForEach (item, reply.changes)
            print_change(item);
    fflush(stdout);
    if (flags->patch)
        warn_of_patch(&reply);
    STRV_FOREACH (path, &reply.unmatched)
        log_line(LOG_WARNING, "'%s' matches no change, and is not in the project", path);
    STRV_FOREACH (path, &reply.repositories)
        log_line(
            LOG_WARNING,
            "git's own records in '%s' changed too; `cowfold apply --branch` brings commits home",
            path);
    output_ignored(reply.ignored);
    if (reply.truncated > 0)
        return err_set(err, ERR_ARGUMENT, "Name the paths to show.",
                       "%lld more changes are not shown", (long long)reply.truncated);
    return 0;
}

static void warn_of_refusals(const cJSON *refused)
{
    const cJSON *item;
    cJSON_ArrayForEach (item, refused)
        log_line(LOG_WARNING, "refused '%s': %s", json_string(item, "path"),
                 json_string(item, "reason"));
}

static bool has_reason(const cJSON *refused, const char *start)
{
    const cJSON *item;
    cJSON_ArrayForEach (item, refused)
        if (text_after(json_string(item, "reason"), start))
            return true;
    return false;
}

static int apply_branch(struct invocation *invocation, struct err *err)
{
    const struct changes_flags *flags = invocation->flags;
    AUTO_REVIEW(review);
    AUTO(branch_reply_done) struct branch_reply reply = {0};
    if (invocation->operands.count > 1 || flags->unsafe)
        return err_set(err, ERR_ARGUMENT, "Apply files with a command of their own.",
                       "--branch cannot go with a path or --allow-unsafe");
    if (review_begin(invocation, &review, err) < 0 ||
        ask_branch(NULL, &review.runtime, review.record.id, &(struct by_name){flags->branch}, NULL,
                   &reply, err) < 0)
        return -1;
    AUTO_JSON cJSON *document = flags->json ? message_to_json(branch_reply_fields, &reply) : NULL;
    const cJSON *item;
    if (document)
        output_json(document);
    else
        output_line("%s has %lld new commit%s", reply.branch, (long long)reply.commits,
                    reply.commits == 1 ? "" : "s");
    fflush(stdout);
    cJSON_ArrayForEach (item, reply.unsafe)
        log_line(LOG_WARNING, "read '%s' before you check the branch out: %s",
                 json_string(item, "path"), json_string(item, "reason"));
    STRV_FOREACH (path, &reply.uncommitted)
        log_line(LOG_WARNING, "'%s' is not committed, and stays in the sandbox", path);
    STRV_FOREACH (name, &reply.left)
        log_line(LOG_WARNING, "'%s' holds more work, which stays in the sandbox", name);
    if (reply.truncated > 0)
        log_line(LOG_WARNING, "%lld more are not named here", (long long)reply.truncated);
    return 0;
}

static int apply(struct invocation *invocation, struct err *err)
{
    const struct changes_flags *flags = invocation->flags;
    if (flags->branch)
        return apply_branch(invocation, err);
    AUTO_REVIEW(review);
    AUTO(apply_reply_done) struct apply_reply reply = {0};
    if (review_begin(invocation, &review, err) < 0 ||
        ask_to_apply(NULL, &review.runtime, review.record.id, &review.request, &reply, err) < 0)
        return -1;
    AUTO_JSON cJSON *document = flags->json ? message_to_json(apply_reply_fields, &reply) : NULL;
    if (document)
        output_json(document);
    else
        STRV_FOREACH (path, &reply.applied)
            output_line("applied %s", path);
    fflush(stdout);
    warn_of_refusals(reply.refused);
    output_ignored(reply.ignored);
    if (reply.truncated > 0)
        log_line(LOG_WARNING,
                 "%lld more paths are not named here; `cowfold diff` shows what is left",
                 (long long)reply.truncated);
    if (reply.complete)
        return 0;
    err_set(err, ERR_POLICY, NULL, "some changes were not applied");
    return err_hint(
        err, "%s%s`cowfold diff` lists what is left.",
        has_reason(reply.refused, "conflict:")
            ? "For a conflict, run `cowfold sync`, resolve it in the sandbox, and apply again. "
            : "",
        has_reason(reply.refused, "unsafe:")
            ? "Read an unsafe path with `cowfold diff --patch`, and apply it with --allow-unsafe. "
            : "");
}

static int sync_project(struct invocation *invocation, struct err *err)
{
    const struct changes_flags *flags = invocation->flags;
    AUTO_REVIEW(review);
    AUTO(sync_reply_done) struct sync_reply reply = {0};
    if (review_begin(invocation, &review, err) < 0 ||
        ask_sync(NULL, &review.runtime, review.record.id, &(struct nothing){0}, NULL, &reply, err) <
            0)
        return -1;
    AUTO_JSON cJSON *document = flags->json ? message_to_json(sync_reply_fields, &reply) : NULL;
    if (document) {
        output_json(document);
    } else {
        STRV_FOREACH (path, &reply.merged)
            output_line("merged %s", path);
        STRV_FOREACH (path, &reply.conflicted)
            output_line("conflicted %s", path);
    }
    fflush(stdout);
    warn_of_refusals(reply.refused);
    if (reply.conflicted.count > 0)
        log_line(LOG_NOTICE, "resolve the conflicts in the sandbox, and then run `cowfold apply`");
    if (cJSON_GetArraySize(reply.refused) == 0)
        return 0;
    return err_set(err, ERR_POLICY, "Remove the cause, and sync again.",
                   "some of the host's edits were not brought in");
}

const struct command changes_commands[] = {
    {.name = "diff",
     .operands = "SANDBOX [PATH...]",
     .summary = "Show what a sandbox has changed in its project.",
     .flags = diff_args,
     .flags_size = sizeof(struct changes_flags),
     .min_operands = 1,
     .max_operands = OPERANDS_ANY,
     .run = diff},
    {.name = "apply",
     .operands = "SANDBOX [PATH...]",
     .summary = "Write a sandbox's changes to the project on the host.",
     .flags = apply_args,
     .flags_size = sizeof(struct changes_flags),
     .min_operands = 1,
     .max_operands = OPERANDS_ANY,
     .run = apply},
    {.name = "sync",
     .operands = "SANDBOX",
     .summary = "Merge the host's edits into the files that a sandbox has changed.",
     .flags = sync_args,
     .flags_size = sizeof(struct changes_flags),
     .min_operands = 1,
     .max_operands = 1,
     .run = sync_project},
    {0},
};
