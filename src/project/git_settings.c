#include "git_settings.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "cowfold/base/file.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/git/git_config.h"
#include "git_view.h"

#define INCLUDE_DEPTH_MAX 10 /* git's own */

/* Not the keys for signing, nor anything else that needs the host's files. */
static const char *const carried[] = {
    "user.name",   "user.email",         "author.*", "committer.*",        "core.autocrlf",
    "core.eol",    "core.safecrlf",      "filter.*", "core.whitespace",    "core.quotepath",
    "pull.rebase", "init.defaultbranch", "pull.ff",  "merge.conflictstyle"};

/* A file that git reads as its configuration may get a credential. If it is missing, or reached by
 * a link, so may any. */
static void note_decisive(const struct shares *shares, const char *path, const char *real)
{
    AUTO_FREE char *tidy = path_tidy(path);
    for (struct share *share = shares->items; share < shares->items + shares->count; share++) {
        const char *inside = text_equal(real, tidy) ? path_within(real, share->spec.source) : "";
        if (inside && share_is_host(share))
            strv_add(&share->found.decisive, inside);
    }
}

static int clean(struct survey *surveys, const char *path, bool moved, int depth, struct strv *seen,
                 struct err *err)
{
    const struct shares *shares = surveys->shares;
    bool hides = !shares->record->settings.mounts.no_default_hide;
    AUTO_FREE char *real = NULL;
    AUTO_BUF struct buf text = {0};
    AUTO_BUF struct buf kept = {0};
    AUTO_STRV struct strv settings = {0};
    if (git_file_resolve("/", path, &real, err) < 0)
        return -1;
    if (depth > 0 || (real && !text_equal(real, path)))
        note_decisive(shares, path, real);
    const struct share *holder = git_view_holder(shares, real);
    if (!holder || depth > INCLUDE_DEPTH_MAX || strv_contains(seen, real))
        return 0;
    strv_add(seen, real);
    const char *inside = path_within(real, holder->spec.source);
    if (*inside && git_file_read(surveys[holder - shares->items].lower, inside, &text, err) < 0)
        return -1;
    if (!(moved && strcasestr(buf_text(&text), "worktree")) &&
        !(hides && git_config_is_suspect(&text)))
        return 0;
    /* What cannot be read cannot be cleaned, and is shown empty. */
    bool changed = git_config_parse(&text, &settings, err) < 0;
    if (changed && err->code != ERR_ARGUMENT && err->code != ERR_NOT_FOUND)
        return -1;
    STRV_FOREACH (setting, &settings) {
        AUTO_FREE char *included = git_config_included(setting, path);
        AUTO_FREE char *safe = hides ? git_config_without_secret(setting) : string_copy(setting);
        if (included && clean(surveys, included, false, depth + 1, seen, err) < 0)
            return -1;
        if (moved && git_config_value(setting, "core.worktree"))
            string_set(&safe, NULL);
        changed |= !text_equal(safe, setting);
        if (safe)
            git_config_print(&kept, safe);
    }
    for (size_t i = 0; changed && i < shares->count; i++) {
        const struct share *share = &shares->items[i];
        const char *there = share_is_host(share) ? path_within(real, share->spec.source) : NULL;
        if (there && *there && share_mask_replace(&surveys[i], there, &kept, err) < 0)
            return -1;
    }
    return 0;
}

int git_settings_clean(struct survey *surveys, const char *path, bool moved, struct err *err)
{
    AUTO_STRV struct strv seen = {0};
    return clean(surveys, path, moved, 0, &seen, err);
}

bool share_git_holds_secret(const struct survey *survey, const char *path)
{
    const char *name = path_name(path);
    bool in_git = survey->share->role == SHARE_REPOSITORY || text_after(path, ".git/") ||
                  strstr(path, "/.git/");
    AUTO_BUF struct buf text = {0};
    AUTO_STRV struct strv settings = {0};
    struct err why;
    if (survey->shares->record->settings.mounts.no_default_hide || !in_git ||
        strstr(path, "refs/") ||
        (!text_equal(name, "config") && !text_equal(name, "config.worktree")))
        return false;
    if (git_file_read(survey->source, path, &text, &why) < 0 ||
        (git_config_is_suspect(&text) && git_config_parse(&text, &settings, &why) < 0))
        return true;
    STRV_FOREACH (setting, &settings) {
        AUTO_FREE char *safe = git_config_without_secret(setting);
        if (!text_equal(safe, setting))
            return true;
    }
    return false;
}

