

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/client/mount_policy.h"
#include "cowfold/git/git_trust.h"
#include "cowfold/spec/hide.h"
#include "cowfold/spec/host_files.h"
#include "cowfold/store/store.h"

#define MOUNTS_MAX 64
#define NARROWER "Mount only the directory that the work needs."
#define MAKE_SOURCE "Check the path, or make it first. For a named volume, use --cache NAME:DEST."

enum reach {
    REFUSE_TREE,
    REFUSE_ITSELF, /* but allow what lies beneath */
};

/* The first row that contains a path decides. */
static const struct {
    const char *path;
    enum reach reach;
} system_paths[] = {
    {"/dev/shm", REFUSE_ITSELF},
    {"/run/media", REFUSE_ITSELF},
    {"/usr/src", REFUSE_ITSELF},
    {"/usr/local/src", REFUSE_ITSELF},
    {"/bin", REFUSE_TREE},
    {"/boot", REFUSE_TREE},
    {"/dev", REFUSE_TREE},
    {"/etc", REFUSE_TREE},
    {"/lib", REFUSE_TREE},
    {"/lib32", REFUSE_TREE},
    {"/lib64", REFUSE_TREE},
    {"/proc", REFUSE_TREE},
    {"/run", REFUSE_TREE},
    {"/sbin", REFUSE_TREE},
    {"/sys", REFUSE_TREE},
    {"/usr", REFUSE_TREE},
    {"/var/lib/containerd", REFUSE_TREE},
    {"/var/lib/containers", REFUSE_TREE},
    {"/var/lib/docker", REFUSE_TREE},
    {"/var/lib/dpkg", REFUSE_TREE},
    {"/var/lib/kubelet", REFUSE_TREE},
    {"/var/run", REFUSE_TREE},
    {"/var/spool", REFUSE_TREE},
    {"/var/cache", REFUSE_ITSELF},
    {"/var/lib", REFUSE_ITSELF},
    {"/var/log", REFUSE_ITSELF},
    {"/var/tmp", REFUSE_ITSELF},
    {"/var", REFUSE_ITSELF},
    {"/home", REFUSE_ITSELF},
    {"/opt", REFUSE_ITSELF},
    {"/tmp", REFUSE_ITSELF},
    {"/", REFUSE_ITSELF},
};

static bool is_system(const char *path)
{
    for (size_t i = 0; i < COUNT(system_paths); i++) {
        const char *rest = path_within(path, system_paths[i].path);
        if (rest)
            return !*rest || system_paths[i].reach == REFUSE_TREE;
    }
    return false;
}

/* A file such as /etc/localtime, which every user of the host may read. */
static bool is_public_file(const char *path)
{
    struct stat status;
    if (!(path_within(path, "/etc") || path_within(path, "/usr")) || host_file_is_identity(path) ||
        stat(path, &status) < 0 || !S_ISREG(status.st_mode) || !(status.st_mode & S_IROTH))
        return false;
    AUTO_FREE char *above = string_copy(path);
    for (char *slash; (slash = strrchr(above, '/')) != above;) {
        *slash = '\0';
        if (stat(above, &status) < 0 || !(status.st_mode & S_IXOTH))
            return false;
    }
    return true;
}

/* Resolves the links in as much of `path` as exists. */
static char *resolve_existing(const char *path, struct err *err)
{
    AUTO_FREE char *head = string_copy(path);
    for (;;) {
        AUTO_FREE char *real = realpath(*head ? head : ".", NULL);
        if (!real && !path_is_absent(errno)) {
            err_errno(err, NULL, "cannot examine '%s'", head);
            return NULL;
        }
        if (real || !*head || text_equal(head, "/")) {
            AUTO_FREE char *whole = string_format("%s/%s", real ? real : "", path + strlen(head));
            return path_tidy(whole);
        }
        char *parent = path_parent(head);
        free(head);
        head = parent;
    }
}

