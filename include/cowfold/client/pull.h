/* Getting an image for a front, from the store or through cowfold-image; and that helper's other
 * services. */
#pragma once

#include "cowfold/base/task.h"
#include "cowfold/spec/pull_settings.h"
#include "cowfold/store/image.h"

struct pull_progress {
    const char *title;
    int64_t fetched; /* in bytes */
    int64_t unpacked;
    int64_t total;
    const char *verb; /* if set, what `fetched` counts, such as "sent"; nothing is unpacked */
    bool is_step;     /* the title tells of something that is done, and is all there is */
};

struct pull_request {
    const char *reference; /* a registry reference, or oci:, oci-archive: or docker-archive: */
    const struct pull_settings *settings;
    bool stored_only; /* whatever the settings say, fetch nothing */
    bool public_only; /* connect to no private address, apart from the operator's own servers */
    int64_t patience; /* if not 0, give up when a registry has not answered after this many ms */
    /* If set, is told how a pull goes on; and is given NULL before other output, and at the end. */
    void (*progress)(void *listener, const struct pull_progress *progress);
    void *listener;
};

/* Fills `image` with one that this machine can run. If the task is cancelled, a pull goes on by
 * itself, and the next request for that image joins it. */
int pull_obtain(struct task *task, const struct store *store, const struct pull_request *request,
                struct image *image, struct err *err);

/* Has cowfold-image do "pull" or "import", and returns an array of the entries that it
 * stored. `file`, unless negative, is the archive, and `name` is what to call an import. */
cJSON *pull_run_helper(struct task *task, const struct store *store, const char *action,
                       const struct pull_request *request, int file, const char *name,
                       struct err *err);

/* Writes an OCI archive of an array of image_fields to `file`. An image's layers may end with upper
 * directories of overlayfs, which nothing may be changing. Its name goes into the archive, if it is
 * one. */
int pull_export(const struct store *store, const struct pull_request *request, const cJSON *images,
                int file, struct err *err);

/* Sends one such image to the request's reference. Returns [{"name": "REPOSITORY@DIGEST"}]. */
cJSON *pull_push(const struct store *store, const struct pull_request *request, const cJSON *image,
                 struct err *err);

/* Logs in to the registry that is the request's reference or, with no user, out. Returns an array
 * of the places that changed: see rootfs-tools/registry/account.h. */
cJSON *pull_login(const struct pull_request *request, const char *user, const char *password,
                  struct err *err);

struct commit_request {
    const cJSON *config; /* whole, but that its rootfs lists only the diff ids of the base */
    /* Paths under layers/, lowest first: the base's, and then upper directories of overlayfs that
     * will never change. They are used in place, and are read only by their first commit. */
    const struct strv *layers;
    const struct strv *names;
    int64_t epoch; /* no time in a new layer's tar is later; or -1 */
};

/* Stores an image, and returns an array of its entries. The caller has called image_hold. */
cJSON *pull_commit(struct task *task, const struct store *store,
                   const struct commit_request *request, struct err *err);
