/* One confined git reads the sandbox's repository and prints a pack, which nothing trusts. Another,
 * which sees only the host's repository, checks that pack and then takes it. */
#include "cowfold/project/branch.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "git_review.h"
#include "git_state.h"
#include "git_view.h"
#include "unsafe_path.h"

#define NAMES_MAX 1000 /* in each list of the reply */
#define OTHER_NAME "Give another name, and merge that branch on the host."

struct transfer {
    const struct shares *shares;
    const char *name;
    char *ref;
    struct git_checkout checkout;
    struct git_jail sandbox;
    struct git_jail host; /* writable */
    struct changes changes;
    struct buf range; /* for --stdin: the sandbox's HEAD, less what the host has */
    struct branch_reply *reply;
};

static void transfer_done(struct transfer *transfer)
{
    free(transfer->ref);
    git_checkout_done(&transfer->checkout);
    git_jail_done(&transfer->sandbox);
    git_jail_done(&transfer->host);
    changes_done(&transfer->changes);
    buf_done(&transfer->range);
}

static int read_lines(const struct git_jail *jail, const char *const *arguments,
                      const struct buf *input, struct strv *lines, struct err *err)
{
    AUTO_BUF struct buf text = {0};
    if (git_jail_run(jail, arguments, input, &text, err) < 0)
        return -1;
    strv_split(lines, buf_text(&text), "\n");
    return 0;
}

/* Leaves *commit NULL if there is none. */
static int resolve(const struct git_jail *jail, const char *name, char **commit, struct err *err)
{
    AUTO_BUF struct buf text = {0};
    AUTO_FREE char *peeled = string_format("%s^{commit}", name);
    if (git_jail_ask(jail, GIT_ARGS("rev-parse", "-q", "--verify", peeled), NULL, &text, err) < 0)
        return -1;
    size_t digits = strspn(buf_text(&text), "0123456789abcdef");
    *commit = digits == 40 || digits == 64 ? string_copy_n(text.data, digits) : NULL;
    return 0;
}

/* A branch that only names another would move that one. */
static int check_name(const struct transfer *transfer, struct err *err)
{
    const char *name = transfer->name;
    int valid = *name == '-' || text_equal(name, "HEAD") || text_after(name, "refs/")
                    ? 0
                    : git_jail_ask(&transfer->host, GIT_ARGS("check-ref-format", transfer->ref),
                                   NULL, NULL, err);
    int symbolic =
        valid <= 0 ? 0
                   : git_jail_ask(&transfer->host, GIT_ARGS("symbolic-ref", "-q", transfer->ref),
                                  NULL, NULL, err);
    if (valid < 0 || symbolic < 0)
        return -1;
    if (!valid || symbolic)
        return err_set(err, ERR_ARGUMENT, "Give a name such as agent/fix-login.",
                       "'%.200s' cannot be the name of a branch", name);
    return 0;
}

/* The list lacks a branch in the middle of a rebase, which `git branch` refuses to reset. */
static int check_not_checked_out(const struct transfer *transfer, struct err *err)
{
    AUTO_STRV struct strv lines = {0};
    AUTO_FREE char *line = string_format("branch %s", transfer->ref);
    if (read_lines(&transfer->host, GIT_ARGS("worktree", "list", "--porcelain"), NULL, &lines,
                   err) < 0)
        return -1;
    if (strv_contains(&lines, line))
        return err_set(err, ERR_EXISTS, OTHER_NAME, "the branch '%s' is checked out on the host",
                       transfer->name);
    if (transfer->reply->previous &&
        git_jail_run(&transfer->host,
                     GIT_ARGS("branch", "--force", "--no-track", transfer->name, transfer->ref),
                     NULL, NULL, err) < 0)
        return err_hint(err, OTHER_NAME);
    return 0;
}

