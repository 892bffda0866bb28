#include "export.h"

#include <string.h>

#include "../layer/tar.h"
#include "original.h"
#include "outgoing.h"

struct writer {
    struct tar_writer *tar;
    struct strv written; /* the digest of each blob */
    cJSON *manifests;    /* for index.json */
    cJSON *docker_list;  /* manifest.json */
};

static char *blob_path(const cJSON *blob)
{
    return string_format("blobs/sha256/%s", json_string(blob, "digest") + strlen(DIGEST_PREFIX));
}

static int has_blob(void *context, const cJSON *blob, struct err *err)
{
    const struct writer *writer = context;
    (void)err;
    return strv_contains(&writer->written, json_string(blob, "digest"));
}

static int put_blob(void *context, const cJSON *blob, int fd, struct err *err)
{
    struct writer *writer = context;
    AUTO_FREE char *path = blob_path(blob);
    AUTO_TAR_ENTRY struct archive_entry *entry = tar_new_entry(path, json_integer(blob, "size", 0));
    strv_add(&writer->written, json_string(blob, "digest"));
    return tar_add(writer->tar, entry, fd, err);
}

static int add_json(struct writer *writer, const char *path, const cJSON *value, struct err *err)
{
    AUTO_FREE char *text = json_print_utf8(value, false);
    return tar_add_file(writer->tar, path, text, strlen(text), err);
}

/* skopeo gives a directory that the archive only implies to root, which an ordinary user cannot. */
static int add_directory(struct writer *writer, const char *path, struct err *err)
{
    AUTO_TAR_ENTRY struct archive_entry *entry = tar_new_entry(path, 0);
    archive_entry_set_mode(entry, AE_IFDIR | 0755);
    return tar_add(writer->tar, entry, -1, err);
}

static void list_for_docker(struct writer *writer, const cJSON *manifest, const char *name)
{
    cJSON *item = json_add(writer->docker_list, NULL, json_object());
    json_add_owned(item, "Config", blob_path(json_get(manifest, "config")));
    json_add_string(json_add(item, "RepoTags", json_array()), NULL, name);
    cJSON *layers = json_add(item, "Layers", json_array());
    const cJSON *layer;
    cJSON_ArrayForEach (layer, json_get(manifest, "layers"))
        json_add_owned(layers, NULL, blob_path(layer));
}

static int add_manifest(struct writer *writer, const cJSON *manifest, const char *name,
                        struct err *err)
{
    AUTO_FREE char *text = json_print_utf8(manifest, false);
    char digest[DIGEST_SIZE];
    digest_of(text, strlen(text), digest);
    cJSON *item = json_add(writer->manifests, NULL,
                           original_descriptor(MEDIA_MANIFEST, digest, (int64_t)strlen(text)));
    cJSON *annotations = json_add(item, "annotations", json_object());
    json_add_string(annotations, "io.containerd.image.name", name);
    json_add_string(annotations, "org.opencontainers.image.ref.name", name);
    list_for_docker(writer, manifest, name);
    if (strv_contains(&writer->written, digest))
        return 0;
    strv_add(&writer->written, digest);
    AUTO_FREE char *path = blob_path(item);
    return tar_add_file(writer->tar, path, text, strlen(text), err);
}

static int add_image(struct image_job *job, struct writer *writer, const cJSON *image,
                     struct err *err)
{
    const struct destination archive = {.has = has_blob, .put = put_blob, .context = writer};
    AUTO_REFERENCE struct reference name = {0};
    /* A digest would be wrong for the new manifest, whose image then has no name. */
    if (json_string(image, "name"))
        reference_parse_name(json_string(image, "name"), &name, &(struct err){0});
    AUTO_JSON cJSON *manifest = outgoing_send(job, image, &archive, err);
    return manifest ? add_manifest(writer, manifest, name.name, err) : -1;
}

static int write_archive(struct image_job *job, struct writer *writer, const cJSON *images,
                         struct err *err)
{
    AUTO_JSON cJSON *index = json_object();
    AUTO_JSON cJSON *layout = json_object();
    const cJSON *image;
    json_add_string(layout, "imageLayoutVersion", "1.0.0");
    json_add_integer(index, "schemaVersion", 2);
    writer->manifests = json_add(index, "manifests", json_array());
    if (add_directory(writer, "blobs/", err) < 0 || add_directory(writer, "blobs/sha256/", err) < 0)
        return -1;
    cJSON_ArrayForEach (image, images)
        if (add_image(job, writer, image, err) < 0)
            return -1;
    if (add_json(writer, "index.json", index, err) < 0 ||
        add_json(writer, "oci-layout", layout, err) < 0 ||
        add_json(writer, "manifest.json", writer->docker_list, err) < 0)
        return -1;
    return tar_finish(writer->tar, err);
}

int export_images(struct image_job *job, const cJSON *images, int out, struct err *err)
{
    AUTO_TAR_WRITER struct tar_writer *tar = tar_new_writer(out, err);
    AUTO_JSON cJSON *docker_list = json_array();
    struct writer writer = {.tar = tar, .docker_list = docker_list};
    int result = tar ? write_archive(job, &writer, images, err) : -1;
    strv_done(&writer.written);
    return result;
}