static int check_not_home(const char *path, struct err *err)
{
    AUTO_FREE char *parent = path_parent(path);
    const struct passwd *account = getpwuid(geteuid());
    /* The first stands for every directory in it. */
    const char *const homes[] = {"/home", "/root", getenv("HOME"),
                                 account ? account->pw_dir : NULL};
    for (size_t i = 0; i < COUNT(homes); i++) {
        if (!homes[i] || homes[i][0] != '/')
            continue;
        AUTO_FREE char *real = resolve_existing(homes[i], err);
        if (!real)
            return -1;
        if (i == 0 ? text_equal(parent, real) : path_within(real, path) != NULL)
            return err_set(err, ERR_POLICY, NARROWER, "'%s' holds a whole home directory", path);
    }
    return 0;
}

static int add_private(struct strv *private, const char *base, const char *rest, struct err *err)
{
    if (!base || !*base)
        return 0;
    AUTO_FREE char *path = path_join(base, rest);
    AUTO_FREE char *real = resolve_existing(path, err);
    if (real && !strv_contains(private, real))
        strv_add(private, real);
    return real ? 0 : -1;
}

/* The usual places count even when others were chosen, since other servers use them. */
static int find_private(const struct settings *settings, struct strv *private, struct err *err)
{
    AUTO_FREE char *store = store_locate(settings->general.store, err);
    if (!store)
        return -1;
    AUTO_FREE char *usual_store = store_locate(NULL, &(struct err){0});
    if (add_private(private, store, "", err) < 0 ||
        add_private(private, usual_store, "", err) < 0 ||
        add_private(private, settings->general.config, "", err) < 0)
        return -1;
    const char *const places[][2] = {{"/etc", "cowfold"},
                                     {getenv("XDG_CONFIG_HOME"), "cowfold"},
                                     {getenv("HOME"), ".config/cowfold"}};
    for (size_t i = 0; i < COUNT(places); i++) {
        AUTO_FREE char *file = path_join(places[i][1], "config.json");
        /* The file may be a link into a project. */
        if (add_private(private, places[i][0], places[i][1], err) < 0 ||
            add_private(private, places[i][0], file, err) < 0)
            return -1;
    }
    return 0;
}

/* The first private path is the store, which is about to be made. */
static int check_private(const struct mount_settings *mounts, const char *path, bool writable,
                         struct err *err)
{
    STRV_FOREACH (private, &mounts->private) {
        AUTO_FREE char *parent = path_parent(private);
        if (path_within(path, private))
            return err_set(err, ERR_POLICY, NARROWER,
                           "'%s' is part of cowfold's own store or configuration", path);
        if (writable && private != mounts->private.items[0] && path_within(private, path) &&
            access(private, F_OK) < 0 && !strv_contains(&mounts->private, parent))
            return err_set(
                err, ERR_POLICY,
                "Make that directory, so that it can be hidden, or mount a narrower one.",
                "a writable '%s' would let the sandbox create '%s'", path, private);
    }
    return 0;
}

static int check_file(const struct mount_settings *mounts, const char *given, const char *path,
                      struct err *err)
{
    AUTO(hide_rules_done) struct hide_rules rules;
    hide_rules_init(&rules, mounts, "/", "/");
    if (hide_judge(&rules, given, false) || hide_judge(&rules, path, false))
        return err_set(err, ERR_POLICY, "To show it, use --no-default-hide or change --hide.",
                       "'%s' is a hidden file", path);
    return 0;
}

/* The scan meets only real paths, so a pattern that starts with a link gets a twin that does not.
 */
static int follow_patterns(struct strv *patterns, const char *source, struct err *err)
{
    for (size_t i = 0, count = patterns->count; i < count; i++) {
        const char *pattern = patterns->items[i];
        size_t literal = strcspn(pattern, "*?[\\");
        while (pattern[literal] && literal > 0 && pattern[literal] != '/')
            literal--;
        AUTO_FREE char *start = string_copy_n(pattern, literal);
        const char *inside = path_within(start, WORKSPACE);
        const char *const readings[] = {start, start + strspn(start, "/"), inside ? inside : ""};
        for (size_t n = 0; n < COUNT(readings); n++) {
            AUTO_STRV struct strv links = {0};
            AUTO_FREE char *real = NULL;
            if (path_follow(source, readings[n], &real, &links, err) < 0)
                return -1;
            AUTO_FREE char *whole = real ? path_join(source, real) : NULL;
            AUTO_FREE char *twin = whole ? string_format("%s%s", whole, pattern + literal) : NULL;
            bool linked = links.count > 0 || readings[n][0] == '/';
            if (twin && linked && !strv_contains(patterns, twin))
                strv_add(patterns, twin);
        }
    }
    return 0;
}