/* The sandbox may lack the host's latest commits, so those before them are named too. */
static int choose_range(struct transfer *transfer, struct err *err)
{
    AUTO_STRV struct strv known = {0};
    if (read_lines(&transfer->host, GIT_ARGS("rev-list", "--all", "--no-walk"), NULL, &known, err) <
            0 ||
        read_lines(&transfer->host, GIT_ARGS("rev-list", "--all", "-n", "2000"), NULL, &known,
                   err) < 0)
        return -1;
    STRV_FOREACH (commit, &known)
        buf_format(&transfer->range, "^%s\n", commit);
    return 0;
}

/* The trial keeps a bad pack from leaving anything in the host's repository. */
static int carry_objects(const struct transfer *transfer, struct err *err)
{
    const char *const *take = GIT_ARGS("index-pack", "--strict", "--stdin");
    AUTO_BUF struct buf objects = {0};
    AUTO_BUF struct buf pack = {0};
    AUTO_JAIL struct git_jail trial;
    AUTO_FREE char *own = path_join(transfer->checkout.common, "objects");
    const char *lent = "/lent/objects"; /* for a path that the list of alternates cannot hold */
    git_view_host(transfer->shares, &transfer->checkout, &trial);
    git_jail_mount(&trial, lent, own);
    git_jail_set(&trial, "GIT_OBJECT_DIRECTORY", GIT_JAIL_SCRATCH);
    git_jail_set(&trial, "GIT_ALTERNATE_OBJECT_DIRECTORIES", strpbrk(own, ":\"") ? lent : own);
    if (git_jail_run(&transfer->sandbox,
                     GIT_ARGS("rev-list", "--objects", "--ignore-missing", transfer->reply->commit,
                              "--stdin"),
                     &transfer->range, &objects, err) < 0 ||
        (objects.length > 0 &&
         git_jail_run(&transfer->sandbox, GIT_ARGS("pack-objects", "-q", "--stdout"), &objects,
                      &pack, err) < 0))
        return err_prefix(err, "cannot read the sandbox's commits");
    if (pack.length > 0 && git_jail_run(&trial, take, &pack, NULL, err) < 0)
        return err_prefix(err, "the sandbox's commits do not pass git's checks");
    return pack.length > 0 ? git_jail_run(&transfer->host, take, &pack, NULL, err) : 0;
}

/* `meta` is git's raw form: a colon and a mode for each parent, the new mode, and so the names.
 * Returns the new object's name, or NULL. */
static char *read_entry(const char *meta, mode_t *mode)
{
    AUTO_STRV struct strv fields = {0};
    size_t parents = strspn(meta, ":");
    strv_split(&fields, meta + parents, " ");
    if (fields.count < 2 * parents + 2)
        return NULL;
    *mode = (mode_t)strtoul(fields.items[parents], NULL, 8);
    return string_copy(fields.items[2 * parents + 1]);
}

/* Adds the text of each link among the entries, up to the first that cannot be read. */
static void read_links(const struct transfer *transfer, const struct strv *entries,
                       struct strv *links)
{
    AUTO_BUF struct buf asked = {0}, answers = {0};
    for (size_t i = 0; i + 1 < entries->count; i += 2) {
        mode_t mode = 0;
        AUTO_FREE char *object = read_entry(entries->items[i], &mode);
        if (S_ISLNK(mode))
            buf_format(&asked, "%s\n", object);
    }
    if (asked.length == 0 ||
        git_jail_run(&transfer->host, GIT_ARGS("cat-file", "--batch=%(objectsize)"), &asked,
                     &answers, &(struct err){0}) < 0)
        return;
    const char *end = buf_text(&answers) + answers.length;
    for (const char *at = buf_text(&answers); at < end;) {
        char *rest;
        size_t size = strtoul(at, &rest, 10);
        if (*rest != '\n' || size >= (size_t)(end - rest - 1))
            return;
        strv_add_owned(links, string_copy_n(rest + 1, size));
        at = rest + size + 2;
    }
}

