#include "original.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../layer/decompress.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/store/image.h"

#define DRAFT "blob"
#define NOTE_SIZE_MAX (64 * KIB)
#define SOURCES_MAX 8

int original_media_type(int fd, int64_t offset, const char **type, struct err *err)
{
    unsigned char magic[DECOMPRESS_MAGIC_SIZE] = {0};
    if (pread(fd, magic, sizeof magic, offset) < 0)
        return err_errno(err, NULL, "cannot read it");
    *type = !decompress_is_needed(magic) ? MEDIA_TAR
            : magic[0] == 0x1f           ? MEDIA_TAR "+gzip"
            : magic[0] == 0xfd           ? NULL
                                         : MEDIA_TAR "+zstd";
    return 0;
}

cJSON *original_descriptor(const char *type, const char *digest, int64_t size)
{
    cJSON *object = json_object();
    json_add_string(object, "mediaType", type);
    json_add_string(object, "digest", digest);
    json_add_integer(object, "size", size);
    return object;
}

/* NULL for what is no image's layer, such as a snapshot's own files. */
static char *path_of(const char *layer, const char *name, const char *suffix)
{
    AUTO_FREE char *dir = layer ? image_originals_path(layer) : NULL;
    const char *digits = text_after(name, DIGEST_PREFIX);
    return dir ? string_format("%s/%s%s", dir, digits ? digits : name, suffix) : NULL;
}

static int make_room(const struct image_job *job, const char *layer, struct err *err)
{
    AUTO_FREE char *dir = image_originals_path(layer);
    return file_make_dirs(job->store.fd, dir, 0700, err);
}

/* Leaves *value NULL for a file that is missing or damaged, but not when the host fails to tell. */
static int read_file(const struct image_job *job, const char *layer, const char *name,
                     const char *suffix, cJSON **value, struct err *err)
{
    AUTO_FREE char *path = path_of(layer, name, suffix);
    AUTO_BUF struct buf text = {0};
    if (!path)
        return 0;
    if (file_read(job->store.fd, path, NOTE_SIZE_MAX, &text, err) < 0)
        return err->code == ERR_NOT_FOUND ? 0 : -1;
    *value = json_parse_own(buf_text(&text), text.length, err);
    if (!reference_is_digest(json_string(*value, "diffId")))
        json_release(value);
    return 0;
}

static int write_file(const struct image_job *job, const char *layer, const char *name,
                      const char *suffix, const cJSON *value, struct err *err)
{
    AUTO_FREE char *path = path_of(layer, name, suffix);
    AUTO_FREE char *text = json_print(value);
    if (!path)
        return 0;
    if (make_room(job, layer, err) < 0)
        return -1;
    return store_replace(NULL, &job->store, path, text, strlen(text), false, err);
}

static int read_note(const struct image_job *job, const char *layer, const char *name,
                     const char *suffix, cJSON **note, struct err *err)
{
    if (read_file(job, layer, name, suffix, note, err) < 0)
        return -1;
    if (!reference_is_digest(json_string(*note, "digest")) || !json_string(*note, "mediaType") ||
        json_integer(*note, "size", -1) < 0 || !cJSON_IsObject(json_get(*note, "sources")))
        json_release(note);
    return 0;
}

cJSON *original_list(const struct image_job *job, const char *layer, struct err *err)
{
    AUTO_FREE char *dir = path_of(layer, ".", "");
    AUTO_STRV struct strv names = {0};
    AUTO_JSON cJSON *notes = json_array();
    if (dir && file_list(job->store.fd, dir, &names, err) < 0 && err->number != ENOENT)
        return NULL;
    strv_sort(&names);
    STRV_FOREACH (name, &names) {
        cJSON *note = NULL;
        if (text_ends_with(name, ".json") && read_note(job, layer, name, "", &note, err) < 0)
            return NULL;
        if (note && json_get(note, "sources")->child)
            cJSON_InsertItemInArray(notes, 0, note);
        else
            json_add(notes, NULL, note);
    }
    return TAKE(notes);
}