/* A client's configuration file passes `~` on as it is, with no shell to expand it. */
static char *expand_home(const char *path)
{
    const char *home = getenv("HOME");
    const char *in_home = home ? path_within(path, "~") : NULL;
    return in_home ? path_join(home, in_home) : string_copy(path);
}

static int resolve_source(struct mount_settings *mounts, char **source, enum mount_mode mode,
                          bool file_allowed, struct err *err)
{
    struct stat status;
    AUTO_FREE char *given = expand_home(*source);
    AUTO_FREE char *path = realpath(given, NULL);
    if (!path || stat(path, &status) < 0)
        return err_errno(err, file_allowed && errno == ENOENT ? MAKE_SOURCE : NULL,
                         "cannot mount '%s'", *source);
    if (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode))
        return err_set(err, ERR_POLICY, "Mount a directory or a regular file.",
                       "'%s' is a socket, FIFO or device, which would reach into the host", path);
    if (check_private(mounts, path, mode == MODE_RW, err) < 0)
        return -1;
    bool is_public = file_allowed && is_public_file(path);
    if (is_system(path) && !(is_public && mode == MODE_RO))
        return err_set(err, ERR_POLICY, is_public ? "Add :ro to mount it read-only." : NARROWER,
                       "'%s' is a system %s", path, S_ISDIR(status.st_mode) ? "directory" : "file");
    if (check_not_home(path, err) < 0)
        return -1;
    if (S_ISREG(status.st_mode) && !file_allowed)
        return err_set(err, ERR_ARGUMENT, "Name a directory; a file mounts with -v as ro or rw.",
                       "'%s' is not a directory", path);
    if (S_ISREG(status.st_mode) && check_file(mounts, given, path, err) < 0)
        return -1;
    if (follow_patterns(&mounts->hide, path, err) < 0)
        return -1;
    string_set(source, path);
    return 0;
}

/* As Docker does, but only where it could then be mounted. A bare name may mean a volume. */
static int make_source(const struct mount_settings *mounts, const struct mount_spec *spec,
                       struct strv *warnings, struct err *err)
{
    struct stat status;
    AUTO_FREE char *given = expand_home(spec->source);
    if (lstat(given, &status) == 0 || errno != ENOENT || mount_source_is_name(given))
        return 0;
    /* Twice, since a ".." after a missing name can lead to links again. */
    AUTO_FREE char *tidy = resolve_existing(given, err);
    AUTO_FREE char *path = tidy ? resolve_existing(tidy, err) : NULL;
    if (!path || check_private(mounts, path, spec->mode == MODE_RW, err) < 0 ||
        check_not_home(path, err) < 0)
        return -1;
    if (is_system(path))
        return 0;
    if (file_make_dirs(AT_FDCWD, path, 0777, err) < 0)
        return err_prefix(err, "cannot mount '%s'", spec->source);
    strv_format(warnings, "made the directory '%s', which -v names", path);
    return 0;
}

static int resolve_volume(struct mount_settings *mounts, struct mount_spec *spec,
                          struct strv *warnings, struct err *err)
{
    if (mount_source_check(spec->source, err) < 0 || make_source(mounts, spec, warnings, err) < 0)
        return -1;
    return resolve_source(mounts, &spec->source, spec->mode, spec->mode != MODE_OVERLAY, err);
}

