#include "unsafe_path.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <linux/openat2.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/git/git_config.h"

#define GIT "it is part of a git repository, whose hooks and settings git runs"
#define HOOK "git hooks run it"
#define INDIRECT "a hook, or the configuration of git or an editor, leads to it"
#define AGENT "it can name commands that a coding agent starts"
#define EDITOR "it can name commands that an editor runs"

/* Each matches a name at any depth and in any letter case, and all beneath it. */
static const struct {
    const char *pattern;
    const char *reason;
} names[] = {
    {".git", GIT},
    {"git~1", GIT},
    {".gitmodules", "it tells git what to clone, and where"},
    {".githooks", HOOK},
    {".husky", HOOK},
    {".pre-commit-config.y*ml", HOOK},
    {"lefthook*.y*ml", HOOK},
    {".lefthook*", HOOK},
    {".mcp.json", AGENT},
    {".claude", AGENT},
    {".codex", AGENT},
    {".cursor", AGENT},
    {".gemini", AGENT},
    {".vscode", EDITOR},
    {"*.code-workspace", EDITOR},
    {".devcontainer", EDITOR},
    {".devcontainer.json", EDITOR},
    {".idea", EDITOR},
    {".zed", EDITOR},
    {".dir-locals.el", EDITOR},
    {".exrc", EDITOR},
    {".nvim.lua", EDITOR},
    {".envrc", "direnv runs it"},
};

static const char *reason_of_name(const char *path)
{
    AUTO_STRV struct strv parts = {0};
    strv_split(&parts, path, "/\\");
    STRV_FOREACH (part, &parts) {
        /* Filesystems from Windows ignore dots and spaces at the end of a name. */
        for (size_t length = strlen(part); length > 0 && strchr(". ", part[length - 1]);)
            part[--length] = '\0';
        for (size_t i = 0; i < COUNT(names); i++)
            if (fnmatch(names[i].pattern, part, FNM_CASEFOLD) == 0)
                return names[i].reason;
    }
    return NULL;
}

struct search {
    const char *top;
    struct strv *paths;
    struct err *err;
};

/* Adds where `path` leads, if it goes through a link or `always`, and the links on the way. */
static int add_destination(const struct search *search, const char *path, bool always)
{
    AUTO_STRV struct strv links = {0};
    AUTO_FREE char *target = NULL;
    if (path_follow(search->top, path, &target, &links, search->err) < 0)
        return -1;
    strv_add_all(search->paths, &links);
    if (target && *target && (always || links.count > 0))
        strv_add(search->paths, target);
    return 0;
}

static int list_if_present(const char *path, struct strv *entries, struct err *err)
{
    return file_list(AT_FDCWD, path, entries, err) < 0 && !path_is_absent(err->number) ? -1 : 0;
}

static int add_with_entries(const struct search *search, const char *path, bool always)
{
    AUTO_STRV struct strv entries = {0};
    AUTO_FREE char *whole = path[0] == '/' ? string_copy(path) : path_join(search->top, path);
    if (add_destination(search, path, always) < 0 ||
        list_if_present(whole, &entries, search->err) < 0)
        return -1;
    STRV_FOREACH (entry, &entries) {
        AUTO_FREE char *child = path_join(path, entry);
        if (add_destination(search, child, false) < 0)
            return -1;
    }
    return 0;
}

/* For settings that no git has read to us. One may be installed where we do not look, and a damaged
 * repository may be mended. So whatever could be meant as a path counts. */
static int add_guessed(const struct search *search, const char *repository)
{
    AUTO_STRV struct strv lines = {0};
    if (git_file_lines(repository, "config", &lines, search->err) < 0)
        return -1;
    STRV_FOREACH (line, &lines) {
        AUTO_STRV struct strv pieces = {0};
        const char *key = strcasestr(line, "path");
        const char *equals = key ? strchr(key, '=') : NULL;
        strv_split(&pieces, equals ? equals + 1 + strspn(equals + 1, " \t") : "", "\"#;");
        if (pieces.count == 0)
            continue;
        char *value = pieces.items[0];
        for (size_t length = strlen(value); length > 0 && strchr(" \t", value[length - 1]);)
            value[--length] = '\0';
        AUTO_FREE char *path =
            git_config_path(value, strcasestr(line, "hooksPath") ? search->top : repository);
        if (add_with_entries(search, path, true) < 0)
            return -1;
    }
    return 0;
}

/* Takes every value, and not only the one that counts today. A file that is included need not exist
 * yet, nor its condition hold. */
static int add_configured(const struct search *search, const struct git_checkout *checkout)
{
    AUTO(git_config_done) struct git_config config = {0};
    if (git_config_in_force(checkout, &config, search->err) < 0)
        return -1;
    for (size_t i = 0; i < config.settings.count; i++) {
        const char *setting = config.settings.items[i];
        const char *value = git_config_value(setting, "core.hookspath");
        AUTO_FREE char *hooks = value && *value ? git_config_path(value, search->top) : NULL;
        AUTO_FREE char *included = git_config_included(setting, config.origins.items[i]);
        if ((hooks && add_with_entries(search, hooks, true) < 0) ||
            (included && add_destination(search, included, true) < 0) ||
            ((i == 0 || !text_equal(config.origins.items[i], config.origins.items[i - 1])) &&
             !text_ends_with(config.origins.items[i], "/.git/config") &&
             add_destination(search, config.origins.items[i], true) < 0))
            return -1;
    }
    return strv_contains(&config.scopes, "local") ? 0 : add_guessed(search, checkout->common);
}

/* When root works on a user's repository, it is that user's git that will run the hooks. Only a
 * worker comes here, so the variable is its own. */
