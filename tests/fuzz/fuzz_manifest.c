/* Saved images: the archive, its indexes, manifests and configurations, on their way into a store.
 * The first line is the name to import under, if any, and the rest a script (script.h). */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../../rootfs-tools/layer/unpacker.h"
#include "../../rootfs-tools/oci/import.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/store/image.h"
#include "scratch.h"
#include "script.h"

/* In place of the unpacker, which the layer target tests: layers are only hashed. */
void __wrap_unpacker_send(int unpacker, const struct unpacker_order *order, int fd);
int __wrap_unpacker_receive(int unpacker, struct unpacker_reply *reply, struct err *err);
int __wrap_unpacker_ask(int unpacker, enum unpacker_verb verb, int fd, struct err *err);

static int layer_pipe = -1;

void __wrap_unpacker_send(int unpacker, const struct unpacker_order *order, int fd)
{
    fd_close(&layer_pipe);
    layer_pipe = dup(fd);
    REQUIRE(order->bytes_left >= 0 && order->expansion_limit > 0);
    if (order->verb == UNPACKER_UNPACK)
        REQUIRE(mkdirat(unpacker, order->name, 0755) == 0);
}

int __wrap_unpacker_receive(int unpacker, struct unpacker_reply *reply, struct err *err)
{
    AUTO_BUF struct buf layer = {0};
    (void)unpacker;
    REQUIRE(file_read_fd(layer_pipe, "", GIB, &layer, err) == 0);
    *reply = (struct unpacker_reply){.bytes = (int64_t)layer.length};
    digest_of(layer.data, layer.length, reply->diff_id);
    return 0;
}

int __wrap_unpacker_ask(int unpacker, enum unpacker_verb verb, int fd, struct err *err)
{
    (void)unpacker, (void)err;
    REQUIRE(verb == UNPACKER_BEGIN || fd >= 0);
    return 0;
}

void fuzz_prepare(void)
{
    REQUIRE(freopen("/dev/null", "w", stdout));
}

/* What an import reports is in the store, whole, and fit to start a sandbox from. */
static void check_entry(const struct store *store, const cJSON *entry)
{
    AUTO(image_done) struct image image = {0};
    AUTO_BUF struct buf config = {0};
    struct err err;
    char digest[DIGEST_SIZE];
    REQUIRE(args_apply(image_fields, entry, ARGS_FROM_RECORD, &image, &err) == 0);
    AUTO_JSON cJSON *found = image_find(store, image.name ? image.name : image.id, &err);
    REQUIRE(found);
    STRV_FOREACH (layer, &image.layers)
        REQUIRE(text_after(layer, "layers/") && faccessat(store->fd, layer, F_OK, 0) == 0);
    STRV_FOREACH (pair, &image.env)
        REQUIRE(strchr(pair, '=') && pair[0] != '=');
    AUTO_FREE char *path = image_config_path(image.id);
    REQUIRE(file_read(store->fd, path, GIB, &config, &err) == 0);
    digest_of(config.data, config.length, digest);
    REQUIRE(text_equal(digest, image.id));
}

void fuzz_one(struct input *input)
{
    int store = scratch_reset();
    AUTO_FREE char *name = input_text(input, "\n");
    AUTO_BUF struct buf tar = {0};
    AUTO_JSON cJSON *entries = json_array();
    AUTO_CLOSE int layers = scratch_directory(store, "layers");
    AUTO_CLOSE int staging = scratch_directory(store, "tmp");
    struct image_job job = {
        .store = {.fd = store, .path = (char[]){INSIDE}},
        .settings = {.max_size = 65536 * GIB, .max_files = 1000, .max_expansion = 100000},
        .platform = (char[]){"linux/arm/v7"},
        .events = {.lock = PTHREAD_MUTEX_INITIALIZER, .shared = -1},
        .staging = staging,
        .unpacker = staging,
        .claims = -1,
        .layers = layers};
    struct err err = {0};
    const cJSON *entry;
    REQUIRE(mkdirat(store, "blobs", 0700) == 0 && mkdirat(store, "images", 0700) == 0);
    script_to_tar(*input, &tar);
    AUTO_CLOSE int archive = fuzz_file(tar.data, tar.length);
    if (reference_path(name) || reference_id(name) || strchr(name, '@'))
        return;
    int result = import_images(&job, archive, IMPORT_ALL, *name ? name : NULL, entries, &err);
    string_set(&job.events.title, NULL);
    scratch_check_canary();
    if (result < 0)
        fuzz_check_error(&err);
    AUTO_JSON cJSON *stored = image_list(&job.store, &err);
    REQUIRE(stored && (result == 0) == (stored->child != NULL));
    cJSON_ArrayForEach (entry, entries)
        check_entry(&job.store, entry);
}
