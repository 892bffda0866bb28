/* A directory is never shown because it is on PATH. It has to be part of an install whose layout is
 * known here, and then that install is shown, or only its programs where it keeps credentials
 * beside them. Of any other directory there are only the links that lead into such installs. */
#include "cowfold/client/toolchains.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cowfold/base/file.h"
#include "cowfold/base/glob.h"
#include "cowfold/base/log.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/client/mount_policy.h"
#include "cowfold/store/image.h"

#define INSTALLS_MAX 64

struct layout {
    const char *top;      /* a glob for the install's path; NULL for any */
    const char *marks;    /* paths that it must have, with spaces between */
    const char *entry;    /* if set, the part of it that must have been asked for */
    const char *variable; /* by which its tools find it */
    bool programs_only;   /* show just its bin */
    bool managed;         /* its manager runs it, so it does not go on PATH */
    bool cloned;          /* it is installed by git clone; any other repository is a project */
};

/* The first row that fits a directory, or one above it, decides. */
static const struct layout layouts[] = {
    {.marks = "bin/java release", .variable = "JAVA_HOME"},
    {.top = "**/hostedtoolcache/*/*/*"},
    {.top = "**/versions/node/v[0-9]*"},
    {.top = "**/node-versions/v[0-9]*/installation"},
    {.top = "**/.pyenv", .variable = "PYENV_ROOT", .cloned = true},
    {.marks = "libexec/pyenv versions", .variable = "PYENV_ROOT", .cloned = true},
    {.top = "**/uv/python", .variable = "UV_PYTHON_INSTALL_DIR", .managed = true},
    {.top = "**/uv/tools", .variable = "UV_TOOL_DIR"},
    {.marks = ".lock .temp .gitignore", .variable = "UV_PYTHON_INSTALL_DIR", .managed = true},
    {.top = "**/pipx/venvs"},
    {.top = "**/.rustup", .variable = "RUSTUP_HOME", .managed = true},
    {.marks = "settings.toml toolchains", .variable = "RUSTUP_HOME", .managed = true},
    {.top = "**/.cargo", .variable = "CARGO_HOME", .programs_only = true},
    {.marks = "bin/rustup env", .variable = "CARGO_HOME", .programs_only = true},
    {.top = "**/*sdkman/candidates/java/*", .variable = "JAVA_HOME"},
    {.top = "**/*sdkman/candidates/*/*"},
    {.marks = "conda-meta", .entry = "bin", .variable = "CONDA_PREFIX"},
    {.marks = "conda-meta"},
    {.marks = "bin/go pkg/tool"},
    {.marks = "bin/go VERSION"},
    {.top = "~/go", .variable = "GOPATH", .programs_only = true},
    {.marks = "pkg/mod/cache", .variable = "GOPATH", .programs_only = true},
    {.top = "**/lib/node_modules"},
    {.top = "**/share/claude/versions"},
};

/* Programs that are one file, which is shown wherever it is, and where each keeps its installs. */
static const struct manager {
    const char *program;
    const char *variable;
    const char *in_data; /* the default, beneath XDG_DATA_HOME */
    const char *in_home;
} managers[] = {
    {.program = "rustup", .variable = "RUSTUP_HOME", .in_home = ".rustup"},
    {.program = "uv",
     .variable = "UV_PYTHON_INSTALL_DIR",
     .in_data = "uv/python",
     .in_home = ".local/share/uv/python"},
    {.program = "uvx"},
    {.program = "micromamba"},
};

struct search {
    struct mount_settings *mounts;
    struct toolchain_settings *found;
    char *home; /* with no link in it, or NULL */
    struct strv path;
    struct strv refused;
    struct strv *warnings;
    struct err *err;
};

static bool has(const char *directory, const char *name)
{
    AUTO_FREE char *path = path_join(directory, name);
    return access(path, F_OK) == 0;
}

static bool is_in_image(const char *path)
{
    return path_within(path, "/usr") || text_equal(path, "/bin") || text_equal(path, "/sbin");
}

static bool fits(const struct search *search, const struct layout *layout, const char *top,
                 const char *path)
{
    const char *rest = path_within(path, top);
    const char *in_home = layout->top ? text_after(layout->top, "~/") : NULL;
    if ((layout->entry && !text_equal(rest, layout->entry)) ||
        (layout->programs_only && !path_within(rest, "bin")))
        return false;
    if (in_home)
        return search->home && text_equal(path_within(top, search->home), in_home);
    if (layout->top)
        return glob_match(layout->top, top);
    AUTO_STRV struct strv marks = {0};
    strv_split(&marks, layout->marks, " ");
    STRV_FOREACH (mark, &marks)
        if (!has(top, mark))
            return false;
    return true;
}

/* Sets *top to the install that holds `path`. */
static const struct layout *recognize(const struct search *search, const char *path, char **top)
{
    for (const struct layout *layout = layouts; layout < layouts + COUNT(layouts); layout++) {
        AUTO_FREE char *above = string_copy(path);
        for (char *slash; (slash = strrchr(above, '/')); *slash = '\0')
            if (fits(search, layout, above, path)) {
                *top = TAKE(above);
                return layout;
            }
    }
    return NULL;
}

