#include "workshop.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/worker.h"
#include "cowfold/linux/mounts.h"

/* The worker ends soon, so it closes no descriptor. */
struct visit {
    const struct builder *builder;
    struct workshop *workshop;
    const char *bench; /* a draft, for what overlayfs needs */
    struct overlay source;
    struct overlay base;
    int scratch;
};

static int open_dir(int dir, const char *path)
{
    return openat(dir, path, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

static int make_dir(int dir, const char *name)
{
    return mkdirat(dir, name, 0755) < 0 ? -1 : open_dir(dir, name);
}

static int open_layers(const struct strv *layers, struct overlay *overlay, struct err *err)
{
    for (size_t i = 0; layers && i < layers->count && i < COUNT(overlay->lowers); i++)
        if ((overlay->lowers[overlay->count++] = open_dir(AT_FDCWD, layers->items[i])) < 0)
            return err_errno(err, NULL, "cannot open '%s' in the store", layers->items[i]);
    return 0;
}

/* Without an `upper`, what is written is thrown away. */
static int merge(int bench, const char *name, struct overlay *overlay, int upper)
{
    int home = make_dir(bench, name);
    overlay->upper = upper >= 0 ? upper : make_dir(home, "upper");
    if (overlay->count == 0 || overlay->upper < 0)
        return overlay->upper;
    overlay->work = make_dir(home, "work");
    int target = make_dir(home, "merged");
    if (overlay->work < 0 || target < 0 || mounts_overlay(overlay, target) < 0)
        return -1;
    return open_dir(home, "merged");
}

/* overlayfs takes only what was opened in its own mount namespace, and the store is closed to the
 * map's root. So that comes between making the namespaces and taking the id. */
static int enter(struct visit *visit, struct err *err)
{
    const struct builder *builder = visit->builder;
    pid_t parent = getppid();
    if (fchdir(builder->store->fd) < 0)
        return err_errno(err, NULL, "cannot enter the store");
    if (idmap_unshare(&builder->store->map, err) < 0)
        return -1;
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0)
        return err_errno(err, idmap_restriction_hint(), "cannot make a mount namespace");
    if (open_layers(visit->workshop->source, &visit->source, err) < 0 ||
        open_layers(visit->workshop->base, &visit->base, err) < 0)
        return -1;
    visit->scratch = open(builder->scratch_path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (visit->scratch < 0 || idmap_become_root() < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 ||
        getppid() != parent)
        return err_errno(err, idmap_restriction_hint(), "cannot become root of a user namespace");
    close(builder->store->fd);
    /* Layers inherit nothing from the directory that the store happens to be in. */
    fremovexattr(visit->scratch, "system.posix_acl_default");
    if (fchown(visit->scratch, 0, 0) < 0 || fchmod(visit->scratch, 0700) < 0)
        return err_errno(err, NULL, "cannot take over a directory in the store");
    return 0;
}

static int set_up(struct visit *visit)
{
    struct workshop *workshop = visit->workshop;
    int bench = make_dir(visit->scratch, builder_draft_name(visit->builder, visit->bench));
    int draft = workshop->draft
                    ? make_dir(visit->scratch, builder_draft_name(visit->builder, workshop->draft))
                    : -1;
    if (bench < 0 || (workshop->draft && draft < 0))
        return -1;
    workshop->source_root = merge(bench, "source", &visit->source, -1);
    if (workshop->source_root < 0)
        return -1;
    workshop->base_root = merge(bench, "base", &visit->base, workshop->apart ? -1 : draft);
    workshop->output = workshop->apart ? draft : workshop->base_root;
    if (workshop->base_root < 0)
        return -1;
    /* From here on, no link in an image leads anywhere else. */
    return workshop->draft && (fchdir(workshop->output) < 0 || chroot(".") < 0) ? -1 : 0;
}

static int work(void *opaque, struct err *err)
{
    struct visit *visit = opaque;
    struct workshop *workshop = visit->workshop;
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    if ((workshop->prepare && workshop->prepare(workshop, err) < 0) || enter(visit, err) < 0)
        return -1;
    if (set_up(visit) < 0)
        return err_errno(err, NULL, "cannot mount the layers");
    return workshop->run(workshop, err);
}

static cJSON *tell_answer(void *visit)
{
    cJSON *reply = json_object();
    json_add_string(reply, "answer", ((const struct visit *)visit)->workshop->answer.hex);
    return reply;
}

int workshop_call(struct builder *builder, struct workshop *workshop, struct err *err)
{
    AUTO_FREE char *bench = builder_draft(builder, err);
    AUTO_JSON cJSON *reply = NULL;
    struct visit visit = {builder, workshop, .bench = bench};
    const struct worker worker = {work, tell_answer, &visit,
                                  .keep = {builder->store->fd, builder->scratch, workshop->keep}};
    if (!bench || worker_call(builder->task, &worker, &reply, err) < 0)
        return -1;
    snprintf(workshop->answer.hex, sizeof workshop->answer.hex, "%s", json_string(reply, "answer"));
    return 0;
}
