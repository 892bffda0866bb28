#include "cowfold/store/private_network.h"

#include <fcntl.h>
#include <string.h>
#include <sys/file.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/text.h"
#include "cowfold/store/record.h"

#define NETWORKS "networks"
#define DEFINITION ".json"
#define ROSTER ".roster"
#define DEFINITION_MAX (64 * KIB)
#define LEAVING_MS 5000

static char *path_of(const char *name, const char *suffix)
{
    return string_format(NETWORKS "/%s%s", name, suffix);
}

static int lock_networks(const struct store *store, struct err *err)
{
    return file_make_dirs(store->fd, NETWORKS, 0700, err) < 0
               ? -1
               : store_lock(store, NETWORKS, LOCK_EX, err);
}

static int open_roster(const struct store *store, const char *name, int access, struct err *err)
{
    AUTO_FREE char *path = path_of(name, ROSTER);
    int fd = openat(store->fd, path, access | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    return fd < 0 ? err_errno(err, NULL, "cannot open '%s' in the store", path) : fd;
}

int private_network_open_roster(const struct store *store, const char *name, struct err *err)
{
    return open_roster(store, name, O_RDONLY, err);
}

int private_network_create(const struct store *store, const char *name, bool internal,
                           const struct strv *labels, struct err *err)
{
    AUTO_CLOSE int lock =
        net_settings_check_network(name, err) < 0 ? -1 : lock_networks(store, err);
    AUTO_FREE char *path = path_of(name, DEFINITION);
    int exists = lock < 0 ? -1 : file_is_accessible(store->fd, path, F_OK, err);
    if (exists < 0)
        return -1;
    if (exists)
        return err_set(err, ERR_EXISTS, "Use it, or remove it with `cowfold network rm`.",
                       "the network '%s' already exists", name);
    AUTO_JSON cJSON *definition = json_object();
    json_add_integer(definition, "created", clock_wall());
    json_add_bool(definition, "internal", internal);
    cJSON *pairs = json_add(definition, "labels", json_object());
    STRV_FOREACH (label, labels) {
        AUTO_FREE char *key = string_copy_n(label, strcspn(label, "="));
        const char *value = strchr(label, '=');
        cJSON_DeleteItemFromObjectCaseSensitive(pairs, key);
        json_add_string(pairs, key, value ? value + 1 : "");
    }
    AUTO_FREE char *text = json_print(definition);
    if (strlen(text) >= DEFINITION_MAX)
        return err_set(err, ERR_ARGUMENT, "Give fewer or shorter ones.",
                       "a network's labels must be less than 64 KiB");
    /* A crash must not leave it empty, which could not say that it is internal. */
    return store_replace(NULL, store, path, text, strlen(text), internal, err);
}

static int refuse_absent(const char *name, struct err *err)
{
    err_set(err, ERR_NOT_FOUND, NULL, "there is no network '%s'", name);
    return err_hint(err,
                    "Make it with `cowfold network create %s`. --network also takes none, "
                    "allowlist and public.",
                    name);
}

static cJSON *read_definition(const struct store *store, const char *name, struct err *err)
{
    AUTO_FREE char *path = path_of(name, DEFINITION);
    AUTO_BUF struct buf text = {0};
    if (net_settings_check_network(name, err) < 0)
        return NULL;
    if (file_read(store->fd, path, DEFINITION_MAX, &text, err) < 0) {
        if (err->code == ERR_NOT_FOUND)
            refuse_absent(name, err);
        return NULL;
    }
    AUTO_JSON cJSON *definition = json_parse_own(buf_text(&text), text.length, err);
    if (cJSON_IsBool(json_get(definition, "internal")))
        return TAKE(definition);
    err_set(err, ERR_SYSTEM, "Remove it with `cowfold network rm`, and make it again.",
            "the record of the network '%s' is damaged", name);
    return NULL;
}

int private_network_read(const struct store *store, const char *name,
                         struct private_network *network, struct err *err)
{
    AUTO_JSON cJSON *definition = read_definition(store, name, err);
    if (!definition)
        return -1;
    network->internal = json_bool(definition, "internal");
    return 0;
}

cJSON *private_network_describe(const struct store *store, const char *name, struct err *err)
{
    AUTO_JSON cJSON *definition = read_definition(store, name, err);
    const cJSON *labels = json_get(definition, "labels");
    if (!definition)
        return NULL;
    cJSON *row = json_object();
    json_add_string(row, "name", name);
    json_add_bool(row, "internal", json_bool(definition, "internal"));
    json_add_owned(row, "createdAt", clock_iso8601(json_integer(definition, "created", 0)));
    json_add(row, "labels", cJSON_IsObject(labels) ? json_copy(labels) : json_object());
    return row;
}

int private_network_list(const struct store *store, struct strv *names, struct err *err)
{
    AUTO_STRV struct strv files = {0};
    if (file_list(store->fd, NETWORKS, &files, err) < 0 && err->number != ENOENT)
        return -1;
    STRV_FOREACH (file, &files)
        if (text_ends_with(file, DEFINITION))
            strv_add_owned(names, string_copy_n(file, strlen(file) - strlen(DEFINITION)));
    strv_sort(names);
    return 0;
}

int private_network_members(const struct store *store, const char *name, struct roster *members,
                            struct err *err)
{
    AUTO_FREE char *path = path_of(name, ROSTER);
    AUTO_CLOSE int roster = openat(store->fd, path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
    if (roster < 0)
        return errno == ENOENT ? 0 : err_errno(err, NULL, "cannot open '%s' in the store", path);
    return roster_read(roster, NULL, members, err);
}

/* `run` returns a moment before its keeper has left, and its record has gone by then. */
static int check_empty(const struct store *store, const char *name, struct err *err)
{
    for (int64_t deadline = clock_deadline(LEAVING_MS);;
         task_poll(NULL, NULL, 0, clock_deadline(2))) {
        AUTO(roster_done) struct roster members = {0};
        if (private_network_members(store, name, &members, err) < 0)
            return -1;
        if (members.count == 0)
            return 0;
        for (size_t i = 0; i < members.count; i++)
            if (record_exists(store, members.items[i].id) || clock_now() > deadline)
                return err_set(err, ERR_EXISTS,
                               "Stop or remove the members that `cowfold network inspect` lists.",
                               "the sandbox %s is running in the network '%s'", members.items[i].id,
                               name);
    }
}

int private_network_remove(const struct store *store, const char *name, struct err *err)
{
    AUTO_CLOSE int lock =
        net_settings_check_network(name, err) < 0 ? -1 : lock_networks(store, err);
    AUTO_FREE char *roster = path_of(name, ROSTER);
    AUTO_FREE char *definition = path_of(name, DEFINITION);
    if (lock < 0 || check_empty(store, name, err) < 0)
        return -1;
    if ((unlinkat(store->fd, roster, 0) == 0 || errno == ENOENT) &&
        unlinkat(store->fd, definition, 0) == 0)
        return 0;
    if (errno == ENOENT)
        return err_set(err, ERR_NOT_FOUND, "`cowfold network ls` lists them.",
                       "there is no network '%s'", name);
    return err_errno(err, NULL, "cannot remove the network '%s'", name);
}

int private_network_enter(const struct store *store, const struct net_settings *settings,
                          int *roster, struct err *err)
{
    const char *name = settings->private_network;
    struct private_network network = {0};
    AUTO_CLOSE int lock = lock_networks(store, err);
    if (lock < 0 || private_network_read(store, name, &network, err) < 0)
        return -1;
    /* It has been made anew since the sandbox was. */
    if (network.internal && !text_equal(settings->mode, "none"))
        return err_set(err, ERR_POLICY, "Make the network again without --internal.",
                       "the network '%s' is internal, and the sandbox has a way out", name);
    *roster = open_roster(store, name, O_RDWR, err);
    return *roster < 0 ? -1 : fd_take(&lock);
}