/* Takes the next of the `links` if it is one. */
static const char *judge_entry(const struct transfer *transfer, const struct unsafe_paths *unsafe,
                               const char *meta, char *path, char ***links)
{
    struct change change = {.path = path};
    AUTO_FREE char *object = read_entry(meta, &change.after.status.st_mode);
    if (!object)
        return "git could not describe it";
    bool is_link = S_ISLNK(change.after.status.st_mode);
    const char *link = is_link && *links && **links ? *(*links)++ : NULL;
    STRV_FOREACH (hidden, &transfer->changes.project->found.hidden)
        if (path_within(path, hidden))
            return "it takes the place of a file that is hidden on the host";
    if (is_link && !link)
        return "it is a link that could not be read";
    return unsafe_path_reason(unsafe, &change, link);
}

/* From the objects that the host has checked, and in each commit, since any may be checked out. */
static int name_unsafe(const struct transfer *transfer, struct err *err)
{
    struct branch_reply *reply = transfer->reply;
    AUTO_BUF struct buf commits = {0};
    AUTO_BUF struct buf listed = {0};
    AUTO_STRV struct strv fields = {0};
    AUTO_STRV struct strv named = {0};
    AUTO_STRV struct strv links = {0};
    AUTO(unsafe_paths_done) struct unsafe_paths unsafe;
    if (unsafe_paths_init(&unsafe, &transfer->changes, err) < 0 ||
        git_jail_run(&transfer->host,
                     GIT_ARGS("rev-list", "--ignore-missing", reply->commit, "--not", "HEAD",
                              "--remotes", transfer->ref),
                     NULL, &commits, err) < 0 ||
        git_jail_run(&transfer->host,
                     GIT_ARGS("diff-tree", "--stdin", "-r", "-c", "-z", "--raw", "--root",
                              "--no-commit-id", "--no-renames", "--no-abbrev"),
                     &commits, &listed, err) < 0)
        return -1;
    for (size_t i = 0; i < commits.length; i++)
        reply->commits += commits.data[i] == '\n';
    git_split(&fields, &listed);
    read_links(transfer, &fields, &links);
    char **next_link = links.items;
    reply->unsafe = json_array();
    for (size_t i = 0; i + 1 < fields.count; i += 2) {
        char *path = fields.items[i + 1];
        const char *reason = judge_entry(transfer, &unsafe, fields.items[i], path, &next_link);
        if (!reason || strv_contains(&named, path))
            continue;
        if (named.count == NAMES_MAX)
            return err_set(err, ERR_POLICY, "Take them out of the commits.",
                           "the commits change more than %d unsafe files", NAMES_MAX);
        strv_add(&named, path);
        cJSON *item = json_add(reply->unsafe, NULL, json_object());
        json_add_string(item, "path", path);
        json_add_string(item, "reason", reason);
    }
    return 0;
}

static int check_fast_forward(const struct transfer *transfer, struct err *err)
{
    const struct branch_reply *reply = transfer->reply;
    int forward =
        !reply->previous
            ? 1
            : git_jail_ask(&transfer->host,
                           GIT_ARGS("merge-base", "--is-ancestor", reply->previous, reply->commit),
                           NULL, NULL, err);
    if (forward == 0)
        return err_set(err, ERR_EXISTS, OTHER_NAME,
                       "the host's branch '%s' has commits that the sandbox's HEAD lacks",
                       transfer->name);
    return forward < 0 ? -1 : 0;
}

static void add_name(struct branch_reply *reply, struct strv *list, const char *name)
{
    if (list->count == NAMES_MAX)
        reply->truncated++;
    else if (!strv_contains(list, name))
        strv_add(list, name);
}

/* The host's own edits show in the sandbox too, and are none of its work. If git cannot tell, as
 * when a filter must run, every change may be uncommitted. */