/* A tool can be installed straight into a project or into ~/.local, which then has its layout. */
static const char *holds_more(const struct search *search, const char *path, bool cloned)
{
    const struct mount_settings *mounts = search->mounts;
    if ((mounts->project && path_within(mounts->project, path)) ||
        (mounts->project_git && path_within(mounts->project_git, path)))
        return "the project";
    if (!cloned && has(path, ".git"))
        return "a git repository";
    return text_equal(path_name(path), ".local") || text_equal(path_name(path), ".config")
               ? "other programs' data"
               : NULL;
}

/* Returns 1 if the sandbox will have `path`. */
static int show(struct search *search, const char *path, bool cloned)
{
    struct strv *shown = &search->found->shown;
    struct err why;
    if (is_in_image(path) || strv_contains(shown, path))
        return 1;
    if (strv_contains(&search->refused, path))
        return 0;
    if (shown->count == INSTALLS_MAX)
        return err_set(search->err, ERR_ARGUMENT, "Name those that you need with --toolchain.",
                       "there are more than %d toolchains", INSTALLS_MAX);
    const char *more = holds_more(search, path, cloned);
    if (more) {
        err_set(&why, ERR_POLICY, NULL, "'%s' also holds %s", path, more);
    } else if (mount_policy_admit(search->mounts, path, &why) == 0) {
        strv_add(shown, path);
        return 1;
    } else if (err_is_host_failure(why.number)) {
        *search->err = why;
        return -1;
    }
    strv_add(&search->refused, path);
    strv_format(search->warnings, "a toolchain is left out: %s", why.cause);
    return 0;
}

static void add_link(struct search *search, const char *path, const char *destination)
{
    if (!is_in_image(path) && !text_equal(path, destination))
        STRV_ADD(&search->found->links, path, destination);
}

/* Scripts name their interpreters by the path that the user knows, as where /home is a link. */
static void link_given_top(struct search *search, const char *given, const char *rest,
                           const char *top)
{
    AUTO_FREE char *tail = string_format("%s%s", *rest ? "/" : "", rest);
    if (!text_ends_with(given, tail))
        return;
    AUTO_FREE char *given_top = string_copy_n(given, strlen(given) - strlen(tail));
    AUTO_FREE char *real = realpath(given_top, NULL);
    if (text_equal(real, top))
        add_link(search, given_top, top);
}

/* Returns 1 if `real`, to which `given` leads, is part of an install that the sandbox will have. */
static int take_install(struct search *search, const char *given, const char *real)
{
    AUTO_FREE char *top = NULL;
    const char *project = search->mounts->project;
    const struct layout *layout =
        project && path_within(real, project) ? NULL : recognize(search, real, &top);
    if (!layout)
        return 0;
    AUTO_FREE char *part = layout->programs_only ? path_join(top, "bin") : string_copy(top);
    int shown = show(search, part, layout->cloned);
    if (shown <= 0)
        return shown;
    link_given_top(search, given, path_within(real, top), top);
    if (layout->variable && !strv_lookup(&search->found->env, layout->variable))
        strv_format(&search->found->env, "%s=%s", layout->variable, top);
    return 1;
}

/* A program that is installed with its own virtual environment runs on another install's Python. */
static int take_interpreter(struct search *search, const char *program)
{
    AUTO_FREE char *directory = path_parent(program);
    AUTO_FREE char *python = path_join(directory, "python");
    AUTO_FREE char *real = realpath(python, NULL);
    return real && !is_in_image(real) ? take_install(search, real, real) : 0;
}

static int take_program(struct search *search, const char *directory, const char *name)
{
    AUTO_FREE char *path = path_join(directory, name);
    AUTO_FREE char *real = realpath(path, NULL);
    if (!real)
        return 0;
    int taken = text_equal(real, path) || is_in_image(real) ? 0 : take_install(search, real, real);
    if (taken > 0 && take_interpreter(search, real) < 0)
        return -1;
    for (size_t i = 0; taken == 0 && i < COUNT(managers); i++)
        if (text_equal(path_name(real), managers[i].program) && !has(real, "."))
            taken = show(search, real, false);
    if (taken > 0)
        add_link(search, path, real);
    return taken;
}

/* For a directory such as ~/.local/bin, whose scripts are the user's own. */
static int take_programs(struct search *search, const char *directory)
{
    AUTO_STRV struct strv names = {0};
    struct err why;
    if (file_list(AT_FDCWD, directory, &names, &why) < 0 && err_is_host_failure(why.number)) {
        *search->err = why;
        return -1;
    }
    strv_sort(&names);
    int any = 0;
    STRV_FOREACH (name, &names) {
        int taken = take_program(search, directory, name);
        if (taken < 0)
            return -1;
        any |= taken;
    }
    return any;
}

