#include "cowfold/layer/tree_extract.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/path.h"
#include "cowfold/layer/overlay.h"
#include "cowfold/layer/tree_copy.h"
#include "cowfold/layer/tree_diff.h"
#include "cowfold/layer/tree_merge.h"

#define LINKS_MOST 40 /* as the kernel has it */
#define MERGED ".merged"

/* One step of overlayfs's lookup. `places` are the directories that make up one, highest first, and
 * become those that make up `name` in it. If that is a link, there are none, and *link is set. */
static int descend(int dir, struct strv *places, const char *name, char **link, struct err *err)
{
    AUTO_STRV struct strv above = *places;
    *places = (struct strv){0};
    STRV_FOREACH (place, &above) {
        AUTO_FREE char *path = path_join(place, name);
        struct tree_node node = {.layer = dir};
        if (path_status(dir, path, &node.status) < 0) {
            if (errno == ENOENT)
                continue;
            return err_errno(err, NULL, "cannot examine '%s'", path);
        }
        if (S_ISLNK(node.status.st_mode) && places->count == 0)
            return (*link = tree_node_link(&node, path, err)) ? 0 : -1;
        if (!S_ISDIR(node.status.st_mode))
            return 0;
        AUTO_CLOSE int fd = fd_open_beneath(dir, path, O_RDONLY | O_DIRECTORY, 0);
        int opaque = fd < 0 ? -1 : overlay_is_opaque(fd);
        if (opaque < 0)
            return err_errno(err, NULL, "cannot examine '%s'", path);
        strv_add(places, path);
        if (opaque)
            return 0;
    }
    return 0;
}

/* Fills `places` for the tidy *path. At a link it rewrites *path instead, and returns 1. */
static int look_up(int dir, const struct strv *layers, char **path, struct strv *places,
                   struct err *err)
{
    for (size_t i = layers->count; i-- > 0;)
        strv_add(places, layers->items[i]);
    for (const char *rest = *path; *rest && rest[1];) {
        int done = (int)(rest - *path);
        AUTO_FREE char *name = string_copy_n(rest + 1, strcspn(rest + 1, "/"));
        AUTO_FREE char *link = NULL;
        rest += 1 + strlen(name);
        if (descend(dir, places, name, &link, err) < 0)
            return -1;
        if (link) {
            AUTO_FREE char *next =
                string_format("%.*s/%s%s", *link == '/' ? 0 : done, *path, link, rest);
            free(*path);
            *path = path_tidy(next);
            return 1;
        }
    }
    return 0;
}

int tree_extract(int dir, const struct strv *layers, const char *path, int parent, const char *name,
                 struct err *err)
{
    AUTO_FREE char *real = path_tidy(path);
    AUTO_STRV struct strv places = {0};
    AUTO_STRV struct strv rising = {0};
    int result = 1;
    for (int links = 0; result > 0 && links <= LINKS_MOST; links++)
        result = look_up(dir, layers, &real, &places, err);
    if (result < 0 || places.count == 0 || !real[1])
        return result < 0 ? -1 : 0;
    while (places.count > 0)
        strv_add_owned(&rising, strv_pop(&places));
    /* That is made of links to the layers' own files, which must never be written. */
    if (tree_merge(dir, &rising, parent, MERGED, err) < 0)
        return -1;
    AUTO_CLOSE int merged = fd_open_beneath(parent, MERGED, O_RDONLY | O_DIRECTORY, 0);
    if (merged < 0)
        return err_errno(err, NULL, "cannot open '%s'", path);
    const struct tree_copy_options options = {.unlayered = true};
    return tree_copy(merged, parent, name, &options, err) < 0 ? -1 : 1;
}
