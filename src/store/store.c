#include "cowfold/store/store.h"

#include <errno.h>
#include <fcntl.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/json.h"
#include "cowfold/base/text.h"
#include "cowfold/base/uuid.h"
#include "cowfold/base/worker.h"

#define OTHER_STORE "Choose another directory with --store."
#define FORMAT_DRAFT ".cowfold-format"
#define PROBE ".cowfold-probe"

static const char *const subdirectories[] = {"blobs",  "images",    "layers", "sandboxes", "names",
                                             "sealed", "snapshots", "tmp",    "trash"};

char *store_locate(const char *chosen, struct err *err)
{
    if (chosen)
        return file_absolute(chosen, err);
    if (geteuid() == 0)
        return string_copy("/var/lib/cowfold");
    const char *data = getenv("XDG_DATA_HOME");
    if (data && data[0] == '/')
        return string_format("%s/cowfold", data);
    const char *home = getenv("HOME");
    if (!home || home[0] != '/') {
        const struct passwd *account = getpwuid(geteuid());
        home = account ? account->pw_dir : NULL;
    }
    if (!home)
        err_set(err, ERR_SYSTEM, "Set HOME, or pass --store.", "there is no home for the store");
    return home ? string_format("%s/.local/share/cowfold", home) : NULL;
}

static void ranges_to_json(cJSON *format, const char *key, const struct id_ranges *ranges)
{
    cJSON *list = json_add(format, key, json_array());
    for (size_t i = 0; i < ranges->count; i++) {
        cJSON *range = json_add(list, NULL, json_object());
        json_add_integer(range, "first", ranges->items[i].outside);
        json_add_integer(range, "count", ranges->items[i].count);
    }
}

static bool ranges_from_json(const cJSON *list, struct id_ranges *ranges)
{
    const cJSON *range;
    cJSON_ArrayForEach (range, list) {
        int64_t first = json_integer(range, "first", -1);
        int64_t count = json_integer(range, "count", 0);
        if (first < 0 || first > UINT32_MAX || count < 1 || count > IDMAP_SIZE ||
            ranges->count == IDMAP_RANGES_MAX)
            return false;
        ranges->items[ranges->count] =
            (struct id_range){idmap_count(ranges), (uint32_t)first, (uint32_t)count};
        ranges->count++;
    }
    return ranges->count > 0;
}

static int read_format(struct store *store, struct err *err)
{
    AUTO_JSON cJSON *format = json_read_file(store->fd, "format", 64 * KIB, err);
    if (!format && err->code == ERR_NOT_FOUND)
        return -1;
    int64_t version = json_integer(format, "version", 0);
    if (version > STORE_VERSION)
        return err_set(err, ERR_SYSTEM,
                       "Upgrade cowfold, or choose another directory with --store.",
                       "the store '%s' has format version %lld, newer than this cowfold's %d",
                       store->path, (long long)version, STORE_VERSION);
    if (version < 1 || !ranges_from_json(json_get(format, "uids"), &store->map.uids) ||
        !ranges_from_json(json_get(format, "gids"), &store->map.gids) ||
        store->map.uids.items[0].outside == 0)
        return err_set(err, ERR_SYSTEM, OTHER_STORE, "the format file of the store '%s' is damaged",
                       store->path);
    return 0;
}

static int remove_scraps(const struct store *store, struct err *err)
{
    if ((unlinkat(store->fd, PROBE, 0) < 0 && errno != ENOENT) ||
        (unlinkat(store->fd, FORMAT_DRAFT, 0) < 0 && errno != ENOENT))
        return err_errno(err, OTHER_STORE, "cannot write to the store '%s'", store->path);
    return 0;
}

/* Clean-up deletes what it finds in tmp/ and trash/, so a store never adopts someone's files. */
static int check_unused(const struct store *store, struct err *err)
{
    AUTO_STRV struct strv names = {0};
    if (remove_scraps(store, err) < 0 || file_list(store->fd, ".", &names, err) < 0)
        return -1;
    STRV_FOREACH (name, &names) {
        bool ours = text_equal(name, "lost+found") || (name[0] == '.' && strlen(name) == UUID_SIZE);
        /* An interrupted first use leaves these empty. */
        for (size_t i = 0; i < COUNT(subdirectories) && !ours; i++)
            ours =
                text_equal(name, subdirectories[i]) && unlinkat(store->fd, name, AT_REMOVEDIR) == 0;
        if (!ours)
            return err_set(err, ERR_ARGUMENT, "Give --store a new or empty directory.",
                           "'%s' is not a cowfold store, and holds '%s'", store->path, name);
    }
    return 0;
}

/* overlayfs deletes by renaming onto a whiteout, which no network filesystem can do, nor overlayfs
 * itself. Asking now spares a long pull, and its more obscure failure. */