static int add_owners(const struct search *search, const struct git_checkout *checkout)
{
    struct stat status;
    if (stat(checkout->common, &status) < 0)
        return err_errno(search->err, NULL, "cannot examine '%s'", checkout->common);
    errno = 0;
    const struct passwd *owner = status.st_uid != geteuid() ? getpwuid(status.st_uid) : NULL;
    if (!owner)
        return err_is_host_failure(errno)
                   ? err_errno(search->err, NULL, "cannot look up the user %u", status.st_uid)
                   : 0;
    AUTO_FREE char *home = string_copy(getenv("HOME"));
    setenv("HOME", owner->pw_dir, true);
    int result = add_configured(search, checkout);
    if (home)
        setenv("HOME", home, true);
    else
        unsetenv("HOME");
    return result;
}

int unsafe_path_find_indirect(const struct shares *shares, const struct share *share,
                              struct strv *paths, struct err *err)
{
    const struct search search = {share->spec.source, paths, err};
    AUTO_CHECKOUT struct git_checkout checkout = {0};
    AUTO_STRV struct strv entries = {0};
    const char *project = shares->record->settings.mounts.project;
    if (git_checkout_find(share->role == SHARE_REPOSITORY ? project : search.top, &checkout, err) <
        0)
        return -1;
    AUTO_FREE char *hooks = path_join(checkout.common ? checkout.common : ".git", "hooks");
    if (checkout.common && (add_configured(&search, &checkout) < 0 ||
                            (shares->uid != 0 && add_owners(&search, &checkout) < 0)))
        return -1;
    if (add_with_entries(&search, hooks, false) < 0 ||
        list_if_present(search.top, &entries, err) < 0)
        return -1;
    STRV_FOREACH (entry, &entries)
        if (reason_of_name(entry) && add_with_entries(&search, entry, false) < 0)
            return -1;
    return 0;
}

int unsafe_paths_init(struct unsafe_paths *unsafe, const struct changes *changes, struct err *err)
{
    *unsafe = (struct unsafe_paths){.host = changes->stack.layers[0]};
    STRV_FOREACH (hidden, &changes->project->found.hidden) {
        AUTO_FREE char *target = NULL;
        if (path_follow(changes->project->spec.source, hidden, &target, &unsafe->hidden_links,
                        err) < 0)
            return -1;
    }
    return unsafe_path_find_indirect(changes->shares, changes->project, &unsafe->indirect, err);
}

void unsafe_paths_done(struct unsafe_paths *unsafe)
{
    strv_done(&unsafe->indirect);
    strv_done(&unsafe->hidden_links);
}

static const char *reason_of_path(const struct unsafe_paths *unsafe, const char *path)
{
    STRV_FOREACH (indirect, &unsafe->indirect)
        if (path_within(path, indirect))
            return INDIRECT;
    return reason_of_name(path);
}

/* After a name that might itself be a link, `..` could lead anywhere. */
static bool climbs_late(const char *link)
{
    AUTO_STRV struct strv parts = {0};
    bool descended = false;
    strv_split(&parts, link, "/");
    STRV_FOREACH (part, &parts) {
        if (descended && text_equal(part, ".."))
            return true;
        descended |= !text_equal(part, "..") && !text_equal(part, ".");
    }
    return false;
}

static const char *reason_of_link(const struct unsafe_paths *unsafe, const char *path,
                                  const char *link)
{
    static const char outward[] = "it is a link that leads out of the project";
    AUTO_FREE char *parent = path_parent(path);
    AUTO_FREE char *joined = path_join(parent, link);
    AUTO_FREE char *target = link[0] == '/' || climbs_late(link) ? NULL : path_tidy(joined);
    if (!target)
        return outward;
    /* The way may pass through a link of the host's own. */
    AUTO_CLOSE int fd =
        fd_open_resolved(unsafe->host, *target ? target : ".", O_PATH, 0, RESOLVE_BENEATH);
    if (fd < 0 && errno == EXDEV)
        return outward;
    if (fd < 0 && !path_is_absent(errno))
        return "it is a link that could not be followed";
    STRV_FOREACH (indirect, &unsafe->indirect)
        if (path_within(indirect, path))
            return INDIRECT;
    return reason_of_path(unsafe, target) ? "it is a link to something that the host runs" : NULL;
}

/* Git obeys the configuration of any directory that looks like a repository, whatever its name. */
static bool completes_repository(const struct unsafe_paths *unsafe, const struct change *change)
{
    static const char *const signs[] = {"refs", "commondir"};
    const char *name = path_name(change->path);
    bool is_head = strcasecmp(name, "HEAD") == 0;
    AUTO_FREE char *parent = path_parent(change->path);
    AUTO_FREE char *head = path_join(parent, "HEAD");
    struct stat status;
    if (is_head)
        return !S_ISDIR(change->after.status.st_mode);
    for (size_t i = 0; i < COUNT(signs); i++)
        if (strcasecmp(name, signs[i]) == 0)
            return path_status(unsafe->host, head, &status) == 0 || !path_is_absent(errno);
    return false;
}

const char *unsafe_path_reason(const struct unsafe_paths *unsafe, const struct change *change,
                               const char *link)
{
    mode_t mode = change->after.status.st_mode;
    const char *reason = reason_of_path(unsafe, change->path);
    if (!reason && strv_contains(&unsafe->hidden_links, change->path))
        return "a hidden link leads through it, to a file that would no longer be hidden";
    if (reason || !mode)
        return reason;
    if (S_ISREG(mode) && (mode & (S_ISUID | S_ISGID)))
        return "it is setuid or setgid";
    if (completes_repository(unsafe, change))
        return "it can make its directory a git repository, whose settings git runs";
    return link ? reason_of_link(unsafe, change->path, link) : NULL;
}
