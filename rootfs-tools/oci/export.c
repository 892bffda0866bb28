#include "export.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "../layer/tar.h"
#include "../layer/unpacker.h"
#include "cowfold/base/fd.h"
#include "cowfold/store/image.h"
#include "manifest.h"

#define MEDIA "application/vnd.oci.image."
#define CHUNK_SIZE (256 * KIB)

struct export
{
    struct image_job *job;
    struct tar_writer *tar;
    struct strv diff_ids; /* of one image; the layers are plain, so these are their digests too */
    struct strv written;  /* the digest of each blob */
    cJSON *manifests;     /* for index.json */
    cJSON *docker_list;   /* manifest.json */
    int64_t size;
    struct pack_counts packed;
};

static char *blob_path(const char *digest)
{
    return string_format("blobs/sha256/%s", digest + strlen(DIGEST_PREFIX));
}

static cJSON *descriptor(const char *type, const char *digest, int64_t size)
{
    cJSON *object = json_object();
    json_add_string(object, "mediaType", type);
    json_add_string(object, "digest", digest);
    json_add_integer(object, "size", size);
    return object;
}

static bool is_unwritten(struct export *export, const char *digest)
{
    if (strv_contains(&export->written, digest))
        return false;
    strv_add(&export->written, digest);
    return true;
}

static int64_t spool_tar(struct export *export, int pipe, int spool, char sum[DIGEST_SIZE],
                         struct err *err)
{
    AUTO_DIGEST struct digest digest = {0};
    AUTO_FREE char *chunk = memory_new(CHUNK_SIZE);
    int64_t size = 0;
    for (ssize_t got; (got = fd_read_full(pipe, chunk, CHUNK_SIZE)) != 0; size += got) {
        if (got < 0 || fd_write_all(spool, chunk, (size_t)got) < 0)
            return err_errno(err, NULL, "cannot pack a layer in the store");
        export->size += got;
        if (export->size > export->job->settings.max_size)
            return err_set(err, ERR_POLICY, "Copy the large files out with `cowfold cp` instead.",
                           "the archive would be larger than the limit of %" PRId64 " GiB",
                           export->job->settings.max_size / GIB);
        digest_add(&digest, chunk, (size_t)got);
    }
    digest_finish(&digest, sum);
    return size;
}

static int stack_layer(const struct image_job *job, const char *path, struct err *err)
{
    AUTO_CLOSE int root = fd_open_beneath(job->store.fd, path, O_PATH | O_DIRECTORY, 0);
    if (root < 0)
        return err_errno(err, NULL, "cannot open '%s' in the store", path);
    return unpacker_ask(job->unpacker, UNPACKER_STACK, root, err);
}

/* Adds `count` directories as one layer. A member's header states its digest and size, so the layer
 * goes to a file first. */
static int add_layer(struct export *export, char *const *paths, size_t count, cJSON *layers,
                     struct err *err)
{
    const struct image_job *job = export->job;
    struct unpacker_reply reply;
    AUTO_CLOSE int ours = -1, theirs = -1;
    for (size_t i = 0; i < count; i++)
        if (stack_layer(job, paths[i], err) < 0)
            return -1;
    if (fd_pipe(&ours, &theirs) < 0)
        return err_errno(err, NULL, "cannot make a pipe");
    AUTO_CLOSE int spool = image_job_spool(job, err);
    if (spool < 0)
        return -1;
    unpacker_send(job->unpacker, &(struct unpacker_order){.verb = UNPACKER_PACK, .fold = count},
                  theirs);
    fd_close(&theirs);
    char digest[DIGEST_SIZE] = DIGEST_PREFIX;
    int64_t size = spool_tar(export, ours, spool, digest, err);
    if (size < 0 || unpacker_receive(job->unpacker, &reply, err) < 0)
        return -1;
    export->packed = reply.packed;
    /* A tree is renamed before it is deleted, so one that is still in its place was read whole. */
    for (size_t i = 0; i < count; i++)
        if (faccessat(job->store.fd, paths[i], F_OK, 0) < 0)
            return err_errno(err, "Do not remove it meanwhile.", "a layer went during the export");
    strv_add(&export->diff_ids, digest);
    json_add(layers, NULL, descriptor(MEDIA "layer.v1.tar", digest, size));
    AUTO_FREE char *name = blob_path(digest);
    AUTO_TAR_ENTRY struct archive_entry *entry = tar_new_entry(name, size);
    return is_unwritten(export, digest) ? tar_add(export->tar, entry, spool, err) : 0;
}

static int add_json(struct export *export, const char *path, const cJSON *value, struct err *err)
{
    AUTO_FREE char *text = json_print_utf8(value, false);
    return tar_add_file(export->tar, path, text, strlen(text), err);
}

/* Returns its descriptor. */
static cJSON *add_document(struct export *export, const char *type, const cJSON *value,
                           struct err *err)
{
    AUTO_FREE char *text = json_print_utf8(value, false);
    char digest[DIGEST_SIZE];
    digest_of(text, strlen(text), digest);
    AUTO_FREE char *path = blob_path(digest);
    if (is_unwritten(export, digest) &&
        tar_add_file(export->tar, path, text, strlen(text), err) < 0)
        return NULL;
    return descriptor(type, digest, (int64_t)strlen(text));
}

