/* cowfold image ... */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "command.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/log.h"
#include "cowfold/base/text.h"
#include "cowfold/base/uuid.h"
#include "cowfold/client/pull.h"
#include "cowfold/spec/reference.h"
#include "cowfold/store/snapshot.h"
#include "output.h"
#include "progress_bar.h"

struct fetch_flags {
    bool quiet;
};

static const struct arg fetch_args[] = {
    {ARG("quiet", ARG_BOOL, struct fetch_flags, quiet), .letter = 'q', .help = "Show no progress."},
    {0},
};

struct prune_flags {
    bool all;
    bool force;
};

static const struct arg prune_args[] = {
    {ARG("all", ARG_BOOL, struct prune_flags, all), .letter = 'a',
     .help = "Remove named images too, unless a sandbox or a snapshot uses them."},
    {ARG("force", ARG_BOOL, struct prune_flags, force), .letter = 'f',
     .help = "Accepted for Docker's sake."},
    {0},
};

static const char *title_of(const cJSON *entry)
{
    const char *name = json_string(entry, "name");
    return name ? name : json_string(entry, "id");
}

static int fetch(const struct invocation *invocation, const char *action, int file, struct err *err)
{
    const struct fetch_flags *flags = invocation->flags;
    const struct pull_request request = {.reference = invocation->operands.items[0],
                                         .settings = &invocation->settings.pull,
                                         .progress = flags->quiet ? NULL : progress_bar_show,
                                         .listener = &(struct progress_bar){0}};
    AUTO_STORE(store);
    if (store_open(invocation->settings.general.store, &store, err) < 0)
        return -1;
    AUTO_JSON cJSON *entries =
        pull_run_helper(NULL, &store, action, &request, file, invocation->operands.items[1], err);
    const cJSON *entry;
    cJSON_ArrayForEach (entry, entries)
        output_line("%s", title_of(entry));
    return entries ? 0 : -1;
}

static int pull_image(struct invocation *invocation, struct err *err)
{
    const char *reference = invocation->operands.items[0];
    if (reference_path(reference) || reference_id(reference) || text_equal(reference, IMAGE_HOST) ||
        text_after(reference, SNAPSHOT_PREFIX))
        return err_set(err, ERR_ARGUMENT, "For a file or a directory, use `cowfold image import`.",
                       "'%s' is not in a registry", reference);
    /* To ask for a pull is to ask what the tag means now. */
    string_set(&invocation->settings.pull.policy, "always");
    return fetch(invocation, "pull", -1, err);
}

static int import_image(struct invocation *invocation, struct err *err)
{
    const char *path = invocation->operands.items[0];
    if (reference_path(path) && access(path, F_OK) < 0)
        path = reference_path(path);
    AUTO_CLOSE int file = text_equal(path, "-") ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
                                                : open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (file < 0)
        return err_errno(err, NULL, "cannot open '%s'", path);
    if (isatty(file))
        return err_set(err, ERR_ARGUMENT, "Pipe one in: docker save NAME | cowfold image import -",
                       "an archive cannot be read from a terminal");
    return fetch(invocation, "import", file, err);
}

static cJSON *summary_of(cJSON *entry)
{
    static const char *const keys[] = {"name", "id", "digest", "platform", "size", "storedAt"};
    cJSON *summary = json_object();
    for (size_t i = 0; i < COUNT(keys); i++) {
        const cJSON *value = json_get(entry, keys[i]);
        json_add(summary, keys[i], value ? json_copy(value) : cJSON_CreateNull());
    }
    return summary;
}

static int list_images(struct invocation *invocation, struct err *err)
{
    static const struct column columns[] = {
        {"NAME", "name", COLUMN_TEXT},
        {"ID", "id", COLUMN_ID},
        {"PLATFORM", "platform", COLUMN_TEXT},
        {"SIZE", "size", COLUMN_SIZE},
        {0},
    };
    const struct listing_flags *flags = invocation->flags;
    AUTO_STORE(store);
    if (store_open(invocation->settings.general.store, &store, err) < 0)
        return -1;
    AUTO_JSON cJSON *entries = image_list(&store, err);
    if (!entries)
        return -1;
    AUTO_JSON cJSON *rows = json_array();
    cJSON *entry;
    cJSON_ArrayForEach (entry, entries)
        json_add(rows, NULL, summary_of(entry));
    output_list(rows, columns, flags->json);
    return 0;
}

/* Here nothing can be pulled, so what is no name may be the start of an id, however short. */
static cJSON *find(const struct store *store, const char *key, struct err *err)
{
    cJSON *entry = image_find(store, key, err);
    AUTO_FREE char *id = string_format(DIGEST_PREFIX "%s", key);
    if (!entry && err->code == ERR_NOT_FOUND && reference_id(id))
        entry = image_find(store, id, err);
    return entry;
}

