#include "outgoing_image.h"

#include <string.h>

#include "cowfold/base/log.h"
#include "cowfold/base/text.h"
#include "cowfold/store/snapshot.h"
#include "image.h"

/* By its name, or by a URL with a user in its value. */
static bool looks_secret(const char *name, const char *value)
{
    static const char *const words[] = {"TOKEN", "SECRET", "PASS",    "PWD",    "KEY",
                                        "AUTH",  "CRED",   "PRIVATE", "COOKIE", "SESSION"};
    for (size_t i = 0; i < COUNT(words); i++)
        if (strcasestr(name, words[i]))
            return true;
    for (const char *at = value; (at = strstr(at, "://"));) {
        at += strlen("://");
        if (at[strcspn(at, "@/ ")] == '@')
            return true;
    }
    return false;
}

static void warn_of_variables(const char *verdict, const struct strv *names, const char *reason)
{
    AUTO_FREE char *list = strv_join(names, ", ");
    if (names->count)
        log_line(LOG_WARNING, "the image %s the sandbox's variables %s%s", verdict, list, reason);
}

static void add_variables(const struct strv *pairs, struct image *image)
{
    AUTO_STRV struct strv taken = {0};
    AUTO_STRV struct strv left = {0};
    STRV_FOREACH (pair, pairs) {
        AUTO_FREE char *name = string_copy_n(pair, strcspn(pair, "="));
        if (!pair[strlen(name)])
            continue;
        bool is_secret = looks_secret(name, pair + strlen(name));
        strv_add(is_secret ? &left : &taken, name);
        if (!is_secret)
            strv_put(&image->env, pair);
    }
    warn_of_variables("has", &taken, ", which anyone who gets it can read");
    warn_of_variables("is without", &left, ", which look like secrets");
}

static int find_snapshot(const struct store *store, const char *name, struct image *image,
                         struct err *err)
{
    AUTO_RECORD struct record snapshot = {0};
    if (snapshot_read(store, name, &snapshot, err) < 0)
        return -1;
    const struct mount_settings *mounts = &snapshot.settings.mounts;
    const struct process_settings *process = &snapshot.settings.process;
    if (text_equal(snapshot.image.name, IMAGE_HOST))
        log_line(LOG_WARNING,
                 "'%s' uses the host image, so the result has only what the "
                 "sandbox wrote, and not this machine's /usr",
                 name);
    if (mounts->project || mounts->volumes.count || mounts->caches.count)
        log_line(LOG_WARNING,
                 "the image leaves out the project, volumes and caches of '%s', "
                 "and the changes to them",
                 name);
    args_copy(image_fields, &snapshot.image, image);
    AUTO_FREE char *tagged = string_format("cowfold-snapshot:%s", name);
    string_set(&image->name, tagged);
    STRV_FOREACH (generation, &snapshot.sealed)
        strv_format(&image->layers, "%s/upper", generation);
    add_variables(&process->env, image);
    if (process->workdir)
        string_set(&image->workdir, process->workdir);
    if (process->user)
        string_set(&image->user, process->user);
    return 0;
}

static int find_stored(const struct store *store, const char *key, struct image *image,
                       struct err *err)
{
    if (text_equal(key, IMAGE_HOST))
        return err_set(err, ERR_ARGUMENT, "Name a stored image.",
                       "the built-in image is this machine's own /usr, and cannot be exported");
    AUTO_JSON cJSON *entry = cli_find_image(store, key, err);
    return entry ? args_apply(image_fields, entry, ARGS_FROM_RECORD, image, err) : -1;
}

cJSON *outgoing_image_find(const struct store *store, const char *key, struct err *err)
{
    AUTO(image_done) struct image image = {0};
    bool is_snapshot = text_after(key, SNAPSHOT_PREFIX);
    if ((is_snapshot ? find_snapshot(store, snapshot_name(key), &image, err)
                     : find_stored(store, key, &image, err)) < 0)
        return NULL;
    cJSON *described = json_object();
    args_to_json(image_fields, &image, described);
    json_add_bool(described, "isSnapshot", is_snapshot);
    return described;
}
