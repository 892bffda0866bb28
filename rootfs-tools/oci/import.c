#include "import.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../layer/decompress.h"
#include "artifact.h"
#include "cowfold/base/fd.h"
#include "cowfold/spec/platform.h"
#include "install.h"
#include "original.h"
#include "saved_image.h"

#define IMAGES_MAX 256
#define CHUNK_SIZE (256 * KIB)

/* One image of an archive or a layout, as its list describes it. */
struct listed {
    cJSON *description; /* an item of manifest.json, or an index of the descriptors of one name */
    struct strv labels; /* whole names, or bare tags */
    struct manifest manifest;
};

struct import {
    struct image_job *job;
    struct saved_image saved;
    struct documents documents;
    bool is_docker;
    struct listed images[IMAGES_MAX];
    size_t count;
    const struct manifest *current;
    bool keeps_blobs;
    char sent[DIGEST_SIZE]; /* the digest of the layer last sent */
    const char *sent_type;  /* and its type, if it was copied to be kept */
};

static void listed_done(struct listed *listed)
{
    json_release(&listed->description);
    strv_done(&listed->labels);
    manifest_done(&listed->manifest);
}

static void import_release(struct import **address)
{
    struct import *import = TAKE(*address);
    for (size_t i = 0; i < import->count; i++)
        listed_done(&import->images[i]);
    saved_image_close(&import->saved);
    free(import);
}

static char *blob_path(const struct blob *blob)
{
    if (blob->path)
        return string_copy(blob->path);
    return string_format("blobs/sha256/%s", blob->digest + strlen(DIGEST_PREFIX));
}

static int read_blob(void *source, const struct blob *blob, bool is_manifest, struct buf *out,
                     struct err *err)
{
    AUTO_FREE char *path = blob_path(blob);
    (void)is_manifest;
    return saved_image_read(source, path, out, err);
}

static bool has_blob(void *source, const struct blob *blob)
{
    AUTO_FREE char *path = blob_path(blob);
    return saved_image_has(source, path);
}

static int send_layer(void *source, size_t layer, int pipe, struct err *err)
{
    struct import *import = source;
    const struct blob *blob = &import->current->layers[layer];
    AUTO_FREE char *path = blob_path(blob);
    AUTO_FREE char *chunk = memory_new(CHUNK_SIZE);
    AUTO_DIGEST struct digest digest = {0};
    struct extent extent = {.fd = -1};
    if (saved_image_find(&import->saved, path, &extent, err) < 0)
        return -1;
    AUTO_CLOSE int fd = extent.fd;
    if (extent.size != blob->size)
        return err_set(err, ERR_ARGUMENT, DAMAGED_HINT,
                       "it has the wrong size for its digest: %lld bytes, not %lld",
                       (long long)extent.size, (long long)blob->size);
    if (import->keeps_blobs && original_media_type(fd, extent.offset, &import->sent_type, err) < 0)
        return -1;
    AUTO_CLOSE int copy = import->sent_type ? original_draft(import->job, err) : -1;
    if (import->sent_type && copy < 0)
        return -1;
    /* A plain tar's digest is its diff id, which the unpacker checks. */
    bool hashes = *blob->digest || (copy >= 0 && !text_equal(import->sent_type, MEDIA_TAR));
    for (int64_t left = extent.size; left > 0;) {
        ssize_t got = pread(fd, chunk, (size_t)(left < CHUNK_SIZE ? left : CHUNK_SIZE),
                            extent.offset + extent.size - left);
        if (got <= 0)
            return got < 0 ? err_errno(err, NULL, "cannot read it")
                           : err_set(err, ERR_ARGUMENT, DAMAGED_HINT, "it is truncated");
        left -= got;
        if (copy >= 0 && fd_write_all(copy, chunk, (size_t)got) < 0)
            return err_errno(err, NULL, "cannot write it to the store");
        if (hashes)
            digest_add(&digest, chunk, (size_t)got);
        fd_write_all(pipe, chunk, (size_t)got);
        events_add_progress(&import->job->events, got, got);
    }
    if (hashes)
        digest_finish(&digest, import->sent);
    else
        memcpy(import->sent, import->current->diff_ids.items[layer], DIGEST_SIZE);
    return 0;
}

static int verify_layer(void *source, size_t layer, struct err *err)
{
    const struct import *import = source;
    struct blob *blob = &import->current->layers[layer];
    if (*blob->digest && digest_check("it", blob->digest, import->sent, err) < 0)
        return -1;
    if (!import->sent_type)
        return 0;
    memcpy(blob->digest, import->sent, DIGEST_SIZE);
    blob->media_type = import->sent_type;
    return original_stage(import->job, blob->digest, err);
}

