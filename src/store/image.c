#include "cowfold/store/image.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/text.h"
#include "cowfold/spec/reference.h"

#define ENTRY_SIZE_MAX (16 * MIB)
#define FILE_NAME_KEPT 200

const struct arg image_fields[] = {
    {ARG("name", ARG_STRING, struct image, name)},
    {ARG("id", ARG_STRING, struct image, id)},
    {ARG("platform", ARG_STRING, struct image, platform)},
    {ARG("layers", ARG_LIST, struct image, layers)},
    {ARG("env", ARG_LIST, struct image, env)},
    {ARG("entrypoint", ARG_LIST, struct image, entrypoint)},
    {ARG("cmd", ARG_LIST, struct image, cmd)},
    {ARG("user", ARG_STRING, struct image, user)},
    {ARG("workdir", ARG_STRING, struct image, workdir)},
    {0},
};

void image_done(struct image *image)
{
    args_done(image_fields, image);
}

char *image_config_path(const char *id)
{
    return string_format("blobs/%s", id + strlen(DIGEST_PREFIX));
}

char *image_originals_path(const char *layer)
{
    const char *name = text_after(layer, "layers/");
    return name ? string_format("originals/%s", name) : NULL;
}

cJSON *image_read_config(const struct store *store, const char *id, struct err *err)
{
    if (!reference_is_digest(id))
        return json_object();
    AUTO_FREE char *path = image_config_path(id);
    cJSON *config = json_read_file(store->fd, path, ENTRY_SIZE_MAX, err);
    return config || err->code != ERR_NOT_FOUND ? config : json_object();
}

static char *entry_path(const char *name)
{
    AUTO_FREE char *flat = string_copy(name);
    for (char *at = flat; (at = strchr(at, '/'));)
        *at = '+';
    if (strlen(flat) <= FILE_NAME_KEPT)
        return string_format("images/%s", flat);
    /* Too long for a file name. Readers compare the name inside, so a collision finds nothing. */
    return string_format("images/%.*s=%016" PRIx64, FILE_NAME_KEPT, flat,
                         text_hash(TEXT_HASH_START, name));
}

static const char *entry_key(const cJSON *entry)
{
    const char *name = json_string(entry, "name");
    return name ? name : json_string(entry, "id");
}

static cJSON *read_entry(const struct store *store, const char *path, struct err *err)
{
    AUTO_BUF struct buf text = {0};
    if (file_read(store->fd, path, ENTRY_SIZE_MAX, &text, err) < 0)
        return NULL;
    AUTO_JSON cJSON *entry = json_parse_own(buf_text(&text), text.length, err);
    if (reference_is_digest(json_string(entry, "id")) && json_string(entry, "platform"))
        return TAKE(entry);
    err_set(err, ERR_SYSTEM, "Delete that file, and pull or import the image again.",
            "'%s/%s' is damaged", store->path, path);
    return NULL;
}

cJSON *image_list(const struct store *store, struct err *err)
{
    AUTO_STRV struct strv files = {0};
    AUTO_JSON cJSON *entries = json_array();
    if (file_list(store->fd, "images", &files, err) < 0)
        return NULL;
    strv_sort(&files);
    STRV_FOREACH (file, &files) {
        AUTO_FREE char *path = string_format("images/%s", file);
        if (file[0] != '.' && !json_add(entries, NULL, read_entry(store, path, err)) &&
            err->code != ERR_NOT_FOUND)
            return NULL;
    }
    return TAKE(entries);
}

static cJSON *not_found(const char *key, struct err *err)
{
    err_set(err, ERR_NOT_FOUND, "`cowfold image ls` lists the stored images.",
            "there is no stored image '%.400s'", key);
    return NULL;
}

static cJSON *find_by_id(const struct store *store, const char *digits, struct err *err)
{
    AUTO_JSON cJSON *entries = image_list(store, err);
    const cJSON *found = NULL;
    const cJSON *entry;
    cJSON_ArrayForEach (entry, entries) {
        const char *id = json_string(entry, "id");
        if (!text_after(id + strlen(DIGEST_PREFIX), digits))
            continue;
        if (found && !text_equal(json_string(found, "id"), id)) {
            err_set(err, ERR_ARGUMENT, "Give more of the id.", "'%s' starts both %s and %s", digits,
                    json_string(found, "id"), id);
            return NULL;
        }
        found = entry;
    }
    return !entries || found ? json_copy(found) : not_found(digits, err);
}

