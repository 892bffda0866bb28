#include "manifest.h"

#include <stdlib.h>
#include <string.h>

#include "../layer/decompress.h"
#include "cowfold/spec/platform.h"
#include "cowfold/store/image.h"

#define NESTING_MAX 8
#define VALUES_MAX 100000 /* each takes some 100 bytes of memory */
#define BLOB_SIZE_MAX (65536 * GIB)

void manifest_done(struct manifest *manifest)
{
    for (size_t i = 0; i < manifest->layer_count; i++)
        free(manifest->layers[i].path);
    free(manifest->layers);
    free(manifest->platform);
    strv_done(&manifest->names);
    strv_done(&manifest->diff_ids);
    buf_done(&manifest->config);
    *manifest = (struct manifest){0};
}

cJSON *manifest_parse(const struct buf *text, const char *what, struct err *err)
{
    const char *start = text_after(buf_text(text), "\xef\xbb\xbf");
    size_t skipped = start ? 3 : 0;
    cJSON *document =
        json_parse_within(buf_text(text) + skipped, text->length - skipped, VALUES_MAX, err);
    if (!document) {
        err_prefix(err, "%s is not valid JSON", what);
        err_hint(err, DAMAGED_HINT);
    }
    return document;
}

static int malformed(const char *problem, struct err *err)
{
    return err_set(err, ERR_ARGUMENT, DAMAGED_HINT, "%s", problem);
}

static int read_descriptor(const cJSON *descriptor, struct blob *blob, struct err *err)
{
    const char *digest = json_string(descriptor, "digest");
    /* It becomes part of a path and of a URL. */
    if (!reference_is_digest(digest))
        return err_set(err, ERR_ARGUMENT, DAMAGED_HINT, "'%.100s' is not a sha256 digest",
                       digest ? digest : "");
    memcpy(blob->digest, digest, DIGEST_SIZE);
    blob->size = json_integer(descriptor, "size", -1);
    if (blob->size < 0 || blob->size > BLOB_SIZE_MAX)
        return malformed("a manifest gives no valid size for a blob", err);
    return 0;
}

static int read_document(const struct documents *documents, const cJSON *descriptor,
                         bool is_manifest, struct buf *text, struct err *err)
{
    const char *what = is_manifest ? "the manifest" : "the configuration";
    struct blob blob = {0};
    char actual[DIGEST_SIZE];
    if (read_descriptor(descriptor, &blob, err) < 0)
        return -1;
    if (blob.size > DOCUMENT_SIZE_MAX)
        return err_set(err, ERR_POLICY, DAMAGED_HINT, "%s is larger than the limit of 4 MiB", what);
    if (documents->read(documents->source, &blob, is_manifest, text, err) < 0)
        return -1;
    digest_of(buf_text(text), text->length, actual);
    if (digest_check(what, blob.digest, actual, err) < 0)
        return -1;
    if ((int64_t)text->length != blob.size)
        return err_set(err, ERR_ARGUMENT, DAMAGED_HINT, "%s has the wrong size for its digest",
                       what);
    return 0;
}

int manifest_set_layer_count(struct manifest *manifest, int count, struct err *err)
{
    if (count > IMAGE_LAYERS_MAX)
        return err_set(err, ERR_POLICY, "Flatten the image, or build it in fewer steps.",
                       "the image has %d layers, more than the limit of %d", count,
                       IMAGE_LAYERS_MAX);
    manifest->layers = memory_new(((size_t)count + 1) * sizeof *manifest->layers);
    manifest->layer_count = (size_t)count;
    return 0;
}

static char *platform_of(const cJSON *object)
{
    return platform_make(json_string(object, "os"), json_string(object, "architecture"),
                         json_string(object, "variant"));
}

int manifest_read_config(struct manifest *manifest, struct err *err)
{
    AUTO_JSON cJSON *config = manifest_parse(&manifest->config, "the configuration", err);
    if (!config)
        return -1;
    if (!cJSON_IsObject(config))
        return malformed("the configuration is not a JSON object", err);
    if (cJSON_GetArraySize(json_get(json_get(config, "config"), "Env")) > ARGS_ITEMS_MAX)
        return err_set(err, ERR_POLICY, "Build the image with fewer.",
                       "the image sets more variables than the limit of %d", ARGS_ITEMS_MAX);
    manifest->platform = platform_of(config);
    json_strings(json_get(config, "rootfs"), "diff_ids", &manifest->diff_ids);
    if (manifest->diff_ids.count != manifest->layer_count)
        return malformed("the manifest and the configuration differ in their number of layers",
                         err);
    STRV_FOREACH (diff_id, &manifest->diff_ids)
        if (!reference_is_digest(diff_id))
            return malformed("the configuration has a diff id that is not a sha256 digest", err);
    return 0;
}