static struct listed *add_listed(struct import *import, cJSON *description, struct err *err)
{
    if (import->count < IMAGES_MAX) {
        import->images[import->count].description = description;
        return &import->images[import->count++];
    }
    json_release(&description);
    err_set(err, ERR_POLICY, "Save fewer images in one file.",
            "it holds more images than the limit of %d", IMAGES_MAX);
    return NULL;
}

static int list_docker_item(struct import *import, const cJSON *item, struct err *err)
{
    struct listed *listed = add_listed(import, json_copy(item), err);
    if (listed)
        json_strings(item, "RepoTags", &listed->labels);
    return listed ? 0 : -1;
}

/* Descriptors of one name, or of none but with platforms, are alternatives: one image. */
static int list_descriptor(struct import *import, const cJSON *descriptor, struct err *err)
{
    const cJSON *annotations = json_get(descriptor, "annotations");
    const char *whole = json_string(annotations, "io.containerd.image.name");
    const char *tag = json_string(annotations, "org.opencontainers.image.ref.name");
    const char *label = whole ? whole : tag;
    const cJSON *platform = json_get(descriptor, "platform");
    struct listed *listed = NULL;
    if (!artifact_entry_may_be_image(descriptor))
        return 0;
    for (size_t i = 0; i < import->count && !listed; i++) {
        const struct strv *labels = &import->images[i].labels;
        if (label ? labels->count && text_equal(labels->items[0], label)
                  : platform && !labels->count)
            listed = &import->images[i];
    }
    if (!listed) {
        listed = add_listed(import, json_object(), err);
        if (!listed)
            return -1;
        json_add(listed->description, "manifests", json_array());
        STRV_ADD(&listed->labels, label, whole ? tag : NULL);
    }
    json_add(json_get(listed->description, "manifests"), NULL, json_copy(descriptor));
    return 0;
}

static int list_images(struct import *import, struct err *err)
{
    /* Docker 25 writes both, and its index.json may be empty. */
    import->is_docker = saved_image_has(&import->saved, "manifest.json");
    const char *path = import->is_docker ? "manifest.json" : "index.json";
    AUTO_BUF struct buf text = {0};
    if (saved_image_read(&import->saved, path, &text, err) < 0)
        return -1;
    AUTO_JSON cJSON *document = manifest_parse(&text, path, err);
    if (!document)
        return -1;
    const cJSON *items = import->is_docker ? document : json_get(document, "manifests");
    const cJSON *item;
    if (!cJSON_IsArray(items))
        items = NULL;
    cJSON_ArrayForEach (item, items)
        if ((import->is_docker ? list_docker_item : list_descriptor)(import, item, err) < 0)
            return -1;
    if (!import->count && cJSON_GetArraySize(items) > 0)
        return artifact_refuse("index", err);
    return import->count ? 0 : err_set(err, ERR_ARGUMENT, DAMAGED_HINT, "%s lists no image", path);
}

/* `docker save` names a file after its digest: HEX.json, sha256:HEX or blobs/sha256/HEX. */
static int check_named_digest(const char *path, const struct buf *config, struct err *err)
{
    const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    const char *digits = text_after(name, DIGEST_PREFIX) ? name + strlen(DIGEST_PREFIX) : name;
    AUTO_FREE char *named = string_format(DIGEST_PREFIX "%.*s", (int)strcspn(digits, "."), digits);
    char actual[DIGEST_SIZE];
    digest_of(buf_text(config), config->length, actual);
    return reference_is_digest(named) ? digest_check("the configuration", named, actual, err) : 0;
}

static int read_docker_item(struct import *import, struct listed *listed, struct err *err)
{
    struct manifest *manifest = &listed->manifest;
    const char *config = json_string(listed->description, "Config");
    AUTO_STRV struct strv paths = {0};
    json_strings(listed->description, "Layers", &paths);
    if (!config)
        return err_set(err, ERR_ARGUMENT, DAMAGED_HINT, "manifest.json names no configuration");
    if (saved_image_read(&import->saved, config, &manifest->config, err) < 0 ||
        check_named_digest(config, &manifest->config, err) < 0 ||
        manifest_set_layer_count(manifest, (int)paths.count, err) < 0)
        return -1;
    for (size_t i = 0; i < paths.count; i++) {
        struct extent extent = {.fd = -1};
        if (saved_image_find(&import->saved, paths.items[i], &extent, err) < 0)
            return -1;
        fd_close(&extent.fd);
        manifest->layers[i] =
            (struct blob){.path = string_copy(paths.items[i]), .size = extent.size};
    }
    return manifest_read_config(manifest, err);
}

static int read_manifest(struct import *import, struct listed *listed, struct err *err)
{
    if (import->is_docker)
        return read_docker_item(import, listed, err);
    return manifest_resolve(&import->documents, listed->description, &listed->manifest, err);
}

/* Artifacts go before an image is picked, so that they do not count as a choice. Any other fault
 * waits until that image is wanted. */
