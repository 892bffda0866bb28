#include "cowfold/git/git_config.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/git/git_jail.h"

const char *const git_config_variables[] = {
    "HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM",
    NULL};

/* In the last part of a key. */
static const char *const secret_words[] = {"extraheader", "pass", "token", "secret"};

const char *git_config_value(const char *setting, const char *pattern)
{
    size_t length = strcspn(setting, "\n");
    AUTO_FREE char *key = string_copy_n(setting, length);
    if (fnmatch(pattern, key, 0) != 0)
        return NULL;
    return setting[length] ? setting + length + 1 : "";
}

int git_config_parse(const struct buf *text, struct strv *settings, struct err *err)
{
    AUTO_BUF struct buf listed = {0};
    if (git_jail_run(&(struct git_jail)GIT_JAIL_NOBODY,
                     GIT_ARGS("config", "--file", "-", "--no-includes", "--list", "-z"), text,
                     &listed, err) < 0)
        return -1;
    git_split(settings, &listed);
    return 0;
}

static void add_quoted(struct buf *text, const char *from, const char *end)
{
    buf_add_char(text, '"');
    for (; from < end; from++) {
        if (strchr("\"\\\n", *from))
            buf_add_char(text, '\\');
        buf_add(text, *from == '\n' ? "n" : from, 1);
    }
    buf_add_char(text, '"');
}

void git_config_print(struct buf *text, const char *setting)
{
    size_t length = strcspn(setting, "\n");
    const char *first = memchr(setting, '.', length);
    const char *last = memrchr(setting, '.', length);
    if (!first)
        return;
    buf_format(text, "[%.*s%s", (int)(first - setting), setting, first < last ? " " : "");
    if (first < last)
        add_quoted(text, first + 1, last);
    buf_format(text, "]\n\t%.*s%s", (int)(setting + length - last - 1), last + 1,
               setting[length] ? " = " : "");
    if (setting[length])
        add_quoted(text, setting + length + 1, setting + strlen(setting));
    buf_add_char(text, '\n');
}

char *git_config_path(const char *value, const char *directory)
{
    const char *home = getenv("HOME");
    if (home && text_after(value, "~/"))
        return path_join(home, value + 2);
    return value[0] == '/' ? string_copy(value) : path_join(directory, value);
}

char *git_config_included(const char *setting, const char *origin)
{
    const char *value = git_config_value(setting, "include*.path");
    AUTO_FREE char *directory = path_parent(origin);
    return value && *value ? git_config_path(value, directory) : NULL;
}

bool git_config_is_suspect(const struct buf *text)
{
    /* A backslash may continue a line within a word. */
    const char *all = buf_text(text);
    bool suspect = strlen(all) != text->length || strchr(all, '\\') || strcasestr(all, "include") ||
                   strcasestr(all, "credential");
    for (size_t i = 0; i < COUNT(secret_words); i++)
        suspect |= strcasestr(all, secret_words[i]) != NULL;
    for (const char *at = all; !suspect && (at = strstr(at, "//")); at += 2)
        suspect = at[2 + strcspn(at + 2, "@/\n")] == '@';
    return suspect;
}

/* Over HTTP, a token often stands in the place of the user's name. */
static char *without_logins(const char *text)
{
    AUTO_BUF struct buf kept = {0};
    for (const char *mark; (mark = strstr(text, "://"));) {
        const char *host = mark + strlen("://");
        const char *at = memrchr(host, '@', strcspn(host, "/\n "));
        bool is_ssh = mark - text >= 3 && strncasecmp(mark - 3, "ssh", 3) == 0;
        buf_add(&kept, text, (size_t)(host - text));
        text = at && (!is_ssh || memchr(host, ':', (size_t)(at - host))) ? at + 1 : host;
    }
    buf_add_string(&kept, text);
    return buf_take(&kept);
}

char *git_config_without_secret(const char *setting)
{
    AUTO_FREE char *key = string_copy_n(setting, strcspn(setting, "\n"));
    const char *name = strrchr(key, '.');
    for (size_t i = 0; name && i < COUNT(secret_words); i++)
        if (strstr(name, secret_words[i]))
            return NULL;
    return text_after(key, "credential.") ? NULL : without_logins(setting);
}

void git_config_done(struct git_config *config)
{
    strv_done(&config->settings);
    strv_done(&config->origins);
    strv_done(&config->scopes);
}

int git_config_in_force(const struct git_checkout *checkout, struct git_config *config,
                        struct err *err)
{
    AUTO_JAIL struct git_jail jail = GIT_JAIL_NOBODY;
    AUTO_BUF struct buf listed = {0};
    AUTO_STRV struct strv fields = {0};
    if (!git_is_installed())
        return 0;
    jail.whole_host = true;
    for (const char *const *name = git_config_variables; *name; name++)
        if (getenv(*name))
            git_jail_set(&jail, *name, getenv(*name));
    git_jail_set(&jail, "GIT_DIR", checkout->git_dir ? checkout->git_dir : "/dev/null");
    if (git_jail_run(&jail, GIT_ARGS("config", "--list", "-z", "--show-scope", "--show-origin"),
                     NULL, &listed, err) < 0)
        return err_prefix(err, "cannot read git's configuration");
    git_split(&fields, &listed);
    for (size_t i = 0; i + 2 < fields.count; i += 3) {
        const char *file = text_after(fields.items[i + 1], "file:");
        if (!file)
            continue;
        strv_add(&config->scopes, fields.items[i]);
        strv_add(&config->origins, file);
        strv_add(&config->settings, fields.items[i + 2]);
    }
    return 0;
}
