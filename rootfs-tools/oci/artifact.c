#include "artifact.h"

#include <string.h>

#include "cowfold/base/text.h"

#define ANY_BYTES "application/octet-stream"

/* Builders are careless with media types, so only one that says something else counts. */
static bool says_nothing(const char *type)
{
    return !type || !*type || text_equal(type, ANY_BYTES);
}

static bool may_be_config(const char *type)
{
    return says_nothing(type) || strstr(type, "image.config") || strstr(type, "container.image");
}

static bool may_be_layer(const char *type)
{
    static const char *const parts[] = {"image.layer", "image.rootfs", "tar", "gzip", "zstd", "xz"};
    for (size_t i = 0; type && i < COUNT(parts); i++)
        if (strstr(type, parts[i]))
            return true;
    return says_nothing(type);
}

static const char *first_layer_type(const cJSON *manifest)
{
    return json_string(cJSON_GetArrayItem(json_get(manifest, "layers"), 0), "mediaType");
}

bool artifact_entry_may_be_image(const cJSON *descriptor)
{
    const char *type = json_string(descriptor, "mediaType");
    const cJSON *platform = json_get(descriptor, "platform");
    /* For an image, artifactType may repeat the type of its configuration. */
    if (platform ? text_equal(json_string(platform, "os"), "unknown")
                 : !may_be_config(json_string(descriptor, "artifactType")))
        return false;
    return !type || !*type || text_after(type, "application/vnd.oci.image.manifest.") ||
           text_after(type, "application/vnd.oci.image.index.") ||
           text_after(type, "application/vnd.docker.distribution.manifest.");
}

const char *artifact_type_by_manifest(const cJSON *manifest)
{
    const cJSON *config = json_get(manifest, "config");
    const cJSON *layer;
    const char *declared = json_string(manifest, "artifactType");
    const char *config_type = json_string(config, "mediaType");
    if (!config || !may_be_config(config_type))
        return declared ? declared : config_type;
    cJSON_ArrayForEach (layer, json_get(manifest, "layers"))
        if (may_be_layer(json_string(layer, "mediaType")))
            return NULL;
    return first_layer_type(manifest);
}

const char *artifact_type_by_config(const cJSON *manifest, const cJSON *config)
{
    const char *declared = json_string(manifest, "artifactType");
    const char *architecture = json_string(config, "architecture");
    /* Some tools wrap a plain file in a whole configuration, which is then for no machine. */
    bool is_wrapped_file =
        (!architecture || !*architecture) && text_equal(first_layer_type(manifest), ANY_BYTES);
    if (json_get(config, "rootfs") && !is_wrapped_file)
        return NULL;
    return declared ? declared : "unknown";
}

int artifact_refuse(const char *type, struct err *err)
{
    return err_set(err, ERR_NOT_FOUND, "Name a container image.",
                   "it is not an image but an artifact of type %.100s", type);
}