static int drop_artifacts(struct import *import, enum import_mode mode, struct err *err)
{
    const struct documents unused = import->documents;
    size_t kept = 0;
    if (import->is_docker || import->count == 1)
        return 0;
    for (size_t i = 0; i < import->count; i++) {
        struct listed listed = import->images[i];
        bool is_artifact = read_manifest(import, &listed, err) < 0 && err->code == ERR_NOT_FOUND;
        manifest_done(&listed.manifest);
        if (is_artifact && mode == IMPORT_ALL)
            events_log(&import->job->events, LOG_WARNING, "skipped an entry: %s", err->cause);
        if (is_artifact)
            listed_done(&listed);
        else
            import->images[kept++] = listed;
    }
    /* Those that are kept will be read again. */
    import->documents = unused;
    import->count = kept;
    return kept ? 0 : -1;
}

/* A bare word in a layout is a tag, of no repository in particular. */
static void add_own_names(const struct import *import, struct listed *listed)
{
    STRV_FOREACH (label, &listed->labels) {
        AUTO_REFERENCE struct reference name = {0};
        if ((import->is_docker || strpbrk(label, "/:")) &&
            reference_parse_name(label, &name, &(struct err){0}) == 0 &&
            !strv_contains(&listed->manifest.names, name.name))
            strv_add(&listed->manifest.names, name.name);
    }
}

static bool answers_to(const struct listed *listed, const char *name)
{
    AUTO_REFERENCE struct reference wanted = {0};
    reference_parse(name, &wanted, &(struct err){0});
    STRV_FOREACH (label, &listed->labels) {
        AUTO_REFERENCE struct reference own = {0};
        if (text_equal(label, name) || text_equal(label, wanted.tag) ||
            (reference_parse(label, &own, &(struct err){0}) == 0 &&
             text_equal(own.name, wanted.name)))
            return true;
    }
    return false;
}

static struct listed *pick(struct import *import, enum import_mode mode, const char *name,
                           struct err *err)
{
    AUTO_STRV struct strv labels = {0};
    if (import->count == 1 && (mode == IMPORT_ALL || !name))
        return &import->images[0];
    for (size_t i = 0; i < import->count; i++) {
        if (name && answers_to(&import->images[i], name))
            return &import->images[i];
        strv_add_all(&labels, &import->images[i].labels);
    }
    AUTO_FREE char *list = strv_join(&labels, ", ");
    err_set(err, ERR_ARGUMENT, "Name one of its images, or import them all by giving no name.",
            "it holds %zu image%s (%.400s)%s%.200s", import->count, import->count == 1 ? "" : "s",
            labels.count ? list : "unnamed", name ? ", and none is " : "", name ? name : "");
    return NULL;
}

/* Everything is staged before anything is stored, so that one bad image leaves no other behind. */
static int install_all(struct import *import, struct listed *images, size_t count,
                       enum import_mode mode, cJSON *entries, struct err *err)
{
    const struct layer_source source = {.send = send_layer,
                                        .verify = verify_layer,
                                        .context = import,
                                        .title = "Importing",
                                        .is_local = true,
                                        .check_stored = mode == IMPORT_ALL};
    for (size_t i = 0; i < count; i++) {
        import->current = &images[i].manifest;
        if (read_manifest(import, &images[i], err) < 0 ||
            install_stage(import->job, import->current, &source, err) < 0)
            return -1;
    }
    for (size_t i = 0; i < count; i++)
        if (install_commit(import->job, &images[i].manifest, entries, err) < 0)
            return -1;
    return 0;
}

int import_images(struct image_job *job, int fd, enum import_mode mode, const char *name,
                  cJSON *entries, struct err *err)
{
    AUTO(import_release) struct import *import = memory_new(sizeof *import);
    AUTO_REFERENCE struct reference given = {0};
    import->job = job;
    import->keeps_blobs = mode == IMPORT_ALL;
    import->saved.fd = -1;
    import->documents = (struct documents){.read = read_blob,
                                           .has = has_blob,
                                           .source = &import->saved,
                                           .platform = job->platform,
                                           .or_any_platform = !job->settings.platform};
    if ((mode == IMPORT_ALL && name && reference_parse(name, &given, err) < 0) ||
        saved_image_open(job, fd, &import->saved, err) < 0 || list_images(import, err) < 0 ||
        drop_artifacts(import, mode, err) < 0)
        return -1;
    if (mode == IMPORT_ALL && !name) {
        for (size_t i = 0; i < import->count; i++)
            add_own_names(import, &import->images[i]);
        return install_all(import, import->images, import->count, mode, entries, err);
    }
    struct listed *chosen = pick(import, mode, name, err);
    if (!chosen)
        return -1;
    STRV_ADD(&chosen->manifest.names, given.name);
    return install_all(import, chosen, 1, mode, entries, err);
}
