/* The list of a sandbox's shares, and where each keeps its files. */
#include "cowfold/project/share.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <unistd.h>

#include "cowfold/base/array.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"

/* A volume's key comes from both of its paths, so that a fork with other mounts mixes no layers. */
static void add(struct shares *shares, enum share_role role, const struct mount_spec *spec)
{
    static const char *const keys[] = {
        [SHARE_PROJECT] = "project", [SHARE_REPOSITORY] = "git", [SHARE_RULES] = "git-rules"};
    unsigned long long hash = text_hash(text_hash(TEXT_HASH_START, spec->source), spec->target);
    shares->items = memory_resize(shares->items, shares->count + 1, sizeof(struct share));
    shares->items[shares->count++] = (struct share){
        .role = role,
        .spec = {string_copy(spec->source), string_copy(spec->target), spec->mode},
        .key = keys[role] ? string_copy(keys[role]) : string_format("%016llx", hash),
        .mount = -1,
    };
}

static void add_project(struct shares *shares, const struct mount_settings *mounts)
{
    enum mount_mode mode = mount_settings_project_mode(mounts);
    add(shares, SHARE_PROJECT, &(struct mount_spec){mounts->project, (char[]){WORKSPACE}, mode});
    if (mounts->project_git)
        add(shares, SHARE_REPOSITORY,
            &(struct mount_spec){mounts->project_git, (char[]){SHARE_GIT}, mode});
    AUTO_FREE char *rules = record_path(shares->record->id, "mounts/git-rules/mask");
    add(shares, SHARE_RULES, &(struct mount_spec){rules, (char[]){SHARE_GIT_RULES}, MODE_RO});
}

static int compare_targets(const void *left, const void *right)
{
    return path_compare(((const struct share *)left)->spec.target,
                        ((const struct share *)right)->spec.target);
}

/* One that has since been uninstalled must not keep a stopped sandbox from starting. And what the
 * user mounts in its place wins. */
static void add_toolchain(struct shares *shares, char *path)
{
    struct stat status = {.st_mode = S_IFDIR};
    if (stat(path, &status) < 0 && errno == ENOENT)
        return;
    for (size_t i = 0; i < shares->count; i++)
        if (text_equal(path, shares->items[i].spec.target))
            return;
    add(shares, SHARE_VOLUME,
        &(struct mount_spec){path, path, S_ISDIR(status.st_mode) ? MODE_OVERLAY : MODE_RO});
}

static char *cache_path(const struct record *record, const struct mount_spec *spec)
{
    if (!text_equal(spec->source, MOUNT_ANONYMOUS))
        return path_join("caches", spec->source);
    unsigned long long hash = text_hash(TEXT_HASH_START, spec->target);
    AUTO_FREE char *leaf = string_format("volumes/%016llx", hash);
    return record_path(record->id, leaf);
}

int share_plan(struct shares *shares, struct err *err)
{
    const struct mount_settings *mounts = &shares->record->settings.mounts;
    if (mounts->project)
        add_project(shares, mounts);
    STRV_FOREACH (volume, &mounts->volumes) {
        AUTO_MOUNT_SPEC struct mount_spec spec = {0};
        if (mount_spec_parse_volume(volume, &spec, err) < 0)
            return -1;
        add(shares, SHARE_VOLUME, &spec);
    }
    STRV_FOREACH (cache, &mounts->caches) {
        AUTO_MOUNT_SPEC struct mount_spec spec = {0};
        if (mount_spec_parse_cache(cache, &spec, err) < 0)
            return -1;
        AUTO_FREE char *source = cache_path(shares->record, &spec);
        add(shares, SHARE_CACHE, &(struct mount_spec){source, spec.target, spec.mode});
        shares->items[shares->count - 1].seeded = mount_spec_has_option(cache, MOUNT_SEED);
    }
    STRV_FOREACH (stored, &mounts->stored) {
        AUTO_MOUNT_SPEC struct mount_spec spec = {0};
        if (mount_spec_parse_volume(stored, &spec, err) < 0)
            return -1;
        add(shares, SHARE_CACHE, &spec);
    }
    STRV_FOREACH (path, &mounts->toolchains.shown)
        add_toolchain(shares, path);
    array_sort(shares->items, shares->count, sizeof(struct share), compare_targets);
    return 0;
}

