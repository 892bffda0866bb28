#include "artifacts.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "copy.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/log.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"

struct artifact {
    char *glob;
    const char *directory;
    int dir;
};

/* A checkout, or an earlier job, may have left a link there. As for cp, a slash follows it. */
static int open_directory(const char *path)
{
    struct stat status;
    bool follows = text_ends_with(path, "/");
    if (!follows && lstat(path, &status) == 0 && S_ISLNK(status.st_mode)) {
        errno = ELOOP;
        return -1;
    }
    return fd_open_resolved(AT_FDCWD, path, O_PATH | O_DIRECTORY | (follows ? 0 : O_NOFOLLOW), 0,
                            follows || *path == '/' ? 0 : RESOLVE_NO_SYMLINKS);
}

static int open_one(struct artifact *artifact, const char *text, struct err *err)
{
    const char *colon = strchr(text, ':');
    if (!colon || colon == text || !colon[1] || strlen(text) >= PATH_MAX)
        return err_set(err, ERR_ARGUMENT, "Write GLOB:DIR, as in --artifact junit.xml:results.",
                       "'%.200s' is not valid for --artifact", text);
    artifact->glob = string_copy_n(text, (size_t)(colon - text));
    artifact->directory = colon + 1;
    artifact->dir = open_directory(artifact->directory);
    if (artifact->dir < 0 && errno == ENOENT) {
        if (file_make_dirs(AT_FDCWD, artifact->directory, 0777, err) < 0)
            return err_prefix(err, "--artifact");
        artifact->dir = open_directory(artifact->directory);
    }
    if (artifact->dir < 0 && errno == ELOOP)
        return err_set(err, ERR_ARGUMENT, "Remove it. To follow it, end DIR with a slash.",
                       "cannot write to '%s': a link is in the way", artifact->directory);
    if (artifact->dir < 0 || access(artifact->directory, W_OK | X_OK) < 0)
        return err_errno(err, "Give --artifact a directory that you can write to.",
                         "cannot write to '%s'", artifact->directory);
    return 0;
}

int artifacts_open(struct artifacts *artifacts, const struct strv *asked, struct err *err)
{
    STRV_FOREACH (text, asked) {
        artifacts->items =
            memory_resize(artifacts->items, artifacts->count + 1, sizeof *artifacts->items);
        struct artifact *artifact = &artifacts->items[artifacts->count++];
        *artifact = (struct artifact){.dir = -1};
        if (open_one(artifact, text, err) < 0)
            return -1;
    }
    return 0;
}

void artifacts_done(struct artifacts *artifacts)
{
    for (size_t i = 0; i < artifacts->count; i++) {
        free(artifacts->items[i].glob);
        fd_close(&artifacts->items[i].dir);
    }
    free(artifacts->items);
    *artifacts = (struct artifacts){0};
}

/* Returns what is to be matched in *top, the last directory before the first wildcard. */
static const char *split_glob(const char *glob, const char *workdir, char **top)
{
    size_t plain = strcspn(glob, "*?[\\");
    for (bool whole = !glob[plain]; whole && plain > 1 && glob[plain - 1] == '/';)
        plain--;
    const char *slash = memrchr(glob, '/', plain);
    const char *rest = slash ? slash + 1 : glob;
    /* As for cp, a dot means the contents. */
    size_t dots = strspn(rest, ".");
    bool contents = dots <= 2 && !rest[dots + strspn(rest + dots, "/")];
    *top = string_format(
        "%s%s%.*s%s", *glob == '/' ? "" : workdir, *glob == '/' || !workdir[1] ? "" : "/",
        (int)(rest - glob + (contents ? (ptrdiff_t)dots : 0)), glob, contents && dots ? "/" : "");
    return contents ? "*" : rest;
}

static int copy_one(const struct artifact *artifact, struct runtime *runtime,
                    const struct record *record, const char *workdir, cJSON *row, struct err *err)
{
    AUTO_FREE char *top = NULL;
    const char *glob = split_glob(artifact->glob, workdir, &top);
    AUTO(copy_done)
    struct copy copy = {.outward = true,
                        .source = top,
                        .destination = artifact->directory,
                        .dir = artifact->dir,
                        .sandbox = string_copy_n(record->id, 8),
                        .job = {.file_helper = true, .workdir = string_copy(WORKSPACE)},
                        .stream.glob = glob};
    STRV_ADD(&copy.job.argv, "gather", top, glob);
    int result = copy_out(&copy, runtime, record->id, err);
    json_add_string(row, "glob", artifact->glob);
    json_add_string(row, "directory", artifact->directory);
    json_add_integer(row, "files", (int64_t)copy.stream.files);
    json_add_string(row, "error", result < 0 ? err->cause : NULL);
    if (result < 0)
        return err_prefix(err, "--artifact '%.200s'", artifact->glob);
    if (copy.stream.files == 0)
        log_line(LOG_WARNING, "--artifact: no file matches '%s'%s%s", artifact->glob,
                 *artifact->glob == '/' ? "" : " in ", *artifact->glob == '/' ? "" : workdir);
    return 0;
}

int artifacts_copy(const struct artifacts *artifacts, struct runtime *runtime,
                   const struct record *record, const char *workdir, cJSON *report, struct err *err)
{
    cJSON *rows = artifacts->count ? json_add(report, "artifacts", json_array()) : NULL;
    int result = 0;
    for (size_t i = 0; i < artifacts->count; i++) {
        struct err later;
        if (copy_one(&artifacts->items[i], runtime, record, workdir,
                     json_add(rows, NULL, json_object()), result < 0 ? &later : err) == 0)
            continue;
        if (result < 0)
            log_err(&later);
        result = -1;
    }
    return result;
}
