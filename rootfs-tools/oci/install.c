#include "install.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "../layer/unpack.h"
#include "../layer/unpacker.h"
#include "cowfold/base/clock.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/uuid.h"
#include "cowfold/store/image.h"
#include "original.h"

#define SIZE_XATTR "user.cowfold.size" /* on a layer's root, which no sandbox sees */
#define EXPANSION_ALLOWANCE (512 * MIB)
#define LOCAL_PROGRESS_DELAY 2000

struct staging {
    struct image_job *job;
    const struct manifest *manifest;
    const struct layer_source *source;
    struct strv chain;
    char draft[UUID_SIZE]; /* the name of the layer being unpacked, until it is verified */
    struct unpacker_reply sum;
};

/* A layer unpacks differently on different layers, so its directory is named after them all. */
static void chain_ids(const struct manifest *manifest, struct strv *chain)
{
    char id[DIGEST_SIZE] = "";
    STRV_FOREACH (diff_id, &manifest->diff_ids) {
        AUTO_FREE char *pair = string_format("%s %s", id, diff_id);
        if (*id)
            digest_of(pair, strlen(pair), id);
        else
            memcpy(id, diff_id, DIGEST_SIZE);
        strv_add(chain, id + strlen(DIGEST_PREFIX));
    }
}

/* A layer that is stored, or that this job has staged. */
static int open_layer(const struct image_job *job, const char *name)
{
    int fd = fd_open_beneath(job->layers, name, O_DIRECTORY, 0);
    return fd >= 0 ? fd : fd_open_beneath(job->staging, name, O_DIRECTORY, 0);
}

void install_set_size(const struct image_job *job, const char *name, int64_t size)
{
    AUTO_CLOSE int fd = open_layer(job, name);
    fsetxattr(fd, SIZE_XATTR, &size, sizeof size, 0);
}

static size_t first_missing(const struct staging *staging)
{
    size_t index = 0;
    for (; index < staging->chain.count; index++) {
        AUTO_CLOSE int fd = open_layer(staging->job, staging->chain.items[index]);
        if (fd < 0)
            break;
    }
    return index;
}

/* Jobs that lack the same layer lack the same lowest one, so one claim covers all that they
 * share. A job only waits while it has no such claim, which rules out a deadlock. */
static ssize_t claim_missing(const struct staging *staging, struct err *err)
{
    for (;;) {
        size_t first = first_missing(staging);
        /* A registry that a call chose could name a popular layer, and then never send it. */
        if (first == staging->chain.count || staging->source->is_local || staging->job->public_only)
            return (ssize_t)first;
        if (image_job_claim(staging->job, staging->chain.items[first], err) < 0)
            return -1;
        if (first_missing(staging) == first)
            return (ssize_t)first;
        image_job_release(staging->job, staging->chain.items[first]);
    }
}

int64_t install_expansion_limit(const struct image_job *job, int64_t size)
{
    return EXPANSION_ALLOWANCE + size * job->settings.max_expansion;
}

static int read_layer(struct staging *staging, size_t index, enum unpacker_verb verb,
                      struct unpacker_reply *reply, struct err *err)
{
    const struct image_job *job = staging->job;
    const struct layer_source *source = staging->source;
    struct unpacker_order order = {
        .verb = verb,
        .bytes_left = job->settings.max_size - staging->sum.bytes,
        .expansion_limit = install_expansion_limit(job, staging->manifest->layers[index].size),
        .files_left = job->settings.max_files - staging->sum.files};
    memcpy(order.name, staging->draft, sizeof order.name);
    AUTO_CLOSE int theirs = -1;
    AUTO_CLOSE int ours = -1;
    if (fd_pipe(&theirs, &ours) < 0)
        return err_errno(err, NULL, "cannot make a pipe");
    fcntl(ours, F_SETPIPE_SZ, (int)MIB);
    unpacker_send(job->unpacker, &order, theirs);
    fd_close(&theirs);
    int sent = source->send(source->context, index, ours, err);
    fd_close(&ours);
    struct err complaint;
    bool unpacked = unpacker_receive(job->unpacker, reply, &complaint) == 0;
    /* If the digest is wrong, that is the cause of any damage that the unpacker met. */
    if (sent < 0 || ((unpacked || complaint.code == ERR_ARGUMENT) &&
                     source->verify(source->context, index, err) < 0))
        return -1;
    if (!unpacked) {
        *err = complaint;
        return -1;
    }
    return digest_check("its content", staging->manifest->diff_ids.items[index], reply->diff_id,
                        err);
}

