#include "outgoing.h"

#include <string.h>

#include "../layer/unpacker.h"
#include "../registry/refetch.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/store/image.h"
#include "original.h"
#include "repack.h"

struct outgoing {
    struct image_job *job;
    const struct destination *destination;
    struct repack repack;
    struct refetch refetch;
    struct strv diff_ids;
    cJSON *layers;  /* of the manifest */
    size_t changed; /* layers whose original could not be had */
};

static void outgoing_done(struct outgoing *outgoing)
{
    strv_done(&outgoing->diff_ids);
    strv_done(&outgoing->refetch.failed);
}

/* Returns 1 if the destination has the note's blob afterwards. */
typedef int delivery(struct outgoing *outgoing, const char *layer, const cJSON *note,
                     struct err *err);

static int find_there(struct outgoing *outgoing, const char *layer, const cJSON *note,
                      struct err *err)
{
    (void)layer;
    return outgoing->destination->has(outgoing->destination->context, note, err);
}

static int send_original(struct outgoing *outgoing, const char *layer, const cJSON *note,
                         struct err *err)
{
    const struct destination *destination = outgoing->destination;
    AUTO_CLOSE int fd = original_open(outgoing->job, layer, note, err);
    if (fd < 0 && err->code == ERR_NOT_FOUND) {
        if (!refetch_blob(&outgoing->refetch, outgoing->job, layer, note))
            return 0;
        fd = original_open(outgoing->job, layer, note, err);
    }
    return fd < 0 || destination->put(destination->context, note, fd, err) < 0 ? -1 : 1;
}

static int list_layer(struct outgoing *outgoing, const char *layer, const cJSON *blob,
                      struct err *err)
{
    const char *repository = outgoing->destination->repository;
    strv_add(&outgoing->diff_ids, json_string(blob, "diffId"));
    json_add(outgoing->layers, NULL,
             original_descriptor(json_string(blob, "mediaType"), json_string(blob, "digest"),
                                 json_integer(blob, "size", 0)));
    /* The next push can mount it from there, and need not pack it to learn its digest. */
    return repository ? original_note(outgoing->job, layer, blob, repository, err) : 0;
}

/* Returns 1 if one of the notes, of originals or else of earlier packings, has served. */
static int try_notes(struct outgoing *outgoing, const char *layer, const cJSON *notes,
                     bool repacked, delivery *deliver, struct err *err)
{
    const cJSON *note;
    cJSON_ArrayForEach (note, notes) {
        int served =
            json_bool(note, "repacked") == repacked ? deliver(outgoing, layer, note, err) : 0;
        if (served != 0)
            return served < 0 || list_layer(outgoing, layer, note, err) < 0 ? -1 : 1;
    }
    return 0;
}

static int send_repacked(struct outgoing *outgoing, const char *layer, const cJSON *recipe,
                         char *const *paths, size_t count, struct err *err)
{
    const struct destination *destination = outgoing->destination;
    /* A blob is announced by its digest and size, so it goes to a file first. */
    AUTO_CLOSE int spool = image_job_spool(outgoing->job, err);
    AUTO_JSON cJSON *blob =
        spool < 0 ? NULL
                  : repack_layer(&outgoing->repack, paths, count, json_integer(recipe, "epoch", -1),
                                 recipe || destination->repository, spool, err);
    int has = blob ? destination->has(destination->context, blob, err) : -1;
    if (has < 0 || (!has && destination->put(destination->context, blob, spool, err) < 0))
        return -1;
    json_add_bool(blob, "repacked", true);
    return list_layer(outgoing, layer, blob, err);
}

/* Sends `count` directories as one layer. */
static int send_layer(struct outgoing *outgoing, char *const *paths, size_t count, struct err *err)
{
    const char *layer = count == 1 ? paths[0] : NULL;
    AUTO_JSON cJSON *notes = original_list(outgoing->job, layer, err);
    AUTO_JSON cJSON *recipe = NULL;
    if (!notes || original_recipe(outgoing->job, layer, &recipe, err) < 0 ||
        repack_stack(outgoing->job, paths, count, err) < 0)
        return -1;
    int served = try_notes(outgoing, layer, notes, false, find_there, err);
    if (served == 0)
        served = try_notes(outgoing, layer, notes, false, send_original, err);
    outgoing->changed += served == 0 && !recipe && text_after(paths[0], "layers/");
    if (served == 0)
        served = try_notes(outgoing, layer, notes, true, find_there, err);
    if (served == 0)
        return send_repacked(outgoing, layer, recipe, paths, count, err);
    return served < 0 ? -1 : 0;
}