static int check_filesystem(const struct store *store, struct err *err)
{
    int file = openat(store->fd, PROBE, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (file < 0 || close(file) < 0)
        return err_errno(err, OTHER_STORE, "cannot write to the store '%s'", store->path);
    bool unable = renameat2(store->fd, PROBE, store->fd, FORMAT_DRAFT, RENAME_WHITEOUT) < 0 &&
                  (errno == EINVAL || errno == EOPNOTSUPP);
    if (remove_scraps(store, err) < 0)
        return -1;
    if (unable)
        return err_set(err, ERR_SYSTEM,
                       "Give --store a directory on a local disk (ext4, XFS or Btrfs; not NFS or "
                       "overlayfs). In a container, use a volume. See cowfold-fleet(7).",
                       "the filesystem of the store '%s' cannot hold overlay layers", store->path);
    return 0;
}

static int initialise(struct store *store, struct err *err)
{
    AUTO_CLOSE int lock = store_lock(store, ".", LOCK_EX, err);
    if (lock < 0)
        return -1;
    if (faccessat(store->fd, "format", F_OK, 0) == 0)
        return read_format(store, err);
    if (check_unused(store, err) < 0 || check_filesystem(store, err) < 0)
        return -1;
    if (fchmod(store->fd, 0700) < 0)
        return err_errno(err, OTHER_STORE, "cannot make the store '%s' private", store->path);
    for (size_t i = 0; i < COUNT(subdirectories); i++)
        if (file_make_dirs(store->fd, subdirectories[i], 0700, err) < 0)
            return -1;
    if (idmap_detect(&store->map, err) < 0)
        return -1;
    AUTO_JSON cJSON *format = json_object();
    json_add_integer(format, "version", STORE_VERSION);
    ranges_to_json(format, "uids", &store->map.uids);
    ranges_to_json(format, "gids", &store->map.gids);
    AUTO_FREE char *text = json_print(format);
    return file_replace_by(store->fd, FORMAT_DRAFT, "format", text, strlen(text), true, err);
}

int store_open(const char *chosen, struct store *store, struct err *err)
{
    AUTO_STORE(opened);
    AUTO_FREE char *path = store_locate(chosen, err);
    if (!path)
        return -1;
    opened.path = realpath(path, NULL);
    if (!opened.path && file_make_dirs(AT_FDCWD, path, 0700, err) < 0)
        return err_hint(err, OTHER_STORE);
    if (!opened.path)
        opened.path = realpath(path, NULL);
    struct stat status;
    opened.fd = opened.path ? open(opened.path, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    if (opened.fd < 0 || fstat(opened.fd, &status) < 0)
        return err_errno(err, OTHER_STORE, "cannot open the store '%s'", path);
    if (status.st_uid != geteuid())
        return err_set(err, ERR_POLICY, "Each user needs a store of their own: see --store.",
                       "the store '%s' belongs to user %u", path, status.st_uid);
    if (read_format(&opened, err) < 0 &&
        (err->code != ERR_NOT_FOUND || initialise(&opened, err) < 0))
        return -1;
    /* The mode is all that keeps other users from its sockets and its setuid files. */
    if ((status.st_mode & 077) && fchmod(opened.fd, 0700) < 0)
        return err_errno(err, OTHER_STORE, "cannot make the store '%s' private", path);
    *store = opened;
    opened = (struct store){.fd = -1};
    return 0;
}

int store_adopt(int fd, const char *path, struct store *store, struct err *err)
{
    *store = (struct store){.fd = fd, .path = string_copy(path)};
    return read_format(store, err);
}

void store_close(struct store *store)
{
    fd_close(&store->fd);
    string_set(&store->path, NULL);
}

struct lock_request {
    int fd;
    int operation;
};

/* The lock belongs to the open file, which the worker shares with us. */
static int wait_for_lock(void *opaque, struct err *err)
{
    const struct lock_request *request = opaque;
    if (TEMP_FAILURE_RETRY(flock(request->fd, request->operation)) < 0)
        return err_errno(err, NULL, "cannot lock a directory of the store");
    return 0;
}

int store_await_lock(struct task *task, const struct store *store, const char *path, int operation,
                     int64_t patience, struct err *err)
{
    AUTO_CLOSE int fd = openat(store->fd, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd >= 0 && flock(fd, operation | LOCK_NB) == 0)
        return fd_take(&fd);
    if (errno != EWOULDBLOCK)
        return err_errno(err, NULL, "cannot lock '%s' in the store", path);
    if (operation & LOCK_NB)
        return err_set(err, ERR_EXISTS, "Try again.", "'%s' in the store is in use", path);
    const struct worker waiter = {.run = wait_for_lock,
                                  .argument = &(struct lock_request){fd, operation},
                                  .keep = {fd},
                                  .timeout = patience};
    if (worker_call(task, &waiter, NULL, err) == 0)
        return fd_take(&fd);
    if (err->code != ERR_TIMEOUT)
        return -1;
    return err_set(err, ERR_TIMEOUT,
                   "Resume any cowfold that is suspended, or remove the sandbox that `cowfold ls` "
                   "shows as not responding.",
                   "another process has kept '%s' in the store locked", path);
}

int store_lock(const struct store *store, const char *path, int operation, struct err *err)
{
    return store_await_lock(NULL, store, path, operation, STORE_PATIENCE, err);
}

static char *unique_path(const char *parent)
{
    char unique[UUID_SIZE];
    uuid_generate(unique);
    return string_format("%s/%s", parent, unique);
}

int store_make_temp(struct task *task, const struct store *store, char **path, struct err *err)
{
    /* Held until the new directory has its own lock, so that no collector takes it for a stray. */
    AUTO_CLOSE int parent = store_await_lock(task, store, "tmp", LOCK_SH, STORE_PATIENCE, err);
    AUTO_FREE char *made = unique_path("tmp");
    if (parent < 0)
        return -1;
    if (mkdirat(store->fd, made, 0700) < 0 || idmap_give(&store->map, store->fd, made) < 0)
        return err_errno(err, NULL, "cannot make a directory in the store '%s'", store->path);
    int fd = store_lock(store, made, LOCK_EX, err);
    if (fd >= 0)
        *path = TAKE(made);
    return fd;
}

int store_replace(struct task *task, const struct store *store, const char *path, const void *data,
                  size_t length, bool durable, struct err *err)
{
    AUTO_CLOSE int no_collector =
        store_await_lock(task, store, "tmp", LOCK_SH, STORE_PATIENCE, err);
    AUTO_FREE char *draft = unique_path("tmp");
    return no_collector < 0 ? -1
                            : file_replace_by(store->fd, draft, path, data, length, durable, err);
}

int store_discard(const struct store *store, const char *path, char **moved, struct err *err)
{
    AUTO_FREE char *target = unique_path("trash");
    if (renameat(store->fd, path, store->fd, target) < 0)
        return err_errno(err, NULL, "cannot discard '%s' from the store", path);
    if (moved)
        *moved = TAKE(target);
    return 0;
}

struct mapped_call {
    const struct store *store;
    int (*function)(void *argument, struct err *err);
    void *argument;
};

static int enter_and_call(void *opaque, struct err *err)
{
    const struct mapped_call *call = opaque;
    return idmap_enter(&call->store->map, err) < 0 ? -1 : call->function(call->argument, err);
}

int store_call_mapped(const struct store *store, int (*function)(void *argument, struct err *err),
                      void *argument, struct err *err)
{
    if (geteuid() == 0)
        return function(argument, err);
    struct mapped_call call = {store, function, argument};
    return worker_call(
        NULL, &(struct worker){enter_and_call, .argument = &call, .keep = {store->fd}}, NULL, err);
}

struct strays {
    const struct store *store;
    struct strv paths;
};

static int find_strays(struct strays *strays, const char *parent, struct err *err)
{
    AUTO_STRV struct strv names = {0};
    if (file_list(strays->store->fd, parent, &names, err) < 0)
        return -1;
    if (names.count == 0)
        return 0;
    AUTO_CLOSE int no_makers =
        store_await_lock(NULL, strays->store, parent, LOCK_EX, STORE_BRIEFLY, err);
    if (no_makers < 0)
        return err->code == ERR_TIMEOUT ? 0 : -1;
    STRV_FOREACH (name, &names) {
        struct err why;
        AUTO_FREE char *path = string_format("%s/%s", parent, name);
        AUTO_CLOSE int lock = store_lock(strays->store, path, LOCK_EX | LOCK_NB, &why);
        if (lock >= 0 || (why.code != ERR_EXISTS && why.code != ERR_NOT_FOUND))
            strv_add_owned(&strays->paths, TAKE(path));
    }
    return 0;
}

static int remove_strays(void *opaque, struct err *err)
{
    const struct strays *strays = opaque;
    int result = 0;
    STRV_FOREACH (path, &strays->paths) {
        struct err why;
        AUTO_CLOSE int lock = store_lock(strays->store, path, LOCK_EX | LOCK_NB, &why);
        if ((lock >= 0 || why.code != ERR_EXISTS) &&
            file_remove_tree(strays->store->fd, path, err) < 0)
            result = -1;
    }
    return result;
}

int store_collect(const struct store *store, struct err *err)
{
    struct strays strays = {.store = store};
    int result = find_strays(&strays, "tmp", err) < 0 ? -1 : find_strays(&strays, "trash", err);
    if (result == 0 && strays.paths.count > 0)
        result = store_call_mapped(store, remove_strays, &strays, err);
    strv_done(&strays.paths);
    return result;
}

int store_sync_directory(const struct store *store, const char *path, struct err *err)
{
    AUTO_CLOSE int fd = openat(store->fd, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0 || fsync(fd) < 0)
        return err_errno(err, NULL, "cannot write '%s' in the store to disk", path);
    return 0;
}
