/* Images on their way in and out: pull, import and export, and Docker's load and save. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "command.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/text.h"
#include "cowfold/base/uuid.h"
#include "cowfold/client/pull.h"
#include "cowfold/spec/reference.h"
#include "cowfold/store/snapshot.h"
#include "docker_view.h"
#include "image.h"
#include "outgoing_image.h"
#include "output.h"
#include "progress_bar.h"

struct archive_flags {
    bool quiet;
    char *file;
};

#define QUIET_FLAG                                                                                 \
    ARG("quiet", ARG_BOOL, struct archive_flags, quiet), .letter = 'q', .help = "Show no progress."

static const struct arg fetch_args[] = {{QUIET_FLAG}, {0}};

static const struct arg load_args[] = {
    {ARG("input", ARG_STRING, struct archive_flags, file), .letter = 'i', .value = "FILE",
     .help = "Read this, in place of standard input."},
    {QUIET_FLAG},
    {0},
};

static const struct arg save_args[] = {
    {ARG("output", ARG_STRING, struct archive_flags, file), .letter = 'o', .value = "FILE",
     .help = "Write this, in place of standard output."},
    {0},
};

typedef void entry_printer(const cJSON *entry);

static void print_title(const cJSON *entry)
{
    output_line("%s", cli_image_title(entry));
}

static void print_loaded(const cJSON *entry)
{
    output_line("Loaded image%s: %s", json_string(entry, "name") ? "" : " ID",
                docker_view_familiar(cli_image_title(entry)));
}

static int fetch(const struct invocation *invocation, const char *action, int file,
                 entry_printer *print, struct err *err)
{
    const struct archive_flags *flags = invocation->flags;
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
        print(entry);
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
    return fetch(invocation, "pull", -1, print_title, err);
}

static int import_with(const struct invocation *invocation, entry_printer *print, struct err *err)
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
    return fetch(invocation, "import", file, print, err);
}

static int import_image(struct invocation *invocation, struct err *err)
{
    return import_with(invocation, print_title, err);
}

static int load(struct invocation *invocation, struct err *err)
{
    const struct archive_flags *flags = invocation->flags;
    if (flags->file && invocation->operands.count)
        return err_set(err, ERR_ARGUMENT, "Leave out --input.", "the archive is given twice");
    if (invocation->operands.count)
        return import_image(invocation, err);
    strv_add(&invocation->operands, flags->file ? flags->file : "-");
    return import_with(invocation, print_loaded, err);
}

/* A file is replaced only by a whole archive. */
static int export_to_path(const struct store *store, const struct pull_request *request,
                          const cJSON *images, const char *path, struct err *err)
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
    int result = pull_export(store, request, images, file, err);
    if (draft && result == 0 && rename(draft, path) < 0)
        result = err_errno(err, NULL, "cannot write '%s'", path);
    if (draft && result < 0)
        unlink(draft);
    return result;
}

static int export_to(const struct invocation *invocation, const char *path, struct err *err)
{
    const struct pull_request request = {.settings = &invocation->settings.pull,
                                         .progress = progress_bar_show,
                                         .listener = &(struct progress_bar){0}};
    AUTO_STORE(store);
    AUTO_JSON cJSON *images = json_array();
    if (store_open(invocation->settings.general.store, &store, err) < 0)
        return -1;
    STRV_FOREACH (key, &invocation->operands)
        if (!json_add(images, NULL, outgoing_image_find(&store, key, err)))
            return -1;
    if (!text_equal(path, "-"))
        return export_to_path(&store, &request, images, path, err);
    if (isatty(STDOUT_FILENO))
        return err_set(err, ERR_ARGUMENT, "Name a file, or pipe it into `docker load`.",
                       "an archive cannot be written to a terminal");
    return pull_export(&store, &request, images, STDOUT_FILENO, err);
}

static int export_image(struct invocation *invocation, struct err *err)
{
    AUTO_FREE char *path = strv_pop(&invocation->operands);
    return export_to(invocation, path, err);
}

static int save(struct invocation *invocation, struct err *err)
{
    const struct archive_flags *flags = invocation->flags;
    if (!flags->file && invocation->operands.count == 2 &&
        text_equal(invocation->name, "image save"))
        return export_image(invocation, err);
    return export_to(invocation, flags->file ? flags->file : "-", err);
}

const struct command archive_commands[] = {
    {.name = "image pull",
     .alias = "pull",
     .operands = "REFERENCE",
     .summary = "Fetch an image from a registry.",
     .groups = GROUP_PULL,
     .flags = fetch_args,
     .flags_size = sizeof(struct archive_flags),
     .min_operands = 1,
     .max_operands = 1,
     .run = pull_image},
    {.name = "image import",
     .operands = "FILE|DIR|- [NAME]",
     .summary = "Store the images of an OCI layout, an OCI archive or a `docker save` archive.",
     .groups = GROUP_PULL,
     .flags = fetch_args,
     .flags_size = sizeof(struct archive_flags),
     .min_operands = 1,
     .max_operands = 2,
     .run = import_image},
    {.name = "image export",
     .operands = "IMAGE FILE|-",
     .summary = "Write an image or a snapshot as an OCI archive.",
     .groups = GROUP_PULL,
     .min_operands = 2,
     .max_operands = 2,
     .run = export_image},
    {.name = "image load",
     .alias = "load",
     .operands = "[FILE|DIR|- [NAME]]",
     .summary = "Import an archive, as `docker load` does.",
     .groups = GROUP_PULL,
     .flags = load_args,
     .flags_size = sizeof(struct archive_flags),
     .max_operands = 2,
     .run = load},
    {.name = "image save",
     .alias = "save",
     .operands = "IMAGE...",
     .summary = "Write images as one archive, as `docker save` does. But `image save IMAGE FILE` "
                "is `image export`.",
     .groups = GROUP_PULL,
     .flags = save_args,
     .flags_size = sizeof(struct archive_flags),
     .min_operands = 1,
     .max_operands = OPERANDS_ANY,
     .run = save},
    {0},
};