static int read_image(const struct documents *documents, const cJSON *document,
                      struct manifest *manifest, struct err *err)
{
    const cJSON *config = json_get(document, "config");
    const cJSON *layers = json_get(document, "layers");
    const char *type = json_string(config, "mediaType");
    if (json_integer(document, "schemaVersion", 2) == 1)
        return err_set(err, ERR_ARGUMENT, "Push the image again with a current tool.",
                       "the manifest has the obsolete schema 1");
    if (!config)
        return malformed("the manifest has no configuration", err);
    if (type && *type && !strstr(type, "image.config") && !strstr(type, "container.image") &&
        !text_equal(type, "application/octet-stream"))
        return err_set(err, ERR_NOT_FOUND, "Name a container image.",
                       "it is not an image but an artifact of type %.100s", type);
    if (manifest_set_layer_count(manifest, cJSON_IsArray(layers) ? cJSON_GetArraySize(layers) : 0,
                                 err) < 0)
        return -1;
    for (size_t i = 0; i < manifest->layer_count; i++)
        if (read_descriptor(cJSON_GetArrayItem(layers, (int)i), &manifest->layers[i], err) < 0)
            return -1;
    if (read_document(documents, config, false, &manifest->config, err) < 0)
        return -1;
    return manifest_read_config(manifest, err);
}

bool manifest_may_be_image(const cJSON *descriptor)
{
    const char *type = json_string(descriptor, "mediaType");
    if (text_equal(json_string(json_get(descriptor, "platform"), "os"), "unknown"))
        return false;
    return !type || !*type || text_after(type, "application/vnd.oci.image.manifest.") ||
           text_after(type, "application/vnd.oci.image.index.") ||
           text_after(type, "application/vnd.docker.distribution.manifest.");
}

/* How well an index's entry suits, from 0 for not at all. Adds its platform to `offered`. */
static int rate(const struct documents *documents, const cJSON *descriptor, struct strv *offered)
{
    const cJSON *stated = json_get(descriptor, "platform");
    struct blob blob = {0};
    if (!manifest_may_be_image(descriptor) ||
        (documents->has && read_descriptor(descriptor, &blob, &(struct err){0}) == 0 &&
         !documents->has(documents->source, &blob)))
        return 0;
    /* One that states no platform is an index in its turn, or the only image. */
    if (!cJSON_IsObject(stated))
        return json_get(descriptor, "artifactType") ? 1 : 3;
    AUTO_FREE char *platform = platform_of(stated);
    int fit = platform_fit(documents->platform, platform);
    if (offered->count < 16 && !strv_contains(offered, platform))
        strv_add(offered, platform);
    return fit ? 3 + fit : documents->or_any_platform ? 2 : 0;
}

static const cJSON *choose(const struct documents *documents, const cJSON *index, struct err *err)
{
    AUTO_STRV struct strv offered = {0};
    const cJSON *best = NULL;
    const cJSON *descriptor;
    int best_rating = 0;
    cJSON_ArrayForEach (descriptor, json_get(index, "manifests")) {
        int rating = rate(documents, descriptor, &offered);
        best = rating > best_rating ? descriptor : best;
        best_rating = rating > best_rating ? rating : best_rating;
    }
    AUTO_FREE char *list = strv_join(&offered, ", ");
    if (!best && offered.count == 0)
        malformed("the index leads to no image: its manifests are missing", err);
    else if (!best)
        err_set(err, ERR_ARGUMENT, FOREIGN_HINT, "there is no image for %s, only for %s",
                documents->platform, list);
    return best;
}

int manifest_resolve(const struct documents *documents, const cJSON *document,
                     struct manifest *manifest, struct err *err)
{
    AUTO_JSON cJSON *fetched = NULL;
    for (int depth = 0; json_get(document, "manifests"); depth++) {
        AUTO_BUF struct buf text = {0};
        if (depth == NESTING_MAX)
            return malformed("the indexes are nested too deeply", err);
        const cJSON *descriptor = choose(documents, document, err);
        if (!descriptor || read_document(documents, descriptor, true, &text, err) < 0)
            return -1;
        json_release(&fetched);
        document = fetched = manifest_parse(&text, "the manifest", err);
        if (!document)
            return -1;
    }
    return read_image(documents, document, manifest, err);
}