static int stack_layer(struct staging *staging, size_t index, struct err *err)
{
    struct unpacker_reply reply;
    if (staging->source->check_stored && read_layer(staging, index, UNPACKER_HASH, &reply, err) < 0)
        return -1;
    AUTO_CLOSE int fd = open_layer(staging->job, staging->chain.items[index]);
    return unpacker_ask(staging->job->unpacker, UNPACKER_STACK, fd, err);
}

static int stage_layer(struct staging *staging, size_t index, struct err *err)
{
    struct unpacker_reply reply = {0};
    int dir = staging->job->staging;
    uuid_generate(staging->draft);
    if (read_layer(staging, index, UNPACKER_UNPACK, &reply, err) < 0)
        return -1;
    if (renameat(dir, staging->draft, dir, staging->chain.items[index]) < 0)
        return err_errno(err, NULL, "cannot stage it");
    staging->sum.bytes += reply.bytes;
    staging->sum.files += reply.files;
    staging->sum.squashed += reply.squashed;
    staging->sum.xattrs_dropped += reply.xattrs_dropped;
    install_set_size(staging->job, staging->chain.items[index], reply.bytes);
    return 0;
}

static void warn_of_losses(const struct staging *staging)
{
    struct image_job *job = staging->job;
    if (staging->sum.squashed)
        events_log(&job->events, LOG_WARNING,
                   "%" PRId64 " of the image's files have an owner or group above %u, the highest "
                   "id here, and belong to root instead",
                   staging->sum.squashed, idmap_count(&job->store.map.uids) - 1);
    if (staging->sum.xattrs_dropped)
        events_log(&job->events, LOG_WARNING,
                   "%" PRId64 " of the image's extended attributes could not be stored",
                   staging->sum.xattrs_dropped);
}

static int stage_from(struct staging *staging, size_t first, struct err *err)
{
    struct image_job *job = staging->job;
    const struct layer_source *source = staging->source;
    size_t count = staging->chain.count;
    int64_t total = 0;
    for (size_t i = source->check_stored ? 0 : first; i < count; i++)
        total += staging->manifest->layers[i].size;
    if (total > job->settings.max_size)
        return unpack_too_large(err);
    events_begin_progress(&job->events, source->title, total,
                          source->is_local ? LOCAL_PROGRESS_DELAY : 0);
    if (source->begin && source->begin(source->context, first, err) < 0)
        return -1;
    if (unpacker_ask(job->unpacker, UNPACKER_BEGIN, -1, err) < 0)
        return -1;
    for (size_t i = 0; i < count; i++)
        if ((i < first ? stack_layer : stage_layer)(staging, i, err) < 0)
            return err_prefix(err, "layer %zu of %zu", i + 1, count);
    warn_of_losses(staging);
    return 0;
}

int install_stage(struct image_job *job, const struct manifest *manifest,
                  const struct layer_source *source, struct err *err)
{
    struct staging staging = {.job = job, .manifest = manifest, .source = source};
    chain_ids(manifest, &staging.chain);
    ssize_t first = claim_missing(&staging, err);
    int result = first < 0 ? -1 : 0;
    if (first >= 0 && ((size_t)first < staging.chain.count || source->check_stored))
        result = stage_from(&staging, (size_t)first, err);
    if (result < 0 && first >= 0 && (size_t)first < staging.chain.count)
        image_job_release(job, staging.chain.items[first]);
    strv_done(&staging.chain);
    return result;
}

/* The files reach the disk before their directory has its name, so that a layer which is there
 * after a power cut is whole. */
static int store_layers(const struct image_job *job, const struct strv *chain, struct err *err)
{
    bool synced = false;
    STRV_FOREACH (name, chain) {
        if (faccessat(job->layers, name, F_OK, 0) == 0)
            continue;
        if (!synced && syncfs(job->staging) < 0)
            return err_errno(err, NULL, "cannot write the layers to disk");
        synced = true;
        /* If another job was first, sandboxes may stand on its copy already. */
        if (renameat2(job->staging, name, job->layers, name, RENAME_NOREPLACE) < 0 &&
            errno != EEXIST)
            return err_errno(err, NULL, "cannot store a layer");
    }
    return 0;
}