static int inspect_image(struct invocation *invocation, struct err *err)
{
    AUTO_STORE(store);
    if (store_open(invocation->settings.general.store, &store, err) < 0)
        return -1;
    AUTO_JSON cJSON *entry = find(&store, invocation->operands.items[0], err);
    if (!entry)
        return -1;
    AUTO_FREE char *path = image_config_path(json_string(entry, "id"));
    AUTO_JSON cJSON *config = json_read_file(store.fd, path, 16 * MIB, err);
    if (!config)
        return -1;
    AUTO_JSON cJSON *shown = summary_of(entry);
    json_move(shown, entry, "layers");
    json_move(shown, config, "created");
    json_move(shown, config, "config");
    json_move(shown, config, "rootfs");
    json_move(shown, config, "history");
    output_json(shown);
    return 0;
}

/* A file is replaced only by a whole archive. */
static int export_to_path(const struct store *store, const struct image *image, const char *path,
                          struct err *err)
{
    struct stat status = {.st_mode = S_IFREG};
    char unique[UUID_SIZE];
    uuid_generate(unique);
    if (lstat(path, &status) < 0 && errno != ENOENT)
        return err_errno(err, NULL, "cannot write '%s'", path);
    bool in_place = !S_ISREG(status.st_mode);
    AUTO_FREE char *draft = in_place ? NULL : string_format("%s.%.8s", path, unique);
    AUTO_CLOSE int file = in_place ? open(path, O_WRONLY | O_TRUNC | O_CLOEXEC | O_NOCTTY)
                                   : open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (file < 0)
        return err_errno(err, NULL, "cannot write '%s'", path);
    int result = pull_export(store, image, file, err);
    if (draft && result == 0 && rename(draft, path) < 0)
        result = err_errno(err, NULL, "cannot write '%s'", path);
    if (draft && result < 0)
        unlink(draft);
    return result;
}

/* The sandbox's own variables are in its settings, not in its image, so they stay behind. */
static int find_snapshot(const struct store *store, const char *name, struct image *image,
                         struct err *err)
{
    AUTO_RECORD struct record snapshot = {0};
    if (snapshot_read(store, name, &snapshot, err) < 0)
        return -1;
    const struct mount_settings *mounts = &snapshot.settings.mounts;
    if (text_equal(snapshot.image.name, IMAGE_HOST))
        log_line(LOG_WARNING,
                 "'%s' uses the host image, so the archive has only what the "
                 "sandbox wrote, and not this machine's /usr",
                 name);
    if (mounts->project || mounts->volumes.count || mounts->caches.count)
        log_line(LOG_WARNING,
                 "the archive leaves out the project, volumes and caches of '%s', "
                 "and the changes to them",
                 name);
    args_copy(image_fields, &snapshot.image, image);
    AUTO_FREE char *tagged = string_format("cowfold-snapshot:%s", name);
    string_set(&image->name, tagged);
    STRV_FOREACH (generation, &snapshot.sealed)
        strv_format(&image->layers, "%s/upper", generation);
    return 0;
}

/* What `image export` writes for `key`. */
static int find_exportable(const struct store *store, const char *key, struct image *image,
                           struct err *err)
{
    if (text_after(key, SNAPSHOT_PREFIX))
        return find_snapshot(store, snapshot_name(key), image, err);
    if (text_equal(key, IMAGE_HOST))
        return err_set(err, ERR_ARGUMENT, "Export a stored image.",
                       "the built-in image is this machine's own /usr, and cannot be exported");
    AUTO_JSON cJSON *entry = find(store, key, err);
    return entry ? args_apply(image_fields, entry, ARGS_FROM_RECORD, image, err) : -1;
}

static int export_image(struct invocation *invocation, struct err *err)
{
    const char *path = invocation->operands.items[1];
    AUTO_STORE(store);
    AUTO(image_done) struct image image = {0};
    if (store_open(invocation->settings.general.store, &store, err) < 0 ||
        find_exportable(&store, invocation->operands.items[0], &image, err) < 0)
        return -1;
    if (!text_equal(path, "-"))
        return export_to_path(&store, &image, path, err);
    if (isatty(STDOUT_FILENO))
        return err_set(err, ERR_ARGUMENT, "Name a file, or pipe it into `docker load`.",
                       "an archive cannot be written to a terminal");
    return pull_export(&store, &image, STDOUT_FILENO, err);
}