static void name_uncommitted(const struct transfer *transfer)
{
    AUTO_BUF struct buf listed = {0};
    AUTO_STRV struct strv entries = {0};
    AUTO_STRV struct strv changed = {0};
    for (size_t i = 0; i < transfer->changes.count; i++)
        if (changes_is_listed(transfer->changes.items[i]))
            strv_add(&changed, transfer->changes.items[i]->path);
    strv_sort(&changed);
    if (git_jail_run(&transfer->sandbox,
                     GIT_ARGS("-C", WORKSPACE, "-c", "core.checkStat=minimal", "-c",
                              "core.trustctime=false", "status", "--porcelain", "-z",
                              "--no-renames", "--untracked-files=all", "--ignore-submodules=dirty"),
                     NULL, &listed, &(struct err){0}) < 0)
        STRV_FOREACH (path, &changed)
            if (!strstr(path, ".git/"))
                strv_format(&entries, "?? %s", path);
    git_split(&entries, &listed);
    STRV_FOREACH (entry, &entries)
        if (strlen(entry) > 3 &&
            (!strchr(" ?", *entry) || strv_contains_sorted(&changed, entry + 3)))
            add_name(transfer->reply, &transfer->reply->uncommitted, entry + 3);
}

static struct git_repository repository_of(const struct transfer *transfer)
{
    const struct share *holder = git_view_holder(transfer->shares, transfer->checkout.common);
    return (struct git_repository){transfer->shares, holder,
                                   path_within(transfer->checkout.common, holder->spec.source)};
}

static bool has_large_files(const struct git_repository *repository)
{
    AUTO_STRV struct strv large = {0};
    AUTO_FREE char *lfs = string_format("upper/%s/lfs/objects", repository->path);
    share_state_paths(repository->shares, repository->share, lfs, &large);
    return large.count > 0;
}

/* Submodules, nested repositories and Git LFS each keep objects of their own. */
static int name_other_stores(const struct transfer *transfer, struct err *err)
{
    const struct git_repository repository = repository_of(transfer);
    struct branch_reply *reply = transfer->reply;
    AUTO_STRV struct strv own = {0};
    AUTO_STRV struct strv others = {0};
    for (size_t i = 0; i < transfer->changes.count; i++)
        transfer->changes.items[i]->chosen = true;
    if (git_state_list_own(&repository, &own, err) < 0 ||
        git_review_records(&transfer->changes, false, false, &others, err) < 0)
        return -1;
    STRV_FOREACH (other, &others)
        if (!text_equal(other, ".git"))
            add_name(reply, &reply->left, other);
    STRV_FOREACH (path, &own)
        if (path_within(path_within(path, repository.path), "modules"))
            add_name(reply, &reply->left, ".git/modules");
    if (has_large_files(&repository))
        add_name(reply, &reply->left, ".git/lfs");
    return 0;
}

static int name_left(const struct transfer *transfer, struct err *err)
{
    AUTO_STRV struct strv sources = {0};
    AUTO_FREE char *taken = string_format("^%s", transfer->reply->commit);
    if (read_lines(&transfer->sandbox,
                   GIT_ARGS("log", "--no-show-signature", "--ignore-missing", "--all", "--source",
                            "--format=%S", taken, "--stdin"),
                   &transfer->range, &sources, err) < 0)
        return err_prefix(err, "cannot read the sandbox's branches");
    path_sort(&sources, false);
    STRV_FOREACH (source, &sources)
        add_name(transfer->reply, &transfer->reply->left, source);
    return name_other_stores(transfer, err);
}