static bool is_managed(const struct search *search, const char *path)
{
    AUTO_FREE char *top = NULL;
    const struct layout *layout = recognize(search, path, &top);
    return layout && layout->managed && text_equal(top, path);
}

/* Returns 1 if the sandbox will have something there. The links of a project are not followed, as
 * its files must not choose what else is shown. */
static int take_directory(struct search *search, const char *given)
{
    const char *project = search->mounts->project;
    AUTO_FREE char *real = realpath(given, NULL);
    if (!real || (project && path_within(given, project) && !path_within(real, project)))
        return 0;
    bool present = is_in_image(real) || (project && path_within(real, project));
    int taken = take_install(search, given, real);
    /* The same commands would run without it, but with other packages. */
    if (taken == 0 && !present && has(real, "../pyvenv.cfg"))
        strv_format(search->warnings,
                    "the Python virtual environment of '%s' is not a toolchain, and needs a mount: "
                    "see YOUR OWN TOOLCHAINS in cowfold(1)",
                    given);
    if (taken == 0 && (!present || text_equal(real, "/usr/local/bin")))
        taken = take_programs(search, real);
    if (taken < 0 || (!taken && !present))
        return taken;
    const char *entry = is_in_image(given) ? given : real;
    if (!is_managed(search, real) && !strchr(entry, ':'))
        strv_add(&search->path, entry);
    if (!strv_contains(&search->found->dirs, given))
        strv_add(&search->found->dirs, given);
    return 1;
}

static char *installs_of(const struct search *search, const struct manager *manager)
{
    const char *chosen = getenv(manager->variable);
    const char *data = getenv("XDG_DATA_HOME");
    if (chosen && *chosen == '/')
        return path_tidy(chosen);
    if (manager->in_data && data && *data == '/')
        return path_join(data, manager->in_data);
    return search->home ? path_join(search->home, manager->in_home) : NULL;
}

static int take_managed(struct search *search, const struct manager *manager)
{
    bool present = false;
    STRV_FOREACH (directory, &search->path)
        present |= has(directory, manager->program);
    if (!present || !manager->variable || strv_lookup(&search->found->env, manager->variable))
        return 0;
    AUTO_FREE char *given = installs_of(search, manager);
    return given ? take_directory(search, given) : 0;
}

static int take_named(struct search *search, const char *text)
{
    const char *in_home = search->home ? path_within(text, "~") : NULL;
    AUTO_FREE char *whole =
        in_home ? path_join(search->home, in_home) : file_absolute(text, search->err);
    AUTO_FREE char *given = whole ? path_tidy(whole) : NULL;
    int taken = given ? take_directory(search, given) : -1;
    if (taken == 0)
        strv_format(search->warnings,
                    "no toolchain is shown for '%s': see YOUR OWN TOOLCHAINS in cowfold(1)", text);
    return taken;
}

static int take_all(struct search *search, const struct strv *named, const char *path)
{
    AUTO_STRV struct strv entries = {0};
    STRV_FOREACH (text, named)
        if (take_named(search, text) < 0)
            return -1;
    strv_split(&entries, path ? path : "", ":");
    STRV_FOREACH (entry, &entries) {
        AUTO_FREE char *given = *entry == '/' ? path_tidy(entry) : NULL;
        int taken = given ? take_directory(search, given) : 0;
        if (taken < 0)
            return -1;
        if (taken == 0)
            log_line(LOG_INFO, "no toolchain is shown for '%s' of PATH", entry);
    }
    strv_split(&search->path, IMAGE_PATH, ":");
    for (size_t i = 0; i < COUNT(managers); i++)
        if (take_managed(search, &managers[i]) < 0)
            return -1;
    return 0;
}

static void put_path(struct search *search)
{
    AUTO_STRV struct strv unique = {0};
    STRV_FOREACH (directory, &search->path)
        if (!strv_contains(&unique, directory))
            strv_add(&unique, directory);
    AUTO_FREE char *joined = strv_join(&unique, ":");
    strv_format(&search->found->env, "PATH=%s", joined);
}

int toolchains_resolve(struct settings *settings, struct strv *warnings, struct err *err)
{
    struct toolchain_settings *found = &settings->mounts.toolchains;
    if (!mount_settings_has_toolchains(&settings->mounts))
        return 0;
    const char *home = getenv("HOME");
    AUTO_FREE char *real_home = home ? realpath(home, NULL) : NULL;
    AUTO_STRV struct strv named = found->dirs;
    struct search search = {&settings->mounts, found, real_home, .warnings = warnings, .err = err};
    found->dirs = (struct strv){0};
    int result = take_all(&search, &named, found->from_path ? getenv("PATH") : NULL);
    found->from_path = false;
    put_path(&search);
    strv_done(&search.path);
    strv_done(&search.refused);
    /* Only that image can show them. */
    if (!settings->server.default_image && settings->server.allow_images.count == 0)
        settings->server.default_image = string_copy(IMAGE_HOST);
    return result;
}