static cJSON *make_config(const struct export *export, const cJSON *image)
{
    static const char *const fields[][2] = {{"env", "Env"},
                                            {"entrypoint", "Entrypoint"},
                                            {"cmd", "Cmd"},
                                            {"user", "User"},
                                            {"workdir", "WorkingDir"}};
    const char *id = json_string(image, "id");
    const char *platform = json_string(image, "platform");
    AUTO_FREE char *path = reference_is_digest(id) ? image_config_path(id) : NULL;
    /* It may have been removed, while a snapshot kept the layers. */
    AUTO_JSON cJSON *original =
        path ? json_read_file(export->job->store.fd, path, DOCUMENT_SIZE_MAX, &(struct err){0})
             : NULL;
    AUTO_STRV struct strv parts = {0};
    strv_split(&parts, platform ? platform : export->job->platform, "/");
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
    json_add_strings(rootfs, "diff_ids", &export->diff_ids);
    return config;
}

static void list_for_docker(struct export *export, const cJSON *manifest, const char *name)
{
    cJSON *item = json_add(export->docker_list, NULL, json_object());
    json_add_owned(item, "Config", blob_path(json_string(json_get(manifest, "config"), "digest")));
    json_add_string(json_add(item, "RepoTags", json_array()), NULL, name);
    cJSON *layers = json_add(item, "Layers", json_array());
    STRV_FOREACH (digest, &export->diff_ids)
        json_add_owned(layers, NULL, blob_path(digest));
}

static int add_manifest(struct export *export, const cJSON *manifest, const char *name,
                        struct err *err)
{
    cJSON *item = json_add(export->manifests, NULL,
                           add_document(export, MEDIA "manifest.v1+json", manifest, err));
    if (!item)
        return -1;
    cJSON *annotations = json_add(item, "annotations", json_object());
    json_add_string(annotations, "io.containerd.image.name", name);
    json_add_string(annotations, "org.opencontainers.image.ref.name", name);
    list_for_docker(export, manifest, name);
    return 0;
}

static int finish(struct export *export, const cJSON *index, struct err *err)
{
    AUTO_JSON cJSON *layout = json_object();
    json_add_string(layout, "imageLayoutVersion", "1.0.0");
    if (add_json(export, "index.json", index, err) < 0 ||
        add_json(export, "oci-layout", layout, err) < 0 ||
        add_json(export, "manifest.json", export->docker_list, err) < 0)
        return -1;
    return tar_finish(export->tar, err);
}

static int add_image(struct export *export, const cJSON *image, struct err *err)
{
    AUTO_STRV struct strv paths = {0};
    AUTO_REFERENCE struct reference name = {0};
    AUTO_JSON cJSON *manifest = json_object();
    /* An id or a digest would be wrong for the new image, which then has no name. */
    if (json_string(image, "name"))
        reference_parse_name(json_string(image, "name"), &name, &(struct err){0});
    json_add_integer(manifest, "schemaVersion", 2);
    json_add_string(manifest, "mediaType", MEDIA "manifest.v1+json");
    cJSON *layers = json_add(manifest, "layers", json_array());
    json_strings(image, "layers", &paths);
    /* A snapshot may stand on more layers than an image may have. The last takes the rest. */
    for (size_t i = 0; i < paths.count && i < IMAGE_LAYERS_MAX; i++)
        if (add_layer(export, paths.items + i, i + 1 < IMAGE_LAYERS_MAX ? 1 : paths.count - i,
                      layers, err) < 0)
            return -1;
    AUTO_JSON cJSON *config = make_config(export, image);
    if (!json_add(manifest, "config", add_document(export, MEDIA "config.v1+json", config, err)))
        return -1;
    return add_manifest(export, manifest, name.name, err);
}

static void warn(const struct export *export)
{
    struct events *events = &export->job->events;
    const struct pull_settings *limits = &export->job->settings;
    const struct pack_counts *packed = &export->packed;
    int64_t size = export->size + packed->holes;
    if (packed->paths_dropped)
        events_log(events, LOG_WARNING,
                   "the archive leaves out %" PRId64 " of the paths, which begin with " TAR_WHITEOUT
                   " or are too long or too deep for an image; the first is '%s'",
                   packed->paths_dropped, packed->first_dropped);
    if (packed->xattrs_dropped)
        events_log(events, LOG_WARNING,
                   "the archive leaves out %" PRId64 " of the extended attributes, which are too "
                   "large or have names that a tar cannot carry",
                   packed->xattrs_dropped);
    if (size > limits->max_size)
        events_log(events, LOG_WARNING,
                   "holes in files count towards an image's size, so import the archive with "
                   "--max-image-size %" PRId64 "g",
                   (size + GIB - 1) / GIB);
    if (packed->files > limits->max_files)
        events_log(events, LOG_WARNING, "import the archive with --max-image-files %" PRId64,
                   packed->files);
}

int export_images(struct image_job *job, const cJSON *images, int out, struct err *err)
{
    AUTO_TAR_WRITER struct tar_writer *tar = tar_new_writer(out, err);
    AUTO_JSON cJSON *index = json_object();
    AUTO_JSON cJSON *docker_list = json_array();
    json_add_integer(index, "schemaVersion", 2);
    struct export export = {.job = job,
                            .tar = tar,
                            .docker_list = docker_list,
                            .manifests = json_add(index, "manifests", json_array())};
    int result = tar ? 0 : -1;
    for (const cJSON *image = images->child; image && result == 0; image = image->next) {
        export.size = 0;
        result = unpacker_ask(job->unpacker, UNPACKER_BEGIN, -1, err) < 0
                     ? -1
                     : add_image(&export, image, err);
        if (result == 0)
            warn(&export);
        strv_done(&export.diff_ids);
    }
    strv_done(&export.written);
    return result < 0 ? -1 : finish(&export, index, err);
}