static int remove_entry(const struct store *store, const cJSON *entry, struct err *err)
{
    if (image_remove(store, entry, err) < 0)
        return -1;
    output_line("%s", title_of(entry));
    return 0;
}

/* A name goes alone; an id takes all of its names along. */
static int remove_matching(const struct store *store, const char *key, struct err *err)
{
    AUTO_JSON cJSON *found = find(store, key, err);
    if (!found)
        return -1;
    const char *id = json_string(found, "id");
    AUTO_REFERENCE struct reference name = {0};
    if (!reference_id(key) && reference_parse(key, &name, err) == 0 &&
        (name.digest || text_equal(name.name, json_string(found, "name"))))
        return remove_entry(store, found, err);
    AUTO_JSON cJSON *entries = image_list(store, err);
    const cJSON *entry;
    cJSON_ArrayForEach (entry, entries)
        if (text_equal(json_string(entry, "id"), id) && remove_entry(store, entry, err) < 0)
            return -1;
    return entries ? 0 : -1;
}

static int remove_images(struct invocation *invocation, struct err *err)
{
    const struct removal_flags *flags = invocation->flags;
    AUTO_STORE(store);
    int status = 0;
    if (store_open(invocation->settings.general.store, &store, err) < 0)
        return -1;
    STRV_FOREACH (key, &invocation->operands)
        if (remove_matching(&store, key, err) < 0 &&
            (!flags->force || err->code != ERR_NOT_FOUND)) {
            log_fatal(err);
            status = 1;
        }
    return image_sweep(&store, err) < 0 ? -1 : status;
}

static int prune_images(struct invocation *invocation, struct err *err)
{
    const struct prune_flags *flags = invocation->flags;
    AUTO_STORE(store);
    AUTO_STRV struct strv in_use = {0};
    if (store_open(invocation->settings.general.store, &store, err) < 0 ||
        snapshot_layers_in_use(&store, &in_use, err) < 0)
        return -1;
    AUTO_JSON cJSON *entries = image_list(&store, err);
    const cJSON *entry;
    cJSON_ArrayForEach (entry, entries) {
        AUTO_STRV struct strv layers = {0};
        json_strings(entry, "layers", &layers);
        bool used = layers.count && strv_contains(&in_use, layers.items[layers.count - 1]);
        if (!used && (flags->all || !json_string(entry, "name")) &&
            remove_entry(&store, entry, err) < 0)
            return -1;
    }
    int count = entries ? image_sweep(&store, err) : -1;
    if (count < 0)
        return -1;
    output_line("%d unused layer%s removed", count, count == 1 ? "" : "s");
    return 0;
}

const struct command image_commands[] = {
    {.name = "image pull",
     .alias = "pull",
     .operands = "REFERENCE",
     .summary = "Fetch an image from a registry.",
     .groups = GROUP_PULL,
     .flags = fetch_args,
     .flags_size = sizeof(struct fetch_flags),
     .min_operands = 1,
     .max_operands = 1,
     .run = pull_image},
    {.name = "image import",
     .alias = "image load",
     .operands = "FILE|DIR|- [NAME]",
     .summary = "Store the images of an OCI layout, an OCI archive or a `docker save` archive.",
     .groups = GROUP_PULL,
     .flags = fetch_args,
     .flags_size = sizeof(struct fetch_flags),
     .min_operands = 1,
     .max_operands = 2,
     .run = import_image},
    {.name = "image export",
     .alias = "image save",
     .operands = "IMAGE FILE|-",
     .summary = "Write an image or a snapshot as an OCI archive.",
     .min_operands = 2,
     .max_operands = 2,
     .run = export_image},
    {.name = "image ls",
     .alias = "images",
     .summary = "List the stored images.",
     .flags = listing_args,
     .flags_size = sizeof(struct listing_flags),
     .run = list_images},
    {.name = "image inspect",
     .operands = "IMAGE",
     .summary = "Describe a stored image in JSON.",
     .flags = listing_args,
     .flags_size = sizeof(struct listing_flags),
     .min_operands = 1,
     .max_operands = 1,
     .run = inspect_image},
    {.name = "image rm",
     .alias = "rmi",
     .operands = "IMAGE...",
     .summary = "Remove images. Layers stay while a sandbox uses them.",
     .flags = removal_args,
     .flags_size = sizeof(struct removal_flags),
     .min_operands = 1,
     .max_operands = OPERANDS_ANY,
     .run = remove_images},
    {.name = "image prune",
     .summary = "Remove unnamed images, and layers that nothing needs.",
     .flags = prune_args,
     .flags_size = sizeof(struct prune_flags),
     .run = prune_images},
    {0},
};
