#include "git_view.h"

#include <unistd.h>

#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/git/git_patch.h"

#define PATHSPECS_MOST 32 /* git tries each on every file */

struct share *git_view_holder(const struct shares *shares, const char *path)
{
    static const enum share_role roles[] = {SHARE_PROJECT, SHARE_REPOSITORY, SHARE_VOLUME};
    for (size_t n = 0; path && n < COUNT(roles); n++)
        for (struct share *share = shares->items; share < shares->items + shares->count; share++)
            if (share->role == roles[n] && path_within(path, share->spec.source))
                return share;
    return NULL;
}

int git_view_find(const struct shares *shares, const char *top, struct git_checkout *checkout,
                  struct err *err)
{
    if (git_checkout_find(top, checkout, err) < 0)
        return -1;
    return git_view_holder(shares, checkout->common) &&
           path_within(checkout->git_dir, checkout->common);
}

void git_view_empty(const struct shares *shares, struct git_jail *jail)
{
    *jail = (struct git_jail){.base = shares->store->fd, .uid = shares->uid, .gid = shares->gid};
    git_jail_set(jail, "GIT_WORK_TREE", GIT_JAIL_SCRATCH);
}

/* The client has made a volume of each alternate that it trusts. */
static void add_alternates(const struct shares *shares, struct git_jail *jail)
{
    for (const struct share *share = shares->items; share < shares->items + shares->count; share++)
        if (share->role == SHARE_VOLUME && text_equal(share->spec.source, share->spec.target) &&
            text_equal(path_name(share->spec.source), "objects"))
            git_jail_mount(jail, share->spec.target, share->spec.source);
}

void git_view_host(const struct shares *shares, const struct git_checkout *checkout,
                   struct git_jail *jail)
{
    git_view_empty(shares, jail);
    git_jail_mount(jail, checkout->common, checkout->common);
    add_alternates(shares, jail);
    git_jail_set(jail, "GIT_DIR", checkout->git_dir);
}

int git_view_host_writable(const struct shares *shares, const struct git_checkout *checkout,
                           struct git_jail *jail, struct err *err)
{
    struct stat status;
    git_view_host(shares, checkout, jail);
    if (stat(checkout->common, &status) < 0)
        return err_errno(err, NULL, "cannot examine '%s'", checkout->common);
    jail->mounts[0].writable = jail->as_owner = true;
    /* Any other caller is the only user that it can be. */
    if (shares->uid != 0) {
        jail->uid = status.st_uid;
        jail->gid = status.st_gid;
    }
    return 0;
}

int git_view_list_staged(const struct git_jail *jail, const struct strv *paths, struct strv *staged,
                         struct err *err)
{
    AUTO_STRV struct strv arguments = {0};
    AUTO_STRV struct strv names = {0};
    AUTO_BUF struct buf listed = {0};
    STRV_ADD(&arguments, "--literal-pathspecs", "ls-files", "-z", "--");
    if (paths->count <= PATHSPECS_MOST)
        strv_add_all(&arguments, paths);
    if (git_jail_run(jail, (const char *const *)arguments.items, NULL, &listed, err) < 0)
        return -1;
    git_split(&names, &listed);
    STRV_FOREACH (name, &names)
        if (path_find_outer(paths, name))
            strv_add(staged, name);
    return 0;
}

size_t git_view_hash_length(const struct shares *shares)
{
    AUTO_CHECKOUT struct git_checkout checkout = {0};
    AUTO_JAIL struct git_jail jail = {0};
    AUTO_BUF struct buf format = {0};
    struct err why;
    if (git_view_find(shares, share_find(shares, SHARE_PROJECT)->spec.source, &checkout, &why) >
        0) {
        git_view_host(shares, &checkout, &jail);
        git_jail_run(&jail, GIT_ARGS("rev-parse", "--show-object-format"), NULL, &format, &why);
    }
    return text_equal(buf_text(&format), "sha256\n") ? SHA256_HEX_LENGTH : SHA1_HEX_LENGTH;
}

void git_view_lowest(const struct shares *shares, const struct share *share, struct strv *layers)
{
    AUTO_STRV struct strv pinned = {0};
    if (share->spec.mode == MODE_COPY)
        share_state_paths(shares, share, "pinned", &pinned);
    strv_add(layers, pinned.count ? pinned.items[0] : share->spec.source);
}

static void add_share(const struct shares *shares, const struct share *share, struct git_jail *jail)
{
    struct strv *layers = &git_jail_mount(jail, share->spec.target, NULL)->layers;
    if (share_is_host(share))
        git_view_lowest(shares, share, layers);
    strv_add_owned(layers, share_scratch_path(shares, share, "mask"));
    if (share_is_layered(share))
        share_state_paths(shares, share, "upper", layers);
}

void git_view_sandbox(const struct shares *shares, struct git_jail *jail)
{
    git_view_empty(shares, jail);
    for (const struct share *share = shares->items; share < shares->items + shares->count; share++)
        if (share->role != SHARE_VOLUME && share->role != SHARE_CACHE)
            add_share(shares, share, jail);
    add_alternates(shares, jail);
    git_jail_set(jail, "GIT_DIR", WORKSPACE "/.git");
    git_jail_set(jail, "GIT_WORK_TREE", WORKSPACE);
    git_jail_set(jail, "GIT_CONFIG_SYSTEM", SHARE_GIT_RULES "/config");
}

int git_view_ignored(const struct shares *shares, const struct strv *paths, struct strv *ignored,
                     struct err *err)
{
    AUTO_JAIL struct git_jail jail;
    AUTO_BUF struct buf asked = {0};
    AUTO_BUF struct buf matched = {0};
    AUTO_BUF struct buf listed = {0};
    AUTO_STRV struct strv matches = {0};
    AUTO_STRV struct strv tracked = {0};
    git_view_sandbox(shares, &jail);
    if (paths->count == 0)
        return 0;
    /* With the index, check-ignore would search all of it for each path. A project that is no
     * repository still has its .gitignore files. */
    if (git_jail_run(&jail, GIT_ARGS("-C", WORKSPACE, "ls-files", "-z"), NULL, &listed, err) < 0) {
        if (err->code != ERR_ARGUMENT)
            return -1;
        git_jail_set(&jail, "GIT_DIR", GIT_JAIL_EMPTY);
    }
    /* The dot keeps a name from being read as a pathspec's magic. */
    STRV_FOREACH (path, paths) {
        buf_format(&asked, "./%s", path);
        buf_add_char(&asked, '\0');
    }
    if (git_jail_ask(&jail,
                     GIT_ARGS("-C", WORKSPACE, "check-ignore", "--no-index", "--stdin", "-z"),
                     &asked, &matched, err) < 0)
        return -1;
    git_split(&tracked, &listed);
    git_split(&matches, &matched);
    strv_sort(&tracked);
    STRV_FOREACH (match, &matches) {
        const char *path = text_after(match, "./");
        if (path && !strv_contains_sorted(&tracked, path))
            strv_add(ignored, path);
    }
    strv_sort(ignored);
    return 0;
}
