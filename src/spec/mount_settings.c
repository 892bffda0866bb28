#include "cowfold/spec/mount_settings.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/spec/hide.h"
#include "cowfold/spec/settings.h"

static const char *const mode_names[] = {
    [MODE_OVERLAY] = "overlay", [MODE_COPY] = "copy", [MODE_RO] = "ro", [MODE_RW] = "rw", NULL};

const struct arg mount_settings_args[] = {
    {ARG("project", ARG_STRING, struct mount_settings, project), .value = "DIR",
     .help = "Show this directory of the host at /workspace."},
    {ARG("project-mode", ARG_STRING, struct mount_settings, project_mode), .choices = mode_names,
     .help = "Keep changes in the sandbox, over the live tree (the default) or over a copy of it; "
             "or bind the tree itself."},
    {ARG("git-dir", ARG_LIST, struct mount_settings, git_dirs), .value = "DIR", .flags = ARG_ADDS,
     .help = "Let the project's .git, or its alternates, lead to this directory of the host."},
    {ARG("hide", ARG_LIST, struct mount_settings, hide), .value = "GLOB", .flags = ARG_ADDS,
     .help = "Hide matching files of the project and of -v mounts. With no slash it matches a "
             "name at any depth."},
    {ARG("no-default-hide", ARG_BOOL, struct mount_settings, no_default_hide),
     .help = "Show .env files, .netrc and .git-credentials."},
    {ARG("skip-ignored", ARG_BOOL, struct mount_settings, skip_ignored),
     .help = "When changes are listed or applied, leave out what git ignores, unless a path names "
             "it."},
    {ARG("volume", ARG_LIST, struct mount_settings, volumes), .letter = 'v',
     .value = "HOST:DEST[:ro|rw|overlay]", .flags = ARG_ADDS,
     .help = "Show a directory or file of the host, or a named volume. As in Docker, it is "
             "writable unless it says otherwise."},
    {ARG("cache", ARG_LIST, struct mount_settings, caches), .value = "NAME:DEST[:ro]",
     .flags = ARG_ADDS, .help = "Mount a directory that the store keeps between sandboxes."},
    {ARG("toolchains", ARG_BOOL, struct mount_settings, toolchains.from_path),
     .help = "Show the host image the installs behind your PATH, such as those of nvm, pyenv, uv, "
             "rustup and conda."},
    {ARG("toolchain", ARG_LIST, struct mount_settings, toolchains.dirs), .value = "DIR",
     .flags = ARG_ADDS, .help = "Do so for this directory, whether or not it is on PATH."},
    {ARG("toolchains-shown", ARG_LIST, struct mount_settings, toolchains.shown),
     .flags = ARG_INTERNAL},
    {ARG("toolchains-links", ARG_LIST, struct mount_settings, toolchains.links),
     .flags = ARG_INTERNAL},
    {ARG("toolchains-env", ARG_MAP, struct mount_settings, toolchains.env), .flags = ARG_INTERNAL},
    {ARG("stored-mounts", ARG_LIST, struct mount_settings, stored), .flags = ARG_INTERNAL},
    {ARG("project-git", ARG_STRING, struct mount_settings, project_git), .flags = ARG_INTERNAL},
    {ARG("private-paths", ARG_LIST, struct mount_settings, private), .flags = ARG_INTERNAL},
    {0},
};

void mount_spec_done(struct mount_spec *spec)
{
    free(spec->source);
    free(spec->target);
    *spec = (struct mount_spec){0};
}

static bool parse_mode(const char *text, enum mount_mode *mode)
{
    for (size_t i = 0; text && mode_names[i]; i++)
        if (strcasecmp(text, mode_names[i]) == 0) {
            *mode = (enum mount_mode)i;
            return true;
        }
    return false;
}

/* At most one mode, among options that are read later or that mean nothing here. */
static bool parse_options(const char *text, enum mount_mode *mode)
{
    AUTO_STRV struct strv options = {0};
    AUTO_STRV struct strv others = {0};
    size_t modes = 0;
    strv_split(&options, text, ",");
    STRV_ADD(&others, MOUNT_SEED, "nocopy", "z", "Z", "cached", "delegated", "consistent",
             "private", "rprivate");
    STRV_FOREACH (option, &options)
        if (parse_mode(option, mode) ? ++modes > 1 : !strv_contains(&others, option))
            return false;
    return options.count > 0;
}

bool mount_spec_has_option(const char *text, const char *option)
{
    AUTO_STRV struct strv options = {0};
    const char *colon = strrchr(text, ':');
    if (colon && colon[1] != '/')
        strv_split(&options, colon + 1, ",");
    return strv_contains(&options, option);
}

/* Read from the right, because the host's path may hold colons. */
static bool split(const char *text, enum mount_mode fallback, struct mount_spec *spec)
{
    AUTO_FREE char *rest = string_copy(text);
    char *colon = strrchr(rest, ':');
    enum mount_mode mode = fallback;
    if (colon && parse_options(colon + 1, &mode)) {
        *colon = '\0';
        colon = strrchr(rest, ':');
    }
    if (!colon || colon == rest || colon[1] != '/')
        return false;
    *colon = '\0';
    *spec = (struct mount_spec){string_copy(rest), path_tidy(colon + 1), mode};
    return true;
}

int mount_spec_parse_volume(const char *text, struct mount_spec *spec, struct err *err)
{
    if (split(text, MODE_RW, spec) && spec->mode != MODE_COPY &&
        !mount_spec_has_option(text, MOUNT_SEED))
        return 0;
    mount_spec_done(spec);
    return err_set(err, ERR_ARGUMENT,
                   "Write -v HOST:DEST, with an absolute DEST, and then :ro, :rw or :overlay.",
                   "'%.300s' is not a valid mount", text);
}

