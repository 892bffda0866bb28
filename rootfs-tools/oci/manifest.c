#include "manifest.h"

#include <stdlib.h>
#include <string.h>

#include "../image_job.h"
#include "../layer/decompress.h"
#include "artifact.h"
#include "cowfold/spec/platform.h"
#include "cowfold/store/image.h"

#define NESTING_MAX 8
#define PASSED_OVER_MAX 256
#define VALUES_MAX 100000 /* each takes some 100 bytes of memory */
#define BLOB_SIZE_MAX (65536 * GIB)

/* What a manifest or an index leads to. All but an image fill `err`. */
enum found {
    FOUND_FAULT = -1,
    FOUND_IMAGE,
    FOUND_ARTIFACT
};

struct search {
    struct documents *documents;
    struct manifest *manifest;
};

/* The entries of an index that suit, best first: one more than can ever be tried. */
struct choices {
    struct choice {
        int rating;
        struct blob blob; /* of size -1 if it is malformed, which matters only in its turn */
    } items[PASSED_OVER_MAX + 2];
    size_t count;
};

void manifest_done(struct manifest *manifest)
{
    for (size_t i = 0; i < manifest->layer_count; i++)
        free(manifest->layers[i].path);
    free(manifest->layers);
    free(manifest->platform);
    free(manifest->source);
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

static int read_document(const struct documents *documents, struct blob blob, bool is_manifest,
                         struct buf *text, struct err *err)
{
    const char *what = is_manifest ? "the manifest" : "the configuration";
    char actual[DIGEST_SIZE];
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

static int check_layer_count(int count, struct err *err)
{
    if (count <= IMAGE_LAYERS_MAX)
        return 0;
    return err_set(err, ERR_POLICY, "Flatten the image, or build it in fewer steps.",
                   "the image has %d layers, more than the limit of %d", count, IMAGE_LAYERS_MAX);
}

int manifest_set_layer_count(struct manifest *manifest, int count, struct err *err)
{
    if (check_layer_count(count, err) < 0)
        return -1;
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

static enum found found_artifact(const char *type, struct err *err)
{
    artifact_refuse(type, err);
    return FOUND_ARTIFACT;
}

static enum found read_image(const struct search *search, const cJSON *document, struct err *err)
{
    struct manifest *manifest = search->manifest;
    const cJSON *layers = json_get(document, "layers");
    const char *type = artifact_type_by_manifest(document);
    AUTO_BUF struct buf text = {0};
    if (json_integer(document, "schemaVersion", 2) == 1)
        return err_set(err, ERR_ARGUMENT, "Push the image again with a current tool.",
                       "the manifest has the obsolete schema 1");
    if (type)
        return found_artifact(type, err);
    if (!json_get(document, "config"))
        return malformed("the manifest has no configuration", err);
    struct blob blob = {0};
    int count = cJSON_IsArray(layers) ? cJSON_GetArraySize(layers) : 0;
    if (check_layer_count(count, err) < 0 ||
        read_descriptor(json_get(document, "config"), &blob, err) < 0 ||
        read_document(search->documents, blob, false, &text, err) < 0)
        return FOUND_FAULT;
    AUTO_JSON cJSON *config = manifest_parse(&text, "the configuration", err);
    type =
        cJSON_IsObject(config) || !text.length ? artifact_type_by_config(document, config) : NULL;
    if (type)
        return found_artifact(type, err);
    json_release(&config);
    manifest->config = text;
    text = (struct buf){0};
    if (manifest_set_layer_count(manifest, count, err) < 0)
        return FOUND_FAULT;
    for (int i = 0; i < count; i++)
        if (read_descriptor(cJSON_GetArrayItem(layers, i), &manifest->layers[i], err) < 0)
            return FOUND_FAULT;
    return manifest_read_config(manifest, err);
}

/* How well an index's entry suits, from 0 for not at all. Adds its platform to `offered`. */
static int rate(const struct documents *documents, const cJSON *descriptor, struct strv *offered)
{
    const cJSON *stated = json_get(descriptor, "platform");
    struct blob blob = {0};
    if (!artifact_entry_may_be_image(descriptor) ||
        (documents->has && read_descriptor(descriptor, &blob, &(struct err){0}) == 0 &&
         !documents->has(documents->source, &blob)))
        return 0;
    /* One that states no platform is an index in its turn, or the only image. */
    if (!cJSON_IsObject(stated))
        return 2;
    AUTO_FREE char *platform = platform_of(stated);
    int fit = platform_fit(documents->platform, platform);
    if (offered->count < 16 && !strv_contains(offered, platform))
        strv_add(offered, platform);
    return fit ? 2 + fit : documents->or_any_platform ? 1 : 0;
}

/* Behind those that suit as well. When the list is full, the worst falls off. */
static void add_choice(struct choices *choices, struct choice choice)
{
    size_t at = choices->count;
    choices->count += at < COUNT(choices->items);
    for (; at > 0 && choices->items[at - 1].rating < choice.rating; at--)
        if (at < choices->count)
            choices->items[at] = choices->items[at - 1];
    if (at < choices->count)
        choices->items[at] = choice;
}

static enum found list_choices(const struct documents *documents, const cJSON *index,
                               struct choices *choices, struct err *err)
{
    AUTO_STRV struct strv offered = {0};
    const cJSON *descriptor;
    bool names_images = false;
    cJSON_ArrayForEach (descriptor, json_get(index, "manifests")) {
        struct choice choice = {.rating = rate(documents, descriptor, &offered)};
        names_images |= artifact_entry_may_be_image(descriptor);
        if (read_descriptor(descriptor, &choice.blob, &(struct err){0}) < 0)
            choice.blob.size = -1;
        if (choice.rating > 0)
            add_choice(choices, choice);
    }
    if (choices->count > 0)
        return FOUND_IMAGE;
    AUTO_FREE char *list = strv_join(&offered, ", ");
    if (offered.count > 0)
        return err_set(err, ERR_ARGUMENT, FOREIGN_HINT, "there is no image for %s, only for %s",
                       documents->platform, list);
    if (names_images)
        return malformed("the index leads to no image: its manifests are missing", err);
    return found_artifact("index", err);
}

/* Frees *owned, the document's memory, before it reads another. Only an artifact makes it try an
 * index's next entry: after a fault, that might be the wrong image.
 * NOLINTNEXTLINE(misc-no-recursion): no deeper than NESTING_MAX. */
static enum found search_in(const struct search *search, const cJSON *document, cJSON **owned,
                            int depth, struct err *err)
{
    struct choices choices = {0};
    if (!json_get(document, "manifests"))
        return read_image(search, document, err);
    if (depth == NESTING_MAX)
        return malformed("the indexes are nested too deeply", err);
    enum found found = list_choices(search->documents, document, &choices, err);
    json_release(owned);
    for (size_t i = 0; i < choices.count && (i == 0 || found == FOUND_ARTIFACT); i++) {
        AUTO_BUF struct buf text = {0};
        if (i > 0 && ++search->documents->passed_over > PASSED_OVER_MAX)
            return err_set(err, ERR_POLICY, "Copy the image without its artifacts.",
                           "its indexes list more artifacts than the limit of %d", PASSED_OVER_MAX);
        if (choices.items[i].blob.size < 0)
            return malformed("an index has an entry with no valid size, or one whose digest is "
                             "not a sha256 digest",
                             err);
        if (read_document(search->documents, choices.items[i].blob, true, &text, err) < 0)
            return FOUND_FAULT;
        AUTO_JSON cJSON *inner = manifest_parse(&text, "the manifest", err);
        buf_done(&text);
        found = inner ? search_in(search, inner, &inner, depth + 1, err) : FOUND_FAULT;
    }
    return found;
}

int manifest_resolve(struct documents *documents, const cJSON *document, struct manifest *manifest,
                     struct err *err)
{
    const struct search search = {documents, manifest};
    return search_in(&search, document, &(cJSON *){NULL}, 0, err) == FOUND_IMAGE ? 0 : -1;
}