void share_findings_done(struct share_findings *found)
{
    strv_done(&found->hidden);
    strv_done(&found->excused);
    strv_done(&found->replaced);
    strv_done(&found->guarded);
    strv_done(&found->fixed);
    strv_done(&found->decisive);
}

cJSON *share_findings_to_json(const struct share_findings *found)
{
    cJSON *object = json_object();
    json_add_strings(object, "hidden", &found->hidden);
    json_add_strings(object, "excused", &found->excused);
    json_add_strings(object, "replaced", &found->replaced);
    json_add_strings(object, "guarded", &found->guarded);
    json_add_strings(object, "fixed", &found->fixed);
    json_add_strings(object, "decisive", &found->decisive);
    return object;
}

void share_findings_add_json(struct share_findings *found, const cJSON *object)
{
    json_strings(object, "hidden", &found->hidden);
    json_strings(object, "excused", &found->excused);
    json_strings(object, "replaced", &found->replaced);
    json_strings(object, "guarded", &found->guarded);
    json_strings(object, "fixed", &found->fixed);
    json_strings(object, "decisive", &found->decisive);
}

struct share *share_find(const struct shares *shares, enum share_role role)
{
    for (size_t i = 0; shares && i < shares->count; i++)
        if (shares->items[i].role == role)
            return &shares->items[i];
    return NULL;
}

bool share_is_layered(const struct share *share)
{
    return share->spec.mode == MODE_OVERLAY || share->spec.mode == MODE_COPY;
}

bool share_is_host(const struct share *share)
{
    return share->role != SHARE_CACHE && share->role != SHARE_RULES;
}

bool share_follows_host(const struct share *share)
{
    return share_is_host(share) && share->spec.mode != MODE_COPY;
}

char *share_draft_name(const struct shares *shares)
{
    return string_format(".cowfold-%.8s.tmp", shares->record->id);
}

char *share_state_path(const struct shares *shares, const struct share *share, const char *leaf)
{
    AUTO_FREE char *rest = string_format("state/mounts/%s/%s", share->key, leaf);
    return record_path(shares->record->id, rest);
}

char *share_scratch_path(const struct shares *shares, const struct share *share, const char *leaf)
{
    AUTO_FREE char *rest = string_format("mounts/%s/%s", share->key, leaf);
    return record_path(shares->record->id, rest);
}

/* Any other failure is left for whoever opens the path to report. */
static void add_unless_missing(const struct shares *shares, struct strv *paths, char *path)
{
    if (faccessat(shares->store->fd, path, F_OK, 0) == 0 || errno != ENOENT)
        strv_add(paths, path);
    free(path);
}

void share_state_paths(const struct shares *shares, const struct share *share, const char *leaf,
                       struct strv *paths)
{
    STRV_FOREACH (state, &shares->record->sealed)
        add_unless_missing(shares, paths,
                           string_format("%s/mounts/%s/%s", state, share->key, leaf));
    add_unless_missing(shares, paths, share_state_path(shares, share, leaf));
}

/* The path was free of links when the policy passed it, and must still lead to the same place. */
int share_open_source(const struct share *share, struct err *err)
{
    int fd = fd_open_resolved(AT_FDCWD, share->spec.source, O_PATH, 0, RESOLVE_NO_SYMLINKS);
    if (fd < 0)
        return err_errno(err, "Put it back, with no link in its path, or make a new sandbox.",
                         "cannot open '%s' on the host", share->spec.source);
    return fd;
}

int share_open_stored(int store, const char *path, struct err *err)
{
    int fd = fd_open_beneath(store, path, O_PATH | O_DIRECTORY, 0);
    return fd < 0 ? err_errno(err, NULL, "cannot open '%s' in the store", path) : fd;
}
