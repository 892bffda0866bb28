#include "cowfold/project/review.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "changes.h"
#include "cowfold/base/clock.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/base/worker.h"
#include "cowfold/project/branch.h"
#include "git_review.h"
#include "unsafe_path.h"

#define LOCK_PATIENCE 30000
#define LIST_LIMIT 200000 /* keeps a reply within a message */

struct review {
    const struct shares *shares;
    struct strv paths;
    struct strv globs;
    struct strv unknown;      /* the paths that name no change, and nothing on the host */
    struct strv repositories; /* whose own records were passed over */
    bool names_records;
    int64_t ignored; /* how many changes were left out for that */
    int64_t limit;
    int64_t room; /* in the reply's lists */
    struct apply_reply *outcome;
};

static void review_done(struct review *review)
{
    strv_done(&review->paths);
    strv_done(&review->globs);
    strv_done(&review->unknown);
    strv_done(&review->repositories);
}

static int read_choices(const struct review *review, const struct strv *given, struct strv *choices,
                        struct err *err)
{
    const char *source = share_find(review->shares, SHARE_PROJECT)->spec.source;

    STRV_FOREACH (choice, given) {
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

/* Returns whether it names any. */
static bool choose_one(struct review *review, const struct changes *changes, const char *text,
                       bool is_glob)
{
    struct choice choice = changes_choose(changes, text, is_glob);
    bool any = false, reaches_records = strstr(text, ".git");
    for (struct change *change; (change = changes_next_chosen(&choice)); any = true) {
        change->chosen = true;
        change->named |= reaches_records;
        review->names_records |= change->named && change->in_git;
    }
    return any;
}

/* A path that the host has is no mistake: an earlier run may have applied it. And one that exists
 * is no glob, or app/[id] would take in app/i too. */
static void choose(struct review *review, const struct changes *changes)
{
    AUTO_STRV struct strv existing = {0}, missing = {0}, matching = {0};
    AUTO_STRV struct strv globs = review->globs;
    review->globs = (struct strv){0};
    for (size_t i = 0; i < changes->count; i++)
        changes->items[i]->chosen = review->paths.count + globs.count == 0;
    STRV_FOREACH (path, &review->paths) {
        struct stat status;
        bool any = choose_one(review, changes, path, false);
        if (changes_find(changes, path) ||
            path_status(changes->stack.layers[0], path, &status) == 0)
            strv_add(&existing, path);
        else if (!any)
            strv_add(&missing, path);
    }
    strv_sort(&existing);
    STRV_FOREACH (glob, &globs) {
        if (strv_contains_sorted(&existing, glob))
            continue;
        strv_add(&review->globs, glob);
        if (choose_one(review, changes, glob, true))
            strv_add(&matching, glob);
    }
    strv_sort(&matching);
    STRV_FOREACH (path, &missing)
        if (!strv_contains_sorted(&matching, path))
            strv_add(&review->unknown, path);
}

static int begin(struct review *review, const struct review_request *request,
                 struct changes *changes, struct err *err)
{
    review->room = review->limit = request->limit ? request->limit : LIST_LIMIT;
    if (read_choices(review, &request->paths, &review->paths, err) < 0 ||
        read_choices(review, &request->globs, &review->globs, err) < 0 ||
        changes_collect(review->shares, &(struct changes_scope){.thorough = true}, changes, err) <
            0)
        return -1;
    choose(review, changes);
    bool with_top = review->paths.count + review->globs.count == 0 ||
                    strv_contains(&review->paths, "") || strv_contains(&review->paths, ".git");
    if (git_review_records(changes, with_top, !review->outcome, &review->repositories, err) < 0 ||
        (request->skip_ignored && git_review_skip_ignored(changes, &review->paths, &review->globs,
                                                          &review->ignored, err) < 0))
        return -1;
    if (!request->unsafe && !review->names_records &&
        strv_contains(&review->repositories, ".git") && branch_is_home(review->shares))
        strv_remove(&review->repositories, ".git");
    for (size_t i = 0; i < changes->count; i++) {
        struct change *change = changes->items[i];
        if (!change->chosen || !change->differs)
            continue;
        changes_try_merge(changes, change);
        change->unresolved = changes_is_unresolved(changes, change);
        if (!changes_is_merged_already(change))
            continue;
        change->differs = false;
        /* A listing stores no baseline. */
        if (review->outcome)
            changes_mark_delivered(changes, change);
    }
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
    json_add_bool(item, "conflict", change->conflict || change->hidden || change->unresolved);
    if (change->merges)
        json_add_bool(item, "merges", true);
    if (before && after && (before ^ after) & 07777 && !((before ^ after) & S_IFMT)) {
        json_add_owned(item, "oldMode", string_format("%03o", before & 07777));
        json_add_owned(item, "mode", string_format("%03o", after & 07777));
    }
    AUTO_FREE char *link =
        S_ISLNK(after) ? tree_node_link(&change->after, change->path, &(struct err){0}) : NULL;
    json_add_string(item, "unsafe", unsafe_path_reason(unsafe, change, link));
}

/* In a subdirectory of a repository, `git apply` skips without a word what seems to lie outside. */
static int find_patch_directory(const char *source, char **directory, struct err *err)
{
    AUTO_FREE char *top = string_copy(source);
    for (;;) {
        AUTO_FREE char *git = path_join(top, ".git");
        int found = file_is_accessible(AT_FDCWD, git, F_OK, err);
        if (found > 0 && !text_equal(top, source))
            *directory = string_copy(path_within(source, top));
        if (found != 0 || strlen(top) <= 1)
            return found < 0 ? -1 : 0;
        AUTO_FREE char *above = path_parent(top);
        string_set(&top, above);
    }
}

int review_list(const struct shares *shares, const struct review_request *request, int patch,
                struct changes_reply *reply, struct err *err)
{
    AUTO(review_done) struct review review = {.shares = shares};
    AUTO_CHANGES struct changes changes = {0};
    if (begin(&review, request, &changes, err) < 0)
        return -1;
    AUTO(unsafe_paths_done) struct unsafe_paths unsafe;
    if (unsafe_paths_init(&unsafe, &changes, err) < 0)
        return -1;
    reply->changes = json_array();
    reply->ignored = review.ignored;
    int64_t patch_limit = request->patch_limit ? request->patch_limit : GIB;
    int64_t reserved = git_review_reserve(&changes, review.room, patch < 0 ? 0 : patch_limit);
    for (size_t i = 0; i < changes.count; i++) {
        struct change *change = changes.items[i];
        if (!change->chosen || !changes_is_listed(change))
            continue;
        reserved -= !change->ignored;
        change->chosen = review.room > (change->ignored ? reserved : 0);
        review.room -= change->chosen;
        if (change->chosen)
            describe(&unsafe, change, json_add(reply->changes, NULL, json_object()));
        else
            reply->truncated++;
    }
    strv_add_all(&reply->unmatched, &review.unknown);
    strv_add_all(&reply->repositories, &review.repositories);
    if (patch < 0)
        return 0;
    reply->omitted = json_array();
    if (ftruncate(patch, 0) < 0 || lseek(patch, 0, SEEK_SET) < 0)
        return err_errno(err, NULL, "cannot write the patch");
    if (find_patch_directory(changes.project->spec.source, &reply->directory, err) < 0)
        return -1;
    return changes_patch(&changes, patch, patch_limit, reply->omitted, err);
}

static cJSON *add_refusal(cJSON *refused, const char *path, const char *reason)
{
    cJSON *item = json_add(refused, NULL, json_object());
    json_add_string(item, "path", path);
    json_add_string(item, "reason", reason);
    return item;
}

static int await_lock(void *fd, struct err *err)
{
    (void)err;
    flock(*(int *)fd, LOCK_EX);
    return 0;
}

/* Two forks that are applied at once must each see the other's files. A filesystem without locks
 * still has the check before each rename. */
static int lock_project(const char *source, struct err *err)
{
    AUTO_CLOSE int lock = open(source, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    const struct worker waiter = {await_lock, .argument = &lock, .keep = {lock},
                                  .timeout = LOCK_PATIENCE};
    if (lock < 0)
        return err_errno(err, "Put it back.", "cannot open '%s' on the host", source);
    if (flock(lock, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK ||
        worker_call(NULL, &waiter, NULL, err) == 0)
        return fd_take(&lock);
    if (err->code != ERR_TIMEOUT)
        return -1;
    return err_set(err, ERR_TIMEOUT, "Wait for the other apply, or end whatever holds the lock.",
                   "another process has kept '%s' locked for %d seconds", source,
                   LOCK_PATIENCE / 1000);
}

/* Refusals matter more, so applied paths leave half of the room to them. */
static void report(const struct change *change, const char *refusal, void *context)
{
    struct review *review = context;
    review->outcome->complete &= !refusal;
    if (review->room <= (refusal ? 0 : review->limit / 2)) {
        review->outcome->truncated++;
        return;
    }
    review->room--;
    if (refusal)
        add_refusal(review->outcome->refused, change->path, refusal);
    else
        strv_add(&review->outcome->applied, change->path);
}

static void apply_repository(struct review *review, const struct changes *changes, const char *name,
                             bool allow_unsafe)
{
    struct apply_reply *reply = review->outcome;
    struct err why = {.cause = "a repository's commits and index stay in the sandbox",
                      .hint = "Bring commits home with `apply --branch`."};
    if (allow_unsafe && git_review_deliver(changes, name, &reply->applied, &why) == 0)
        return;
    AUTO_FREE char *reason = string_format("%s. %s", why.cause, why.hint);
    cJSON *item = add_refusal(reply->refused, name, reason);
    if (allow_unsafe || review->names_records)
        reply->complete = false;
    else
        json_add_bool(item, "routine", true);
}

int review_apply(const struct shares *shares, const struct review_request *request,
                 struct apply_reply *reply, struct err *err)
{
    AUTO(review_done) struct review review = {.shares = shares, .outcome = reply};
    AUTO_CLOSE int lock = lock_project(share_find(shares, SHARE_PROJECT)->spec.source, err);
    if (lock < 0)
        return -1;
    clock_file_wait_past(clock_file_now());
    AUTO_CHANGES struct changes changes = {0};
    if (begin(&review, request, &changes, err) < 0)
        return -1;
    reply->refused = json_array();
    reply->complete = review.unknown.count == 0;
    STRV_FOREACH (path, &review.unknown)
        add_refusal(reply->refused, path, "no change matches it");
    reply->ignored = review.ignored;
    STRV_FOREACH (repository, &review.repositories)
        apply_repository(&review, &changes, repository, request->unsafe);
    if (changes_apply(&changes, request->unsafe, report, &review, err) < 0)
        return -1;

    int64_t finished = clock_file_now();
    changes_keep_originals(&changes);
    if (changes_write_baseline(&changes, err) < 0)
        return err_prefix(err, "the changes were applied, but that could not be recorded");
    clock_file_wait_past(finished);
    return 0;
}

int review_sync(const struct shares *shares, const struct view_operations *view,
                struct sync_reply *reply, struct err *err)
{
    clock_file_wait_past(clock_file_now());
    AUTO_CHANGES struct changes changes = {0};
    if (changes_collect(shares, &(struct changes_scope){0}, &changes, err) < 0)
        return -1;
    reply->refused = json_array();
    for (size_t i = 0; i < changes.count; i++) {
        struct change *change = changes.items[i];
        struct err why;
        if (change->in_git || change->hidden || change->too_deep)
            continue;
        if (change->behind)
            changes_show_host(&changes, change, view, &why);
        bool listed = changes_is_listed(change), diverged = change->conflict;
        int outcome = diverged ? changes_sync(&changes, change, view, &why)
                               : listed && changes_is_unresolved(&changes, change) &&
                                     !text_ends_with(change->path, CHANGES_BESIDE);
        if (outcome < 0)
            add_refusal(reply->refused, change->path, why.cause);
        else if (listed && (outcome > 0 || diverged))
            strv_add(outcome > 0 ? &reply->conflicted : &reply->merged, change->path);
    }
    return changes_write_baseline(&changes, err);
}

/* Whatever moves a base replaces the baseline's file or adds an amendment, and a snapshot replaces
 * the upper layer. */
static const char *const marked[REVIEW_MARKED] = {"ledger", "amendments", "upper"};

/* Holding a file open keeps its number from being given to another. */
void review_mark_set(struct review_mark *mark, const struct shares *shares)
{
    *mark = (struct review_mark){0};
    for (size_t i = 0; i < COUNT(marked); i++) {
        AUTO_FREE char *path =
            share_state_path(shares, share_find(shares, SHARE_PROJECT), marked[i]);
        struct stat status;
        mark->files[i] = fd_open_beneath(shares->store->fd, path, O_PATH, 0);
        if (mark->files[i] < 0 || fstat(mark->files[i], &status) < 0) {
            mark->unknown |= errno != ENOENT;
            continue;
        }
        mark->prints[i][0] = status.st_ino;
        mark->prints[i][1] = S_ISREG(status.st_mode) ? (uint64_t)status.st_size : 0;
    }
}

void review_mark_done(struct review_mark *mark)
{
    for (size_t i = 0; i < COUNT(marked); i++)
        fd_close(&mark->files[i]);
}

bool review_mark_holds(const struct review_mark *mark, const struct shares *shares)
{
    AUTO(review_mark_done) struct review_mark now;
    review_mark_set(&now, shares);
    return !mark->unknown && !now.unknown &&
           memcmp(mark->prints, now.prints, sizeof now.prints) == 0;
}

int review_check(const struct shares *shares, struct err *err)
{
    const struct share *project = share_find(shares, SHARE_PROJECT);
    if (!project)
        return err_set(err, ERR_ARGUMENT, "Make the sandbox, or start the server, with --project.",
                       "this sandbox has no project");
    if (!share_is_layered(project))
        return err_set(err, ERR_ARGUMENT,
                       "Use git to see what changed, or --project-mode overlay to review first.",
                       "the project is bound %s, so the sandbox holds no changes of its own",
                       project->spec.mode == MODE_RW ? "writable" : "read-only");
    return 0;
}