/* Only the operator's own configuration may name a file to be copied in. */
static int read_users_rules(const struct git_config *config, const char *key, const char *name,
                            struct buf *text, struct err *err)
{
    const char *base = getenv("XDG_CONFIG_HOME");
    AUTO_FREE char *usual = string_format("%s/git/%s", base && *base ? base : "~/.config", name);
    const char *chosen = usual;
    for (size_t i = 0; i < config->settings.count; i++) {
        const char *value = git_config_value(config->settings.items[i], key);
        const char *scope = config->scopes.items[i];
        if (value && (text_equal(scope, "global") || text_equal(scope, "system")))
            chosen = value;
    }
    AUTO_FREE char *path = git_config_path(chosen, "/dev/null");
    if (file_read(AT_FDCWD, path, MIB, text, err) < 0)
        return err_is_host_failure(err->number) ? -1 : 0;
    if (text->length > 0)
        buf_add_char(text, '\n');
    return 0;
}

/* A pattern that matches `path`, and needs no quoting in either file. */
static void add_pattern(struct buf *out, const char *path, const char *end)
{
    buf_add_char(out, '/');
    for (; *path; path++) {
        if (strchr("*?[\\", *path))
            buf_add_char(out, '\\');
        buf_add(out, strchr(" \t\r\n", *path) ? "?" : path, 1);
    }
    buf_add_string(out, end);
}

static void carry(const struct shares *shares, const struct git_config *config, struct buf *text)
{
    /* This file takes the place of the image's. */
    git_config_print(text, "include.path\n/etc/gitconfig");
    for (size_t i = 0; i < config->settings.count; i++) {
        AUTO_FREE char *safe = git_config_without_secret(config->settings.items[i]);
        bool shows_anyway = text_equal(config->scopes.items[i], "local") &&
                            text_equal(path_name(config->origins.items[i]), "config") &&
                            git_view_holder(shares, config->origins.items[i]);
        for (size_t n = 0; safe && !shows_anyway && n < COUNT(carried); n++)
            if (git_config_value(safe, carried[n]))
                git_config_print(text, safe);
    }
}

int git_settings_write_rules(const struct survey *project, struct survey *rules, struct err *err)
{
    const struct share *share = project->share;
    AUTO_CHECKOUT struct git_checkout checkout = {0};
    AUTO(git_config_done) struct git_config config = {0};
    AUTO_BUF struct buf text = {0};
    AUTO_BUF struct buf exclude = {0};
    AUTO_BUF struct buf attributes = {0};
    int found = git_view_find(project->shares, share->spec.source, &checkout, err);
    /* A configuration that is broken on the host is no reason to refuse the sandbox. */
    if (found < 0 ||
        (git_config_in_force(found ? &checkout : &(struct git_checkout){0}, &config, err) < 0 &&
         err->code != ERR_ARGUMENT))
        return -1;
    carry(project->shares, &config, &text);
    if (read_users_rules(&config, "core.excludesfile", "ignore", &exclude, err) < 0 ||
        read_users_rules(&config, "core.attributesfile", "attributes", &attributes, err) < 0)
        return -1;
    /* In a bind, a hidden file is an empty one. Git is told to ignore it or, if it is tracked, to
     * take its content from the index: see share_put_environment. */
    for (size_t i = 0; !share_is_layered(share) && i < share->found.hidden.count; i++) {
        add_pattern(&exclude, share->found.hidden.items[i], "\n");
        add_pattern(&attributes, share->found.hidden.items[i], " filter=cowfold-hidden\n");
        add_pattern(&attributes, share->found.hidden.items[i], "/** filter=cowfold-hidden\n");
    }
    if (exclude.length > 0)
        git_config_print(&text, "core.excludesFile\n" SHARE_GIT_RULES "/exclude");
    if (attributes.length > 0)
        git_config_print(&text, "core.attributesFile\n" SHARE_GIT_RULES "/attributes");
    if ((exclude.length > 0 && share_mask_replace(rules, "exclude", &exclude, err) < 0) ||
        (attributes.length > 0 && share_mask_replace(rules, "attributes", &attributes, err) < 0))
        return -1;
    return share_mask_replace(rules, "config", &text, err);
}
