#include "git_review.h"

#include <fnmatch.h>
#include <string.h>

#include "cowfold/base/glob.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "git_deliver.h"
#include "git_view.h"

/* Beside its state, what git writes in a git directory in ordinary use. */
static const char *const records[] = {"objects",    "logs",     "lfs",     "worktrees",
                                      "*HEAD",      "*MSG",     "MERGE_*", "gc.*",
                                      "AUTO_MERGE", "BISECT_*", "*.lock",  "rr-cache"};

/* And what it writes once, when it makes one. */
static const char *const furniture[] = {"description", "branches", "info/exclude", "info/refs",
                                        "hooks/*.sample"};

static bool matches(const char *path, const char *const *patterns, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (fnmatch(patterns[i], path, FNM_PATHNAME | FNM_LEADING_DIR) == 0)
            return true;
    return false;
}

static bool is_record(const char *rest)
{
    const char *in_module = path_within(rest, "modules");
    if (git_state_has(rest) || matches(rest, records, COUNT(records)))
        return true;
    while (in_module && (in_module = strchr(in_module, '/')))
        if (matches(++in_module, records, COUNT(records)))
            return true;
    return false;
}

/* The .git in which `path` is a record, or NULL. */
static char *repository_of(const char *path)
{
    const char *at = path;
    while (*at && !path_within(at, ".git"))
        at += strcspn(at, "/") + (strchr(at, '/') != NULL);
    const char *rest = *at ? path_within(at, ".git") : NULL;
    if (!rest || (!is_record(rest) && !matches(rest, furniture, COUNT(furniture))))
        return NULL;
    return string_copy_n(path, (size_t)(at - path) + strlen(".git"));
}

/* The project's .git may stand for a repository elsewhere. */
static struct git_repository find(const struct changes *changes, const char *name)
{
    const struct share *elsewhere = share_find(changes->shares, SHARE_REPOSITORY);
    if (elsewhere && text_equal(name, ".git"))
        return (struct git_repository){changes->shares, elsewhere, ""};
    return (struct git_repository){changes->shares, changes->project, name};
}

static void add_once(struct strv *list, const char *text)
{
    if (!strv_contains(list, text))
        strv_add(list, text);
}

int git_review_records(const struct changes *changes, bool everything, bool listing,
                       struct strv *repositories, struct err *err)
{
    AUTO_FREE char *current = NULL;
    AUTO_STRV struct strv own = {0};
    bool has_twin = false;
    for (size_t i = 0; i < changes->count; i++) {
        struct change *change = changes->items[i];
        AUTO_FREE char *name = change->chosen ? repository_of(change->path) : NULL;
        if (!name)
            continue;
        if (!text_equal(name, current)) {
            const struct git_repository repository = {changes->shares, changes->project, name};
            AUTO_FREE char *twin = git_state_twin(&repository);
            has_twin = twin != NULL;
            string_set(&current, name);
            strv_done(&own);
            if (git_state_list_own(&repository, &own, err) < 0)
                return -1;
            strv_sort(&own);
        }
        /* The copy of the host's state differs from the host's as soon as that moves on. */
        bool is_work = git_state_covers(change->path) ? strv_contains_sorted(&own, change->path)
                                                      : changes_is_listed(change);
        change->chosen = listing && change->named && is_work;
        if (!(listing && change->named) && (has_twin ? own.count > 0 : is_work))
            add_once(repositories, name);
    }
    const struct git_repository elsewhere = find(changes, ".git");
    strv_done(&own);
    if (everything && !*elsewhere.path && git_state_list_own(&elsewhere, &own, err) < 0)
        return -1;
    if (own.count > 0)
        add_once(repositories, ".git");
    return 0;
}

/* With no twin, nothing tells the sandbox's changes from the host's but each file's own history. */
static int choose_records(const struct changes *changes, const char *name, struct err *err)
{
    for (int pass = 0; pass < 2; pass++)
        for (size_t i = 0; i < changes->count; i++) {
            struct change *change = changes->items[i];
            AUTO_FREE char *holder = repository_of(change->path);
            const char *rest = path_within(change->path, name);
            bool spares_host = change->after.status.st_mode || git_state_has(rest ? rest : "");
            if (!text_equal(holder, name) || !spares_host || path_within(rest, "worktrees"))
                continue;
            if (change->conflict)
                return err_set(err, ERR_EXISTS, "Bring the commits home with --branch.",
                               "the host has changed '%s' meanwhile", change->path);
            change->chosen = pass == 1;
        }
    return 0;
}

/* Under the sandbox's HEAD, the host's older version of a file would undo the sandbox's commit with
 * the host's next. */
static int check_conflicts(const struct changes *changes, const char *name, struct err *err)
{
    AUTO_FREE char *top = path_parent(name);
    for (size_t i = 0; i < changes->count; i++) {
        const struct change *change = changes->items[i];
        if (change->chosen && !change->in_git && (change->conflict || change->unresolved) &&
            changes_is_listed(change) && path_within(change->path, top))
            return err_set(err, ERR_EXISTS, "Resolve it, or bring the commits home with --branch.",
                           "'%s' has a conflict", change->path);
    }
    return 0;
}