static int claim_target(struct strv *taken, const char *target, struct err *err)
{
    static const char *const reserved[] = {"/proc", "/sys", "/dev", "/run/cowfold"};
    bool refused = text_equal(target, "/") || text_equal(target, "/run");
    for (size_t i = 0; i < COUNT(reserved); i++)
        refused |= path_within(target, reserved[i]) != NULL;
    if (refused)
        return err_set(err, ERR_POLICY, "Choose another destination.",
                       "nothing may be mounted at '%s'", target);
    if (strv_contains(taken, target))
        return err_set(err, ERR_ARGUMENT, "Give each mount a destination of its own.",
                       "two mounts have the destination '%s'", target);
    if (taken->count == MOUNTS_MAX)
        return err_set(err, ERR_ARGUMENT, "Mount a directory that holds several of them.",
                       "there are more than %d mounts", MOUNTS_MAX);
    strv_add(taken, target);
    return 0;
}

static int resolve_specs(struct mount_settings *mounts, struct strv *specs, struct strv *taken,
                         struct strv *warnings, struct err *err)
{
    bool caches = specs == &mounts->caches;
    for (char **text = specs->items; text && *text; text++) {
        AUTO_MOUNT_SPEC struct mount_spec spec = {0};
        if ((caches ? mount_spec_parse_cache : mount_spec_parse_volume)(*text, &spec, err) < 0 ||
            claim_target(taken, spec.target, err) < 0 ||
            (!caches && resolve_volume(mounts, &spec, warnings, err) < 0))
            return -1;
        AUTO_FREE char *given = *text;
        *text = caches ? mount_spec_format_cache(&spec, mount_spec_has_option(given, MOUNT_SEED))
                       : mount_spec_format(&spec);
    }
    return 0;
}

static bool is_named_by_operator(const struct mount_settings *mounts, const char *path)
{
    STRV_FOREACH (given, &mounts->git_dirs)
        if (path_within(path, given))
            return true;
    return false;
}

/* Returns 1 if git may have the directory `path`, which the project names, and otherwise warns. */
static int admit(struct mount_settings *mounts, const char *path, int trusted, enum mount_mode mode,
                 struct strv *warnings, struct err *err)
{
    AUTO_FREE char *source = string_copy(path);
    if (trusted < 0)
        return -1;
    if (!trusted && !is_named_by_operator(mounts, path)) {
        strv_format(warnings,
                    "git will not work in the project: it needs '%s', and nothing there shows that "
                    "it belongs to the project. If it does, add --git-dir with that path (`git "
                    "worktree repair` mends a moved worktree)",
                    path);
        return 0;
    }
    if (resolve_source(mounts, &source, mode, false, err) == 0)
        return 1;
    strv_format(warnings, "git will not work in the project: %s", err->cause);
    return err_is_host_failure(err->number) ? -1 : 0;
}

/* Returns 1 if the sandbox is shown the repository. */
static int resolve_repository(struct mount_settings *mounts, const struct git_checkout *checkout,
                              struct strv *warnings, struct err *err)
{
    if (path_within(checkout->git_dir, mounts->project))
        return path_within(checkout->common, mounts->project) != NULL;
    bool is_linked = path_within(checkout->git_dir, checkout->common);
    const char *repository = is_linked ? checkout->common : checkout->git_dir;
    int shown = admit(mounts, repository, git_trust_repository(mounts->project, checkout, err),
                      mount_settings_project_mode(mounts), warnings, err);
    if (shown > 0)
        string_set(&mounts->project_git, repository);
    return shown > 0 ? is_linked : shown;
}

/* Each becomes a read-only volume at its own path. */
static int resolve_alternates(struct mount_settings *mounts, const struct git_checkout *checkout,
                              struct strv *warnings, struct err *err)
{
    AUTO_STRV struct strv alternates = {0};
    AUTO_FREE char *own = path_join(checkout->common, "objects");
    int result = git_list_alternates(own, &alternates, err);
    for (size_t i = 0; result == 0 && i < alternates.count && i < MOUNTS_MAX; i++)
        result = git_list_alternates(alternates.items[i], &alternates, err);
    for (size_t i = 0; result >= 0 && i < alternates.count && i < MOUNTS_MAX; i++) {
        char *path = alternates.items[i];
        AUTO_FREE char *volume = mount_spec_format(&(struct mount_spec){path, path, MODE_RO});
        if (path_within(path, mounts->project) || path_within(path, checkout->common) ||
            strv_contains(&mounts->volumes, volume))
            continue;
        int trusted = text_equal(path_name(path), "objects")
                          ? git_trust_alternate(checkout, &alternates, path, err)
                          : 0;
        if ((result = admit(mounts, path, trusted, MODE_RO, warnings, err)) > 0)
            strv_add(&mounts->volumes, volume);
    }
    return result < 0 ? -1 : 0;
}

