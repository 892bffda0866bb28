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

const char *original_media_type(int fd, int64_t offset)
{
    unsigned char magic[DECOMPRESS_MAGIC_SIZE] = {0};
    if (pread(fd, magic, sizeof magic, offset) < 0)
        return NULL;
    if (!decompress_is_needed(magic))
        return MEDIA_TAR;
    return magic[0] == 0x1f ? MEDIA_TAR "+gzip" : magic[0] == 0xfd ? NULL : MEDIA_TAR "+zstd";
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
    AUTO_FREE char *dir = image_originals_path(layer);
    const char *digits = text_after(name, DIGEST_PREFIX);
    return dir ? string_format("%s/%s%s", dir, digits ? digits : name, suffix) : NULL;
}

static int make_room(const struct image_job *job, const char *layer, struct err *err)
{
    AUTO_FREE char *dir = image_originals_path(layer);
    return file_make_dirs(job->store.fd, dir, 0700, err);
}

static cJSON *read_file(const struct image_job *job, const char *layer, const char *name,
                        const char *suffix)
{
    AUTO_FREE char *path = path_of(layer, name, suffix);
    AUTO_JSON cJSON *value =
        path ? json_read_file(job->store.fd, path, NOTE_SIZE_MAX, &(struct err){0}) : NULL;
    return reference_is_digest(json_string(value, "diffId")) ? TAKE(value) : NULL;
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

static cJSON *read_note(const struct image_job *job, const char *layer, const char *name,
                        const char *suffix)
{
    AUTO_JSON cJSON *note = read_file(job, layer, name, suffix);
    bool is_whole = reference_is_digest(json_string(note, "digest")) &&
                    json_string(note, "mediaType") && json_integer(note, "size", -1) >= 0 &&
                    cJSON_IsObject(json_get(note, "sources"));
    return is_whole ? TAKE(note) : NULL;
}

cJSON *original_list(const struct image_job *job, const char *layer)
{
    AUTO_FREE char *dir = image_originals_path(layer);
    AUTO_STRV struct strv names = {0};
    cJSON *notes = json_array();
    if (dir)
        file_list(job->store.fd, dir, &names, &(struct err){0});
    strv_sort(&names);
    STRV_FOREACH (name, &names) {
        cJSON *note = text_ends_with(name, ".json") ? read_note(job, layer, name, "") : NULL;
        if (note && json_get(note, "sources")->child)
            cJSON_InsertItemInArray(notes, 0, note);
        else
            json_add(notes, NULL, note);
    }
    return notes;
}

int original_note(const struct image_job *job, const char *layer, const cJSON *blob,
                  const char *source, struct err *err)
{
    const char *digest = json_string(blob, "digest");
    AUTO_JSON cJSON *note = read_note(job, layer, digest, ".json");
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
    if (make_room(job, layer, err) < 0)
        return -1;
    /* A link, because several layers may have come from it. */
    if (fd < 0 || fdatasync(fd) < 0 ||
        (linkat(job->staging, digest, job->store.fd, path, 0) < 0 && errno != EEXIST))
        return err_errno(err, NULL, "cannot keep %s in the store", digest);
    return 0;
}

int original_open(const struct image_job *job, const char *layer, const cJSON *note)
{
    AUTO_FREE char *path = path_of(layer, json_string(note, "digest"), "");
    AUTO_CLOSE int fd = fd_open_beneath(job->store.fd, path, O_RDONLY | O_NONBLOCK, 0);
    struct stat status;
    bool is_whole = fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode) &&
                    status.st_size == json_integer(note, "size", -1);
    return is_whole ? fd_take(&fd) : -1;
}

cJSON *original_recipe(const struct image_job *job, const char *layer)
{
    return read_file(job, layer, "recipe", "");
}

int original_set_recipe(const struct image_job *job, const char *layer, const char *diff_id,
                        int64_t epoch, struct err *err)
{
    AUTO_JSON cJSON *recipe = json_object();
    json_add_string(recipe, "diffId", diff_id);
    json_add_integer(recipe, "epoch", epoch);
    return write_file(job, layer, "recipe", "", recipe, err);
}
