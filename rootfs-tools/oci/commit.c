#include "commit.h"

#include <string.h>
#include <unistd.h>

#include "cowfold/store/image.h"
#include "install.h"
#include "original.h"
#include "repack.h"

/* Adds the diff id of each layer that has none yet, and notes in `fresh` which were hashed. */
static int hash_layers(struct image_job *job, const struct strv *layers, int64_t epoch,
                       struct strv *diff_ids, bool *fresh, struct err *err)
{
    struct repack repack = {.job = job};
    for (size_t i = diff_ids->count, stacked = 0; i < layers->count; i++) {
        AUTO_JSON cJSON *known = NULL;
        if (original_recipe(job, layers->items[i], &known, err) < 0)
            return -1;
        fresh[i] = !known;
        if (fresh[i]) {
            if (repack_stack(job, layers->items + stacked, i + 1 - stacked, err) < 0)
                return -1;
            stacked = i + 1;
            known = repack_layer(&repack, layers->items + i, 1, epoch, false, -1, err);
            if (!known)
                return -1;
            install_set_size(job, text_after(layers->items[i], "layers/"),
                             json_integer(known, "size", 0));
        }
        strv_add(diff_ids, json_string(known, "diffId"));
    }
    repack_warn(&repack, "the image, once it is pushed or exported,");
    return 0;
}

/* A recipe also says that its layer is on the disk. */
static int settle_layers(const struct image_job *job, const struct strv *layers, int64_t epoch,
                         const struct strv *diff_ids, const bool *fresh, struct err *err)
{
    if (memchr(fresh, true, layers->count) && syncfs(job->layers) < 0)
        return err_errno(err, NULL, "cannot write the layers to disk");
    for (size_t i = 0; i < layers->count; i++)
        if (fresh[i] &&
            original_set_recipe(job, layers->items[i], diff_ids->items[i], epoch, err) < 0)
            return -1;
    return 0;
}

static int read_names(const cJSON *order, struct strv *names, struct err *err)
{
    AUTO_STRV struct strv given = {0};
    json_strings(order, "names", &given);
    STRV_FOREACH (text, &given) {
        AUTO_REFERENCE struct reference name = {0};
        if (reference_parse_name(text, &name, err) < 0)
            return -1;
        if (!strv_contains(names, name.name))
            strv_add(names, name.name);
    }
    return 0;
}

static int set_config(struct manifest *manifest, const cJSON *given, const struct strv *diff_ids,
                      struct err *err)
{
    AUTO_JSON cJSON *config = json_copy(given);
    cJSON_DeleteItemFromObjectCaseSensitive(config, "rootfs");
    cJSON *rootfs = json_add(config, "rootfs", json_object());
    json_add_string(rootfs, "type", "layers");
    json_add_strings(rootfs, "diff_ids", diff_ids);
    AUTO_FREE char *text = json_print_utf8(config, false);
    if (strlen(text) > DOCUMENT_SIZE_MAX)
        return err_set(err, ERR_POLICY, "Set fewer or shorter variables and labels.",
                       "the configuration is larger than the limit of 4 MiB");
    buf_add_string(&manifest->config, text);
    return manifest_read_config(manifest, err);
}

int commit_image(struct image_job *job, const cJSON *order, cJSON *entries, struct err *err)
{
    const cJSON *config = json_get(order, "config");
    int64_t epoch = json_integer(order, "epoch", -1);
    AUTO_MANIFEST struct manifest manifest = {0};
    AUTO_STRV struct strv layers = {0};
    AUTO_STRV struct strv directories = {0};
    AUTO_STRV struct strv diff_ids = {0};
    bool fresh[IMAGE_LAYERS_MAX] = {0};
    json_strings(order, "layers", &layers);
    json_strings(json_get(config, "rootfs"), "diff_ids", &diff_ids);
    STRV_FOREACH (layer, &layers) {
        if (!text_after(layer, "layers/"))
            return err_set(err, ERR_ARGUMENT, "Export the snapshot, and import it as an image.",
                           "'%s' is not a layer of an image", layer);
        strv_add(&directories, text_after(layer, "layers/"));
    }
    if (read_names(order, &manifest.names, err) < 0 ||
        manifest_set_layer_count(&manifest, (int)layers.count, err) < 0 ||
        hash_layers(job, &layers, epoch, &diff_ids, fresh, err) < 0 ||
        set_config(&manifest, config, &diff_ids, err) < 0 ||
        settle_layers(job, &layers, epoch, &diff_ids, fresh, err) < 0)
        return -1;
    return install_record(job, &manifest, &directories, entries, err);
}
