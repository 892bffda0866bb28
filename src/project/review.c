/* The keeper's "changes" and "apply" requests: see workspace.h. */
#include "cowfold/keeper/workspace.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>

#include "changes.h"
#include "cowfold/base/clock.h"
#include "cowfold/base/glob.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/keeper/worker.h"
#include "unsafe_path.h"

#define LIST_LIMIT 200000 /* keeps a reply within a message */

struct job {
    const struct shares *shares;
    const cJSON *body;
    int patch;
    struct strv paths;
    struct strv globs;
    struct strv repositories; /* whose own records were passed over */
    cJSON *reply;
    int64_t room; /* in the reply's lists */
    int64_t truncated;
    bool complete;
};

static void job_done(struct job *job)
{
    strv_done(&job->paths);
    strv_done(&job->globs);
    strv_done(&job->repositories);
}

static int read_choices(struct job *job, const char *key, struct strv *choices, struct err *err)
{
    const char *source = share_find(job->shares, SHARE_PROJECT)->spec.source;
    AUTO_STRV struct strv given = {0};
    json_strings(job->body, key, &given);
    STRV_FOREACH (choice, &given) {
        AUTO_FREE char *tidy = path_tidy(choice);
        const char *inside = tidy;
        if (tidy && tidy[0] == '/')
            inside = path_within(tidy, path_within(tidy, source) ? source : WORKSPACE);
        if (!inside || !*choice)
            return err_set(err, ERR_ARGUMENT, "Give a path relative to " WORKSPACE ".",
                           "'%.300s' is not in the project", choice);
        strv_add(choices, inside);
    }
    return 0;
}

static void consider(struct change *change, const char *choice, bool matches)
{
    change->chosen |= matches;
    change->named |= matches && strstr(choice, ".git");
}

static void choose(struct job *job, const struct changes *changes, bool with_records)
{
    for (size_t i = 0; i < changes->count; i++) {
        struct change *change = changes->items[i];
        change->chosen = job->paths.count + job->globs.count == 0;
        STRV_FOREACH (path, &job->paths)
            consider(change, path, path_within(change->path, path));
        STRV_FOREACH (glob, &job->globs)
            consider(change, glob, glob_covers(glob, change->path));
        size_t length = unsafe_path_repository_length(change->path);
        if (!change->chosen || !length || change->named || with_records)
            continue;
        change->chosen = false;
        AUTO_FREE char *repository = string_copy_n(change->path, length);
        struct strv *seen = &job->repositories;
        if (changes_is_listed(change) &&
            (seen->count == 0 || !text_equal(seen->items[seen->count - 1], repository)))
            strv_add(seen, repository);
    }
}

static int begin(struct job *job, cJSON *reply, struct changes *changes, struct err *err)
{
    job->reply = reply;
    job->room = json_integer(job->body, "limit", LIST_LIMIT);
    if (read_choices(job, "paths", &job->paths, err) < 0 ||
        read_choices(job, "globs", &job->globs, err) < 0 ||
        changes_collect(job->shares, true, changes, err) < 0)
        return -1;
    choose(job, changes, json_bool(job->body, "unsafe"));
    return 0;
}

static const char *type_name(mode_t mode)
{
    return S_ISREG(mode)   ? "file"
           : S_ISDIR(mode) ? "directory"
           : S_ISLNK(mode) ? "link"
                           : "special";
}

static void describe(const struct unsafe_paths *unsafe, const struct change *change, cJSON *item)
{
    mode_t before = change->before.status.st_mode;
    mode_t after = change->after.status.st_mode;
    json_add_string(item, "path", change->path);
    json_add_string(item, "kind", changes_kind(change));
    json_add_string(item, "type", type_name(after ? after : before));
    json_add_bool(item, "conflict", change->conflict || change->hidden);
    if (before && after && (before ^ after) & 07777 && !((before ^ after) & S_IFMT)) {
        json_add_owned(item, "oldMode", string_format("%03o", before & 07777));
        json_add_owned(item, "mode", string_format("%03o", after & 07777));
    }
    AUTO_FREE char *link =
        S_ISLNK(after) ? tree_node_link(&change->after, change->path, &(struct err){0}) : NULL;
    json_add_string(item, "unsafe", unsafe_path_reason(unsafe, change, link));
}

static int list(void *argument, cJSON *reply, struct err *err)
{
    struct job *job = argument;
    AUTO_CHANGES struct changes changes = {0};
    if (begin(job, reply, &changes, err) < 0)
        return -1;
    AUTO(unsafe_paths_done) struct unsafe_paths unsafe;
    if (unsafe_paths_init(&unsafe, &changes, err) < 0)
        return -1;
    cJSON *items = json_add(reply, "changes", json_array());
    for (size_t i = 0; i < changes.count; i++) {
        struct change *change = changes.items[i];
        if (!change->chosen || !changes_is_listed(change))
            continue;
        change->chosen = job->room-- > 0;
        if (change->chosen)
            describe(&unsafe, change, json_add(items, NULL, json_object()));
        else
            job->truncated++;
    }
    json_add_integer(reply, "truncated", job->truncated);
    json_add_strings(reply, "repositories", &job->repositories);
    if (job->patch < 0)
        return 0;
    return changes_patch(&changes, job->patch, json_integer(job->body, "patchLimit", GIB),
                         json_add(reply, "omitted", json_array()), err);
}