int branch_apply(const struct shares *shares, const char *name, struct branch_reply *reply,
                 struct err *err)
{
    const struct share *project = share_find(shares, SHARE_PROJECT);
    AUTO(transfer_done)
    struct transfer transfer = {shares, name, string_format("refs/heads/%s", name), .reply = reply};
    int found = git_view_find(shares, project->spec.source, &transfer.checkout, err);
    if (found == 0 ||
        (found > 0 && git_view_holder(shares, transfer.checkout.common)->role == SHARE_VOLUME))
        return err_set(err, ERR_ARGUMENT, "Apply the files without a branch.",
                       "the project is not the top of a git repository that the sandbox is shown");
    git_view_sandbox(shares, &transfer.sandbox);
    if (found < 0 || git_view_host_writable(shares, &transfer.checkout, &transfer.host, err) < 0 ||
        check_name(&transfer, err) < 0 ||
        resolve(&transfer.host, transfer.ref, &reply->previous, err) < 0 ||
        resolve(&transfer.sandbox, "HEAD", &reply->commit, err) < 0)
        return -1;
    if (!reply->commit)
        return err_set(err, ERR_ARGUMENT, "Commit in the sandbox first.",
                       "the sandbox's HEAD names no commit");
    if (check_not_checked_out(&transfer, err) < 0 || choose_range(&transfer, err) < 0 ||
        changes_collect(shares, &(struct changes_scope){.thorough = true}, &transfer.changes, err) <
            0 ||
        name_left(&transfer, err) < 0 || carry_objects(&transfer, err) < 0 ||
        check_fast_forward(&transfer, err) < 0 || name_unsafe(&transfer, err) < 0)
        return -1;
    name_uncommitted(&transfer);
    reply->branch = string_copy(name);
    /* With the old value, git refuses if the host has moved the branch meanwhile. */
    return git_jail_run(&transfer.host,
                        GIT_ARGS("update-ref", "--no-deref", "-m", "cowfold apply", transfer.ref,
                                 reply->commit, reply->previous ? reply->previous : ""),
                        NULL, NULL, err);
}

/* Adds the branches that the sandbox has moved. False if it has any work that no branch carries,
 * such as a stash, a tag or a merge in progress. */
static bool list_moved_branches(const struct transfer *transfer, struct strv *branches)
{
    const struct git_repository repository = repository_of(transfer);
    AUTO_STRV struct strv own = {0};
    if (repository.share->role == SHARE_VOLUME || has_large_files(&repository) ||
        git_state_list_own(&repository, &own, &(struct err){0}) < 0)
        return false;
    STRV_FOREACH (path, &own) {
        AUTO_FREE char *whole = path_join(repository.share->spec.source, path);
        const char *name = path_within(whole, transfer->checkout.git_dir);
        const char *ref = path_within(path, repository.path);
        if (path_within(ref, "refs/heads"))
            strv_add(branches, ref);
        else if (!text_equal(name, "HEAD") && !text_equal(name, "ORIG_HEAD") &&
                 !text_equal(name, "index"))
            return false;
    }
    return true;
}

bool branch_is_home(const struct shares *shares)
{
    const char *source = share_find(shares, SHARE_PROJECT)->spec.source;
    AUTO(transfer_done) struct transfer transfer = {.shares = shares};
    AUTO_STRV struct strv list = {0};
    AUTO_BUF struct buf tips = {0}, lacking = {0};
    struct err why;
    STRV_ADD(&list, "rev-list", "--no-walk", "HEAD");
    if (!git_is_installed() || git_view_find(shares, source, &transfer.checkout, &why) <= 0 ||
        !list_moved_branches(&transfer, &list))
        return false;
    strv_add(&list, "--");
    git_view_sandbox(shares, &transfer.sandbox);
    git_view_host(shares, &transfer.checkout, &transfer.host);
    return git_jail_run(&transfer.sandbox, (const char *const *)list.items, NULL, &tips, &why) ==
               0 &&
           git_jail_run(&transfer.host,
                        GIT_ARGS("rev-list", "-n", "1", "--stdin", "--not", "--branches"), &tips,
                        &lacking, &why) == 0 &&
           lacking.length == 0 &&
           git_jail_run(&transfer.sandbox,
                        GIT_ARGS("diff-index", "--cached", "--quiet", "HEAD", "--"), NULL, NULL,
                        &why) == 0;
}