int original_note(const struct image_job *job, const char *layer, const cJSON *blob,
                  const char *source, struct err *err)
{
    const char *digest = json_string(blob, "digest");
    AUTO_JSON cJSON *note = NULL;
    if (read_note(job, layer, digest, ".json", &note, err) < 0)
        return -1;
    if (note ? !source : !json_string(blob, "diffId"))
        return 0;
    if (!note) {
        note = json_copy(blob);
        cJSON_DeleteItemFromObjectCaseSensitive(note, "sources");
        json_add(note, "sources", json_object());
    }
    cJSON *sources = json_get(note, "sources");
    if (source) {
        if (json_get(sources, source) && (job->public_only || !json_bool(sources, source)))
            return 0;
        cJSON_DeleteItemFromObjectCaseSensitive(sources, source);
        /* The first stays: it is the one that is known to serve the blob. */
        if (cJSON_GetArraySize(sources) >= SOURCES_MAX)
            cJSON_DeleteItemFromArray(sources, 1);
        json_add_bool(sources, source, job->public_only);
    }
    return write_file(job, layer, digest, ".json", note, err);
}

int original_draft(const struct image_job *job, struct err *err)
{
    unlinkat(job->staging, DRAFT, 0);
    int fd = openat(job->staging, DRAFT, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return fd >= 0 ? fd
                   : err_errno(err, NULL, "cannot make a file in the store '%s'", job->store.path);
}

int original_stage(const struct image_job *job, const char *digest, struct err *err)
{
    if (renameat(job->staging, DRAFT, job->staging, digest) < 0)
        return err_errno(err, NULL, "cannot stage it");
    return 0;
}

int original_keep(const struct image_job *job, const char *layer, const char *digest,
                  struct err *err)
{
    AUTO_FREE char *path = path_of(layer, digest, "");
    AUTO_CLOSE int fd = fd_open_beneath(job->staging, digest, O_RDONLY | O_NONBLOCK, 0);
    if (fd < 0 && errno == ENOENT)
        return 0;
    if (fd >= 0 && make_room(job, layer, err) < 0)
        return -1;
    /* A link, because several layers may have come from it. */
    if (fd < 0 || fdatasync(fd) < 0 ||
        (linkat(job->staging, digest, job->store.fd, path, 0) < 0 && errno != EEXIST))
        return err_errno(err, NULL, "cannot keep %s in the store", digest);
    return 0;
}

int original_open(const struct image_job *job, const char *layer, const cJSON *note,
                  struct err *err)
{
    AUTO_FREE char *path = path_of(layer, json_string(note, "digest"), "");
    AUTO_CLOSE int fd = fd_open_beneath(job->store.fd, path, O_RDONLY | O_NONBLOCK, 0);
    struct stat status;
    if (fd < 0 && errno == ENOENT)
        return err_set(err, ERR_NOT_FOUND, "Import the image again.", "'%s' is not kept", path);
    if (fd < 0 || fstat(fd, &status) < 0)
        return err_errno(err, NULL, "cannot open '%s' in the store", path);
    if (!S_ISREG(status.st_mode) || status.st_size != json_integer(note, "size", -1))
        return err_set(err, ERR_SYSTEM, "Delete that file.", "'%s/%s' is damaged", job->store.path,
                       path);
    return fd_take(&fd);
}

int original_recipe(const struct image_job *job, const char *layer, cJSON **recipe, struct err *err)
{
    return read_file(job, layer, "recipe", "", recipe, err);
}

int original_set_recipe(const struct image_job *job, const char *layer, const char *diff_id,
                        int64_t epoch, struct err *err)
{
    AUTO_JSON cJSON *recipe = json_object();
    json_add_string(recipe, "diffId", diff_id);
    json_add_integer(recipe, "epoch", epoch);
    return write_file(job, layer, "recipe", "", recipe, err);
}