static cJSON *add_refusal(struct job *job, const char *path, const char *reason)
{
    cJSON *item = json_add(json_get(job->reply, "refused"), NULL, json_object());
    json_add_string(item, "path", path);
    json_add_string(item, "reason", reason);
    return item;
}

/* Refusals matter more, so applied paths leave half of the room to them. */
static void report(const struct change *change, const char *refusal, void *context)
{
    struct job *job = context;
    job->complete &= !refusal;
    if (job->room <= (refusal ? 0 : json_integer(job->body, "limit", LIST_LIMIT) / 2)) {
        job->truncated++;
        return;
    }
    job->room--;
    if (refusal)
        add_refusal(job, change->path, refusal);
    else
        json_add_string(json_get(job->reply, "applied"), NULL, change->path);
}

/* A path that the host has is no mistake: an earlier run may have applied it. */
static void refuse_unknown(struct job *job, const struct changes *changes)
{
    STRV_FOREACH (path, &job->paths) {
        struct stat status;
        bool known = path_status(changes->stack.layers[0], path, &status) == 0;
        bool is_glob = strv_contains(&job->globs, path);
        for (size_t i = 0; i < changes->count && !known; i++)
            known = path_within(changes->items[i]->path, path) ||
                    (is_glob && glob_covers(path, changes->items[i]->path));
        if (!known)
            add_refusal(job, path, "no change matches it");
        job->complete &= known;
    }
}

static int apply(void *argument, cJSON *reply, struct err *err)
{
    struct job *job = argument;
    /* Two forks that are applied at once must each see the other's files as conflicts. A filesystem
     * without locks still has the check before each rename. */
    AUTO_CLOSE int lock = open(share_find(job->shares, SHARE_PROJECT)->spec.source,
                               O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    flock(lock, LOCK_EX);
    clock_file_wait_past(clock_file_now());
    AUTO_CHANGES struct changes changes = {0};
    if (begin(job, reply, &changes, err) < 0)
        return -1;
    json_add(reply, "applied", json_array());
    json_add(reply, "refused", json_array());
    job->complete = true;
    refuse_unknown(job, &changes);
    STRV_FOREACH (repository, &job->repositories)
        json_add_bool(
            add_refusal(job, repository, "a repository's commits and index stay in the sandbox"),
            "routine", true);
    if (changes_apply(&changes, json_bool(job->body, "unsafe"), report, job, err) < 0)
        return -1;
    json_add_integer(reply, "truncated", job->truncated);
    json_add_bool(reply, "complete", job->complete);
    int64_t finished = clock_file_now();
    if (changes_write_baseline(&changes, err) < 0)
        return err_prefix(err, "the changes were applied, but that could not be recorded");
    clock_file_wait_past(finished);
    return 0;
}

static int serve(struct keeper_request *request, int (*run)(void *, cJSON *, struct err *),
                 struct err *err)
{
    const struct shares *shares = request->keeper->workspace;
    const struct share *project = share_find(shares, SHARE_PROJECT);
    if (!project)
        return err_set(err, ERR_ARGUMENT, "Make the sandbox, or start the server, with --project.",
                       "this sandbox has no project");
    if (!share_is_layered(project))
        return err_set(err, ERR_ARGUMENT,
                       "Use git to see what changed, or --project-mode overlay to review first.",
                       "the project is bound %s, so the sandbox holds no changes of its own",
                       project->spec.mode == MODE_RW ? "writable" : "read-only");
    AUTO(job_done) struct job job = {shares, request->body, .patch = request->fds[0]};
    AUTO_JSON cJSON *reply =
        worker_call(request->task, request->keeper,
                    &(struct worker){run, &job, job.patch, request->socket}, err);
    while (reply && reply->child)
        json_move(request->reply, reply, reply->child->string);
    return reply ? 0 : -1;
}

/* The gate keeps a refresh, which rewrites the baseline and the upper layer, from running
 * meanwhile.
 */
static int serve_gated(struct keeper_request *request, int (*run)(void *, cJSON *, struct err *),
                       struct err *err)
{
    if (task_lock(request->task, &request->keeper->gate) < 0)
        return err_errno(err, NULL, "cannot wait for the sandbox");
    int result = serve(request, run, err);
    task_unlock(&request->keeper->gate);
    return result;
}

static int serve_changes(struct keeper_request *request, struct err *err)
{
    return serve_gated(request, list, err);
}

static int serve_apply(struct keeper_request *request, struct err *err)
{
    return serve_gated(request, apply, err);
}

const struct keeper_handler workspace_handlers[] = {
    {"changes", serve_changes},
    {"apply", serve_apply},
    {0},
};