int git_review_deliver(const struct changes *changes, const char *name, struct strv *written,
                       struct err *err)
{
    const struct git_repository repository = find(changes, name);
    AUTO_FREE char *twin = git_state_twin(&repository);
    AUTO_STRV struct strv paths = {0};
    if (!twin && !*repository.path)
        return err_set(err, ERR_EXISTS, "Bring the commits home with --branch.",
                       "the state that the sandbox started from is not known");
    if ((twin && check_conflicts(changes, name, err) < 0) ||
        (twin ? git_deliver(&repository, &paths, err) : choose_records(changes, name, err)) < 0) {
        for (size_t i = 0; i < changes->count; i++)
            changes->items[i]->chosen &= !path_within(changes->items[i]->path, name);
        return -1;
    }
    STRV_FOREACH (path, &paths)
        strv_add_owned(written, path_join(*repository.path ? "" : name, path));
    return 0;
}

static bool is_directory(const struct change *change)
{
    mode_t after = change->after.status.st_mode;
    return S_ISDIR(after ? after : change->before.status.st_mode);
}

/* Git refuses a question about a path beneath a link, which is then as ignored as the link. */
static const struct change *spokesman(const struct change *change)
{
    for (const struct change *above = change->parent; above; above = above->parent)
        if (S_ISLNK(above->after.status.st_mode))
            return above;
    return change;
}

static char *question(const struct change *change)
{
    return string_format("%s%s", change->path, is_directory(change) ? "/" : "");
}

static int mark_ignored(const struct changes *changes, struct err *err)
{
    AUTO_STRV struct strv asked = {0};
    AUTO_STRV struct strv ignored = {0};
    for (size_t i = 0; i < changes->count; i++)
        if (changes->items[i]->chosen || is_directory(changes->items[i]))
            strv_add_owned(&asked, question(spokesman(changes->items[i])));
    if (git_view_ignored(changes->shares, &asked, &ignored, err) < 0)
        return err_prefix(err, "cannot tell what git ignores");
    for (size_t i = 0; i < changes->count; i++) {
        struct change *change = changes->items[i];
        AUTO_FREE char *path = question(spokesman(change));
        change->ignored = strv_contains_sorted(&ignored, path);
    }
    return 0;
}

/* It starts in something that is ignored, or it spells out the name of such a file. */
static void excuse(const struct changes *changes, const char *text, bool is_glob)
{
    AUTO_FREE char *stem = string_copy_n(text, is_glob ? strcspn(text, "*?[") : strlen(text));
    for (size_t length = strlen(stem); length > 0; length--) {
        if (stem[length] && stem[length] != '/')
            continue;
        stem[length] = '\0';
        struct change *change = changes_find(changes, stem);
        if (change)
            change->excused |= change->ignored;
    }
    const char *name = path_name(text);
    if (!is_glob || !name[strspn(name, "*")])
        return;
    struct choice choice = changes_choose(changes, text, true);
    for (struct change *change; (change = changes_next_chosen(&choice));)
        if (change->ignored && !(change->parent && change->parent->ignored))
            change->spelled |= glob_match(text, change->path);
}

int git_review_skip_ignored(const struct changes *changes, const struct strv *paths,
                            const struct strv *globs, int64_t *count, struct err *err)
{
    if (mark_ignored(changes, err) < 0)
        return -1;
    STRV_FOREACH (path, paths)
        excuse(changes, path, false);
    STRV_FOREACH (glob, globs)
        excuse(changes, glob, true);
    for (size_t i = 0; i < changes->count; i++) {
        struct change *change = changes->items[i];
        change->excused |= change->parent && change->parent->excused;
        if (!change->chosen || !change->ignored || change->excused || change->spelled)
            continue;
        change->chosen = false;
        *count += changes_is_listed(change);
        /* A directory in which it stays on the host cannot be removed. */
        for (struct change *above = change->parent;
             above && change->differs && !above->after.status.st_mode; above = above->parent)
            above->chosen = false;
    }
    return 0;
}

static int64_t count_listed(const struct changes *changes, int64_t *bytes)
{
    int64_t count = 0;
    for (size_t i = 0; i < changes->count; i++) {
        const struct change *change = changes->items[i];
        if (!change->chosen || !changes_is_listed(change) || change->ignored)
            continue;
        count++;
        /* A line of one byte takes two in a patch, and the name stands four times in its header. */
        int64_t size = change->before.status.st_size / 2 + change->after.status.st_size / 2;
        *bytes += 4 * (size < GIB ? size : GIB) + 4 * (int64_t)strlen(change->path) + KIB / 4;
    }
    return count;
}

/* If git cannot be asked, nothing counts as ignored. */
int64_t git_review_reserve(const struct changes *changes, int64_t room, int64_t patch_limit)
{
    int64_t bytes = 0;
    if (count_listed(changes, &bytes) > room || (patch_limit && bytes > patch_limit))
        mark_ignored(changes, &(struct err){0});
    return count_listed(changes, &bytes);
}
