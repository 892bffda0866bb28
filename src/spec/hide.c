#include "cowfold/spec/hide.h"

#include <ctype.h>
#include <fnmatch.h>
#include <string.h>

#include "cowfold/base/glob.h"
#include "cowfold/base/path.h"
#include "cowfold/spec/host_files.h"

const char *const hide_defaults[] = {".env", ".env[._-]*", ".netrc", ".git-credentials", NULL};

static const char *const example_words[] = {"example", "sample", "template", "tmpl",
                                            "dist",    "schema", "defaults"};

bool hide_is_example(const char *name)
{
    AUTO_STRV struct strv words = {0};
    strv_split(&words, name, "._-");
    STRV_FOREACH (word, &words)
        for (size_t i = 0; i < COUNT(example_words); i++)
            if (strcasecmp(word, example_words[i]) == 0)
                return true;
    return false;
}

/* A directory called .env is usually a Python environment. */
static bool is_secret(const char *name, bool is_directory)
{
    for (size_t i = 0; name[0] == '.' && !is_directory && hide_defaults[i]; i++)
        if (fnmatch(hide_defaults[i], name, FNM_CASEFOLD) == 0)
            return !hide_is_example(name);
    return false;
}

static void add_beneath(struct strv *list, const char *path, const char *top)
{
    const char *rest = path_within(path, top);
    if (rest && *rest)
        strv_add(list, rest);
}

void hide_rules_init(struct hide_rules *rules, const struct mount_settings *settings,
                     const char *source, const char *target)
{
    *rules = (struct hide_rules){.defaults = !settings->no_default_hide,
                                 .toolchain = strv_contains(&settings->toolchains.shown, source)};
    STRV_FOREACH (pattern, &settings->hide) {
        size_t length = strcspn(pattern, "/");
        if (!pattern[length + strspn(pattern + length, "/")]) {
            strv_add_owned(&rules->names, string_copy_n(pattern, length));
            continue;
        }
        /* A leading slash may mean the top of the mount, the host's root or the sandbox's. */
        strv_add(&rules->paths, pattern);
        add_beneath(&rules->paths, pattern, source);
        add_beneath(&rules->paths, pattern, target);
    }
    STRV_FOREACH (path, &settings->private)
        add_beneath(&rules->private, path, source);
}

void hide_rules_done(struct hide_rules *rules)
{
    strv_done(&rules->names);
    strv_done(&rules->paths);
    strv_done(&rules->private);
}

static char *lower_case(const char *text)
{
    char *lower = string_copy(text);
    for (char *at = lower; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    return lower;
}

bool hide_judge(const struct hide_rules *rules, const char *path, bool is_directory)
{
    const char *name = path_name(path);
    if (rules->defaults && is_secret(name, is_directory))
        return true;
    if (rules->toolchain &&
        (is_secret(name, is_directory) || host_file_is_kept_from_toolchain(path)))
        return true;
    STRV_FOREACH (pattern, &rules->names)
        if (fnmatch(pattern, name, FNM_CASEFOLD) == 0)
            return true;
    AUTO_FREE char *lower_path = rules->paths.count ? lower_case(path) : NULL;
    STRV_FOREACH (pattern, &rules->paths) {
        AUTO_FREE char *lower_pattern = lower_case(pattern);
        if (glob_match(lower_pattern, lower_path))
            return true;
    }
    STRV_FOREACH (private, &rules->private)
        if (strcasecmp(private, path) == 0)
            return true;
    return false;
}