static int resolve_project(struct mount_settings *mounts, struct strv *warnings, struct err *err)
{
    enum mount_mode mode = mount_settings_project_mode(mounts);
    if (resolve_source(mounts, &mounts->project, mode, false, err) < 0)
        return -1;
    struct stat status;
    if (geteuid() != 0 && mode == MODE_OVERLAY && stat(mounts->project, &status) == 0 &&
        (status.st_uid != geteuid() || status.st_gid != getegid()))
        strv_add(warnings, "the project does not belong to your user and primary group, so the "
                           "sandbox cannot change its files: use --project-mode copy");
    for (size_t i = 0; i < mounts->git_dirs.count; i++)
        if (resolve_source(mounts, &mounts->git_dirs.items[i], MODE_RO, false, err) < 0)
            return -1;
    AUTO_CHECKOUT struct git_checkout checkout = {0};
    if (git_checkout_find(mounts->project, &checkout, err) < 0)
        return -1;
    int shown = checkout.git_dir ? resolve_repository(mounts, &checkout, warnings, err) : 0;
    return shown <= 0 ? shown : resolve_alternates(mounts, &checkout, warnings, err);
}

static int check_patterns(const struct strv *patterns, struct err *err)
{
    STRV_FOREACH (pattern, patterns) {
        AUTO_STRV struct strv names = {0};
        strv_split(&names, pattern, "/");
        if (!pattern[strspn(pattern, "./")] || strv_contains(&names, "..") || pattern[0] == '!' ||
            strlen(pattern) >= PATH_MAX)
            return err_set(err, ERR_ARGUMENT,
                           "Give a name such as '*.pem' or a path such as 'config/secrets', with "
                           "no '..' and no leading '!'.",
                           "'%.100s' is not a valid pattern for --hide", pattern);
    }
    return 0;
}

int mount_policy_resolve(struct settings *settings, struct strv *warnings, struct err *err)
{
    struct mount_settings *mounts = &settings->mounts;
    AUTO_STRV struct strv taken = {0};
    if (check_patterns(&mounts->hide, err) < 0 ||
        ((mount_settings_any(mounts) || mount_settings_has_toolchains(mounts)) &&
         find_private(settings, &mounts->private, err) < 0))
        return -1;
    if (mounts->project &&
        (claim_target(&taken, WORKSPACE, err) < 0 || resolve_project(mounts, warnings, err) < 0))
        return -1;
    if (resolve_specs(mounts, &mounts->volumes, &taken, warnings, err) < 0)
        return -1;
    return resolve_specs(mounts, &mounts->caches, &taken, warnings, err);
}

int mount_policy_admit(struct mount_settings *mounts, const char *path, struct err *err)
{
    AUTO_FREE char *source = string_copy(path);
    if (resolve_source(mounts, &source, MODE_OVERLAY, true, err) < 0)
        return -1;
    return text_equal(source, path) ? 0 : err_set(err, ERR_POLICY, NULL, "'%s' is a link", path);
}

bool mount_policy_hides(const struct mount_settings *mounts, const char *inside)
{
    if (!mounts->project)
        return false;
    AUTO(hide_rules_done) struct hide_rules rules;
    hide_rules_init(&rules, mounts, mounts->project, WORKSPACE);
    AUTO_CLOSE int top = open(mounts->project, O_PATH | O_CLOEXEC);
    /* The outermost answers, so that nothing is told of what a hidden directory holds. */
    for (const char *end = inside; *end; end += *end == '/') {
        struct stat status;
        end += strcspn(end, "/");
        AUTO_FREE char *part = string_copy_n(inside, (size_t)(end - inside));
        if (path_status(top, part, &status) == 0 &&
            hide_judge(&rules, part, S_ISDIR(status.st_mode)))
            return status.st_size > 0 || S_ISDIR(status.st_mode);
    }
    return false;
}