int mount_spec_parse_cache(const char *text, struct mount_spec *spec, struct err *err)
{
    if (!split(text, MODE_RW, spec) || (spec->mode != MODE_RO && spec->mode != MODE_RW))
        err_set(err, ERR_ARGUMENT,
                "Write --cache NAME:DEST or NAME:DEST:ro, with an absolute DEST.",
                "'%.300s' is not a valid cache", text);
    else if (text_equal(spec->source, MOUNT_ANONYMOUS) ||
             settings_check_name("cache", spec->source, err) == 0)
        return 0;
    mount_spec_done(spec);
    return -1;
}

char *mount_spec_format(const struct mount_spec *spec)
{
    return string_format("%s:%s:%s", spec->source, spec->target, mode_names[spec->mode]);
}

char *mount_spec_format_cache(const struct mount_spec *spec, bool seeded)
{
    AUTO_FREE char *plain = mount_spec_format(spec);
    return string_format("%s%s", plain, seeded ? "," MOUNT_SEED : "");
}

bool mount_source_is_name(const char *source)
{
    return settings_check_name("volume", source, &(struct err){0}) == 0;
}

int mount_source_check(const char *source, struct err *err)
{
    static const char *const sockets[] = {"docker.sock", "podman.sock", "containerd.sock",
                                          "crio.sock", "buildkitd.sock"};
    for (size_t i = 0; i < COUNT(sockets); i++)
        if (text_equal(path_name(source), sockets[i]))
            return err_set(err, ERR_POLICY,
                           "Start the other containers from outside the job, with `cowfold run -d "
                           "--network NAME`: see cowfold-ci(7).",
                           "'%.300s' is a socket of a container engine, which gives whoever has it "
                           "the whole host",
                           source);
    return 0;
}

enum mount_mode mount_settings_project_mode(const struct mount_settings *settings)
{
    enum mount_mode mode = MODE_OVERLAY;
    parse_mode(settings->project_mode, &mode);
    return mode;
}

bool mount_settings_any(const struct mount_settings *settings)
{
    return settings->project || settings->volumes.count > 0;
}

bool mount_settings_has_toolchains(const struct mount_settings *settings)
{
    return settings->toolchains.from_path || settings->toolchains.dirs.count > 0;
}

void mount_settings_drop_toolchains(struct mount_settings *settings)
{
    struct toolchain_settings *toolchains = &settings->toolchains;
    strv_done(&toolchains->dirs);
    strv_done(&toolchains->shown);
    strv_done(&toolchains->links);
    strv_done(&toolchains->env);
}

bool mount_settings_holds_changes(const struct mount_settings *settings)
{
    enum mount_mode mode = mount_settings_project_mode(settings);
    return settings->project && (mode == MODE_OVERLAY || mode == MODE_COPY);
}

bool mount_settings_writable(const struct mount_settings *settings)
{
    STRV_FOREACH (volume, &settings->volumes) {
        AUTO_MOUNT_SPEC struct mount_spec spec = {0};
        if (mount_spec_parse_volume(volume, &spec, &(struct err){0}) < 0 || spec.mode == MODE_RW)
            return true;
    }
    return settings->project && mount_settings_project_mode(settings) == MODE_RW;
}

static bool includes(const struct strv *whole, const struct strv *part)
{
    STRV_FOREACH (item, part)
        if (!strv_contains(whole, item))
            return false;
    return true;
}

static bool hides_enough(const struct mount_settings *settings, const struct mount_settings *policy)
{
    return includes(&settings->hide, &policy->hide) &&
           includes(&settings->private, &policy->private) &&
           (policy->no_default_hide || !settings->no_default_hide);
}

bool mount_settings_within(const struct mount_settings *settings,
                           const struct mount_settings *policy)
{
    return text_equal(settings->project, policy->project) &&
           (!settings->project_git || text_equal(settings->project_git, policy->project_git)) &&
           (mount_settings_project_mode(settings) != MODE_RW ||
            mount_settings_project_mode(policy) == MODE_RW) &&
           includes(&policy->volumes, &settings->volumes) &&
           includes(&policy->caches, &settings->caches) &&
           includes(&policy->toolchains.shown, &settings->toolchains.shown) &&
           ((!mount_settings_any(settings) && settings->toolchains.shown.count == 0) ||
            hides_enough(settings, policy));
}

static void describe_specs(cJSON *list, const struct strv *texts, const char *source_key)
{
    STRV_FOREACH (text, texts) {
        AUTO_MOUNT_SPEC struct mount_spec spec = {0};
        if (!split(text, MODE_RW, &spec))
            continue;
        cJSON *item = json_add(list, NULL, json_object());
        json_add_string(item, source_key, spec.source);
        json_add_string(item, "path", spec.target);
        json_add_string(item, "mode", mode_names[spec.mode]);
    }
}

void mount_settings_describe(const struct mount_settings *settings, cJSON *object)
{
    json_add_string(object, "project", settings->project);
    if (settings->project)
        json_add_string(object, "projectMode", mode_names[mount_settings_project_mode(settings)]);
    describe_specs(json_add(object, "mounts", json_array()), &settings->volumes, "host");
    describe_specs(json_add(object, "caches", json_array()), &settings->caches, "name");
    if (settings->toolchains.shown.count > 0)
        json_add_strings(object, "toolchains", &settings->toolchains.shown);
    AUTO_STRV struct strv hidden = {0};
    if (mount_settings_any(settings) && !settings->no_default_hide)
        strv_add_array(&hidden, hide_defaults);
    strv_add_all(&hidden, &settings->hide);
    json_add_strings(object, "hidden", &hidden);
}