/* An image that was pulled by tag also answers to the digest that the tag had. */
static cJSON *find_by_digest(const struct store *store, const struct reference *reference,
                             struct err *err)
{
    AUTO_JSON cJSON *entries = image_list(store, err);
    AUTO_FREE char *start = string_format("%s/%s:", reference->registry, reference->repository);
    const cJSON *entry;
    cJSON_ArrayForEach (entry, entries)
        if (text_equal(json_string(entry, "digest"), reference->digest) &&
            text_after(entry_key(entry), start))
            return json_copy(entry);
    return entries ? not_found(reference->name, err) : NULL;
}

cJSON *image_find(const struct store *store, const char *key, struct err *err)
{
    AUTO_REFERENCE struct reference reference = {0};
    if (reference_id(key))
        return find_by_id(store, reference_id(key), err);
    if (reference_parse(key, &reference, err) < 0)
        return NULL;
    AUTO_FREE char *path = entry_path(reference.name);
    AUTO_JSON cJSON *entry = read_entry(store, path, err);
    if (!entry && err->code != ERR_NOT_FOUND)
        return NULL;
    if (text_equal(json_string(entry, "name"), reference.name))
        return TAKE(entry);
    return reference.digest ? find_by_digest(store, &reference, err) : not_found(key, err);
}

static int write_entry(const struct store *store, const cJSON *entry, struct err *err)
{
    /* An id needs an entry of its own only while it has no name. */
    const char *id = json_string(entry, "id");
    bool named = json_string(entry, "name");
    AUTO_JSON cJSON *known = named ? NULL : image_find(store, id, err);
    if (known)
        return 0;
    AUTO_FREE char *unnamed = entry_path(id);
    AUTO_FREE char *path = entry_path(entry_key(entry));
    AUTO_FREE char *text = json_print(entry);
    if (store_sync_directory(store, "layers", err) < 0 ||
        store_sync_directory(store, "blobs", err) < 0 ||
        store_replace(NULL, store, path, text, strlen(text), true, err) < 0)
        return -1;
    if (named)
        unlinkat(store->fd, unnamed, 0);
    return store_sync_directory(store, "images", err);
}

int image_add(const struct store *store, const cJSON *entry, struct err *err)
{
    AUTO_CLOSE int lock = store_lock(store, "images", LOCK_SH, err);
    return lock < 0 ? -1 : write_entry(store, entry, err);
}

int image_note_digest(const struct store *store, const char *name, const char *id,
                      const char *digest, struct err *err)
{
    /* Alone, so as not to undo a build or a removal that came after the entry was read. */
    AUTO_CLOSE int lock = store_lock(store, "images", LOCK_EX, err);
    if (lock < 0)
        return -1;
    AUTO_JSON cJSON *entry = image_find(store, name, err);
    if (!entry)
        return err->code == ERR_NOT_FOUND ? 0 : -1;
    if (!text_equal(json_string(entry, "id"), id) || json_string(entry, "digest"))
        return 0;
    cJSON_DeleteItemFromObjectCaseSensitive(entry, "digest");
    json_add_string(entry, "digest", digest);
    return write_entry(store, entry, err);
}

int image_tag(const struct store *store, const cJSON *entry, const char *name, struct err *err)
{
    AUTO_REFERENCE struct reference own = {0};
    AUTO_REFERENCE struct reference wanted = {0};
    AUTO_JSON cJSON *copy = json_copy(entry);
    if (reference_parse_name(name, &wanted, err) < 0)
        return -1;
    /* A manifest's digest says something only of the repository that it came from. */
    if (reference_parse(entry_key(entry), &own, &(struct err){0}) < 0 ||
        !text_equal(own.registry, wanted.registry) ||
        !text_equal(own.repository, wanted.repository))
        cJSON_DeleteItemFromObjectCaseSensitive(copy, "digest");
    cJSON_DeleteItemFromObjectCaseSensitive(copy, "name");
    json_add_string(copy, "name", wanted.name);
    return image_add(store, copy, err);
}

int image_remove(const struct store *store, const cJSON *entry, struct err *err)
{
    AUTO_FREE char *path = entry_path(entry_key(entry));
    AUTO_CLOSE int lock = store_lock(store, "images", LOCK_SH, err);
    if (lock < 0)
        return -1;
    if (unlinkat(store->fd, path, 0) < 0 && errno != ENOENT)
        return err_errno(err, NULL, "cannot remove the image '%s'", entry_key(entry));
    return store_sync_directory(store, "images", err);
}

int image_hold(struct task *task, const struct store *store, struct err *err)
{
    return store_await_lock(task, store, "layers", LOCK_SH, STORE_PATIENCE, err);
}

void image_host(struct image *image)
{
    image->name = string_copy(IMAGE_HOST);
    image->id = string_copy(IMAGE_HOST);
    STRV_ADD(&image->env, "PATH=" IMAGE_PATH, "LANG=C.UTF-8");
    strv_add(&image->cmd, "/bin/sh");
}
