#include "accounts.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <string.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/text.h"

#define TABLE_SIZE_MAX (16 * MIB)

static bool parse_id(const char *text, int64_t *id)
{
    return text && *text && !text[strspn(text, "0123456789")] && text_parse_integer(text, id);
}

/* Sets ids[0] and ids[1] from the third and fourth fields. A number or root needs no line. */
static int look_up(int root, const char *table, const char *name, int64_t ids[2], struct err *err)
{
    AUTO_BUF struct buf text = {0};
    if (parse_id(name, &ids[0]) || text_equal(name, "root") || !*name) {
        ids[1] = ids[0];
        return 0;
    }
    AUTO_CLOSE int file = fd_open_resolved(root, table, O_RDONLY | O_NONBLOCK, 0, RESOLVE_IN_ROOT);
    if (file < 0 && errno != ENOENT)
        return err_errno(err, NULL, "cannot read the image's %s", table);
    if (file >= 0 && fd_is_regular(file) &&
        file_read_fd(file, table, TABLE_SIZE_MAX, &text, err) < 0)
        return -1;
    for (char *rest = text.data; rest;) {
        char *line = strsep(&rest, "\r\n");
        if (text_equal(strsep(&line, ":"), name) && strsep(&line, ":") &&
            parse_id(strsep(&line, ":"), &ids[0])) {
            parse_id(strsep(&line, ":"), &ids[1]);
            return 0;
        }
    }
    return err_set(err, ERR_NOT_FOUND, "Add it in an earlier step, or give a number.",
                   "the image's %s has no '%.100s'", table, name);
}

int accounts_find(int root, const struct idmap *map, const char *owner, uid_t *uid, gid_t *gid,
                  struct err *err)
{
    AUTO_FREE char *name = string_copy_n(owner, strcspn(owner, ":"));
    const char *group_name = owner[strlen(name)] ? owner + strlen(name) + 1 : "";
    int64_t user[2] = {0};
    int64_t group[2] = {0};
    if (look_up(root, "/etc/passwd", name, user, err) < 0 ||
        look_up(root, "/etc/group", group_name, group, err) < 0)
        return -1;
    int64_t chosen = *group_name ? group[0] : user[1];
    if (user[0] >= idmap_count(&map->uids) || chosen >= idmap_count(&map->gids))
        return err_set(err, ERR_UNSUPPORTED,
                       "Ids above 65535 do not exist in a sandbox, and only 0 does without a range "
                       "in /etc/subuid: see USERS in cowfold(1).",
                       "no file can belong to '%.100s' here", owner);
    *uid = (uid_t)user[0];
    *gid = (gid_t)chosen;
    return 0;
}

bool accounts_are_needed(const char *owner)
{
    return owner && owner[strspn(owner, "0123456789:")];
}