static cJSON *derive_config(const struct outgoing *outgoing, const cJSON *image,
                            const cJSON *original)
{
    static const char *const fields[][2] = {{"env", "Env"},
                                            {"entrypoint", "Entrypoint"},
                                            {"cmd", "Cmd"},
                                            {"user", "User"},
                                            {"workdir", "WorkingDir"}};
    const char *platform = json_string(image, "platform");
    AUTO_STRV struct strv parts = {0};
    strv_split(&parts, platform ? platform : outgoing->job->platform, "/");
    cJSON *config = json_object();
    json_add_string(config, "created", json_string(original, "created"));
    json_add_string(config, "os", parts.items[0]);
    json_add_string(config, "architecture", parts.items[1]);
    json_add_string(config, "variant", parts.count > 2 ? parts.items[2] : NULL);
    const cJSON *had = json_get(original, "config");
    cJSON *process =
        json_add(config, "config", cJSON_IsObject(had) ? json_copy(had) : json_object());
    for (size_t i = 0; i < COUNT(fields); i++) {
        cJSON_DeleteItemFromObjectCaseSensitive(process, fields[i][1]);
        json_add(process, fields[i][1], json_copy(json_get(image, fields[i][0])));
    }
    cJSON *rootfs = json_add(config, "rootfs", json_object());
    json_add_string(rootfs, "type", "layers");
    json_add_strings(rootfs, "diff_ids", &outgoing->diff_ids);
    if (!json_bool(image, "isSnapshot"))
        json_add(config, "history", json_copy(json_get(original, "history")));
    return config;
}

/* The stored one, byte for byte, if that is still true. */
static char *choose_config(const struct outgoing *outgoing, const cJSON *image, struct err *err)
{
    const char *id = json_string(image, "id");
    AUTO_FREE char *path = reference_is_digest(id) ? image_config_path(id) : NULL;
    AUTO_BUF struct buf text = {0};
    AUTO_STRV struct strv listed = {0};
    /* It may have been removed, while a snapshot kept the layers. */
    if (path && file_read(outgoing->job->store.fd, path, DOCUMENT_SIZE_MAX, &text, err) < 0 &&
        err->code != ERR_NOT_FOUND)
        return NULL;
    AUTO_JSON cJSON *original = manifest_parse(&text, "", err);
    json_strings(json_get(original, "rootfs"), "diff_ids", &listed);
    AUTO_FREE char *before = strv_join(&listed, " ");
    AUTO_FREE char *after = strv_join(&outgoing->diff_ids, " ");
    if (original && !json_bool(image, "isSnapshot") && text_equal(before, after))
        return buf_take(&text);
    AUTO_JSON cJSON *config = derive_config(outgoing, image, original);
    return json_print_utf8(config, false);
}

/* Returns its descriptor. */
static cJSON *send_config(const struct outgoing *outgoing, const cJSON *image, struct err *err)
{
    const struct destination *destination = outgoing->destination;
    AUTO_FREE char *text = choose_config(outgoing, image, err);
    if (!text)
        return NULL;
    char digest[DIGEST_SIZE];
    digest_of(text, strlen(text), digest);
    AUTO_JSON cJSON *blob = original_descriptor(MEDIA_CONFIG, digest, (int64_t)strlen(text));
    int has = destination->has(destination->context, blob, err);
    if (has != 0)
        return has < 0 ? NULL : TAKE(blob);
    AUTO_CLOSE int spool = image_job_spool_text(outgoing->job, text, err);
    return spool < 0 || destination->put(destination->context, blob, spool, err) < 0 ? NULL
                                                                                     : TAKE(blob);
}

cJSON *outgoing_send(struct image_job *job, const cJSON *image,
                     const struct destination *destination, struct err *err)
{
    AUTO_STRV struct strv paths = {0};
    AUTO_JSON cJSON *manifest = json_object();
    AUTO(outgoing_done)
    struct outgoing outgoing = {.job = job, .destination = destination, .repack.job = job};
    json_add_integer(manifest, "schemaVersion", 2);
    json_add_string(manifest, "mediaType", MEDIA_MANIFEST);
    outgoing.layers = json_add(manifest, "layers", json_array());
    json_strings(image, "layers", &paths);
    if (unpacker_ask(job->unpacker, UNPACKER_BEGIN, -1, err) < 0)
        return NULL;
    /* A snapshot may stand on more layers than an image may have. The last takes the rest. */
    for (size_t i = 0; i < paths.count && i < IMAGE_LAYERS_MAX; i++) {
        size_t count = i + 1 < IMAGE_LAYERS_MAX ? 1 : paths.count - i;
        if (send_layer(&outgoing, paths.items + i, count, err) < 0)
            return NULL;
    }
    if (!json_add(manifest, "config", send_config(&outgoing, image, err)))
        return NULL;
    if (outgoing.changed)
        events_log(&job->events, LOG_WARNING,
                   "%zu of the layers are packed anew and have other digests, because their "
                   "originals are not to be had: see IDENTITY in cowfold-image(1)",
                   outgoing.changed);
    repack_warn(&outgoing.repack, destination->repository ? "the image" : "the archive");
    return TAKE(manifest);
}