/* One string may stand for a list: Docker takes it as the only word. */
static void add_words(cJSON *entry, const char *key, const cJSON *config, const char *field)
{
    AUTO_STRV struct strv words = {0};
    if (json_string(config, field))
        strv_add(&words, json_string(config, field));
    json_strings(config, field, &words);
    json_add_strings(entry, key, &words);
}

static void add_variables(cJSON *entry, const cJSON *config)
{
    AUTO_STRV struct strv pairs = {0};
    cJSON *env = json_add(entry, "env", json_array());
    STRV_ADD(&pairs, json_string(config, "Env"));
    json_strings(config, "Env", &pairs);
    STRV_FOREACH (pair, &pairs)
        if (pair[0] != '=' && strchr(pair, '='))
            json_add_string(env, NULL, pair);
}

static void add_process(cJSON *entry, const cJSON *config)
{
    const char *user = json_string(config, "User");
    const char *workdir = json_string(config, "WorkingDir");
    add_variables(entry, config);
    add_words(entry, "entrypoint", config, "Entrypoint");
    add_words(entry, "cmd", config, "Cmd");
    json_add_string(entry, "user", user && *user ? user : NULL);
    json_add_string(entry, "workdir", workdir && *workdir ? workdir : NULL);
}

static cJSON *make_entry(const struct image_job *job, const struct manifest *manifest,
                         const char *id, const struct strv *chain)
{
    AUTO_JSON cJSON *config = manifest_parse(&manifest->config, "", &(struct err){0});
    cJSON *entry = json_object();
    cJSON *layers = json_add(entry, "layers", json_array());
    int64_t total = 0;
    STRV_FOREACH (name, chain) {
        AUTO_CLOSE int fd = open_layer(job, name);
        int64_t size;
        total += fgetxattr(fd, SIZE_XATTR, &size, sizeof size) == sizeof size ? size : 0;
        json_add_owned(layers, NULL, string_format("layers/%s", name));
    }
    json_add_string(entry, "id", id);
    json_add_string(entry, "digest", *manifest->digest ? manifest->digest : NULL);
    json_add_string(entry, "platform", manifest->platform);
    json_add_integer(entry, "size", total);
    json_add_owned(entry, "storedAt", clock_iso8601(clock_wall()));
    add_process(entry, json_get(config, "config"));
    return entry;
}

int install_record(struct image_job *job, const struct manifest *manifest, const struct strv *chain,
                   cJSON *entries, struct err *err)
{
    char id[DIGEST_SIZE];
    digest_of(manifest->config.data, manifest->config.length, id);
    AUTO_FREE char *path = image_config_path(id);
    if (faccessat(job->store.fd, path, F_OK, 0) < 0 &&
        store_replace(NULL, &job->store, path, manifest->config.data, manifest->config.length, true,
                      err) < 0)
        return -1;
    AUTO_JSON cJSON *unnamed = make_entry(job, manifest, id, chain);
    for (size_t i = 0; i == 0 || i < manifest->names.count; i++) {
        cJSON *entry = json_add(entries, NULL, json_copy(unnamed));
        json_add_string(entry, "name", manifest->names.count ? manifest->names.items[i] : NULL);
        if (image_add(&job->store, entry, err) < 0)
            return -1;
    }
    return 0;
}

static int note_originals(const struct image_job *job, const struct manifest *manifest,
                          const struct strv *chain, struct err *err)
{
    for (size_t i = 0; i < chain->count; i++) {
        const struct blob *blob = &manifest->layers[i];
        if (!*blob->digest)
            continue;
        AUTO_FREE char *layer = string_format("layers/%s", chain->items[i]);
        AUTO_JSON cJSON *note = original_descriptor(blob->media_type, blob->digest, blob->size);
        json_add_string(note, "diffId", blob->media_type ? manifest->diff_ids.items[i] : NULL);
        if ((blob->media_type && original_keep(job, layer, blob->digest, err) < 0) ||
            original_note(job, layer, note, manifest->source, err) < 0)
            return -1;
    }
    return 0;
}

int install_commit(struct image_job *job, const struct manifest *manifest, cJSON *entries,
                   struct err *err)
{
    AUTO_STRV struct strv chain = {0};
    chain_ids(manifest, &chain);
    /* In this order, because a layer that is stored is never fetched again. */
    if (note_originals(job, manifest, &chain, err) < 0 || store_layers(job, &chain, err) < 0)
        return -1;
    return install_record(job, manifest, &chain, entries, err);
}
