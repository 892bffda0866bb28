/* What runsc is given: its arguments, an OCI bundle, and a root that holds nothing else. */
#include <inttypes.h>
#include <sys/mount.h>
#include <sys/sysinfo.h>

#include "cowfold/backend/root.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/linux/privileges.h"
#include "gvisor.h"

#define INERT (MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC)

static bool is_tmpfs(const struct mount_step *step)
{
    return step->kind == MOUNT_FILESYSTEM && text_equal(step->source, "tmpfs");
}

/* The shell keeps an empty twin of each tmpfs, in which a share's mount point would show. */
static bool is_for_shell(const struct mount_step *step)
{
    return step->kind < MOUNT_FILESYSTEM || is_tmpfs(step) ||
           !(path_within(step->target, "proc") || path_within(step->target, "dev"));
}

static bool never(const struct mount_step *step)
{
    (void)step;
    return false;
}

void runsc_trim_plan(struct root_plan *plan)
{
    mounts_keep(&plan->root, is_for_shell);
    mounts_keep(&plan->sys, never);
}

static cJSON *add_mount(cJSON *mounts, const char *type, const char *target)
{
    cJSON *mount = json_add(mounts, NULL, json_object());
    json_add_owned(mount, "destination", string_format("/%s", target));
    json_add_string(mount, "type", type);
    json_add_string(mount, "source", type);
    return json_add(mount, "options", json_array());
}

static void add_tmpfs(cJSON *mounts, const struct mount_step *step)
{
    cJSON *options = add_mount(mounts, "tmpfs", step->target);
    if (step->attributes & MOUNT_ATTR_NOEXEC)
        json_add_string(options, NULL, "noexec");
    if (step->attributes & MOUNT_ATTR_RDONLY)
        json_add_string(options, NULL, "ro");
    for (size_t i = 0; i < step->options.count; i += 2)
        if (!text_equal(step->options.items[i], "nr_inodes"))
            json_add_owned(
                options, NULL,
                string_format("%s=%s", step->options.items[i], step->options.items[i + 1]));
}

/* One that later steps fill and then close is the shell's, and the guest sees it as files. */
static bool is_sealed_later(const struct mount_list *steps, const struct mount_step *tmpfs)
{
    for (const struct mount_step *step = tmpfs; step < steps->steps + steps->count; step++)
        if (step->kind == MOUNT_REBIND && (step->attributes & MOUNT_ATTR_RDONLY) &&
            text_equal(step->target, tmpfs->target))
            return true;
    return false;
}

/* runsc adds /proc, /sys, /dev and /dev/pts. */
static void add_mounts(cJSON *mounts, const struct mount_list *steps)
{
    for (const struct mount_step *step = steps->steps; step < steps->steps + steps->count; step++)
        if (is_tmpfs(step) && !text_equal(step->target, "dev") && !is_sealed_later(steps, step))
            add_tmpfs(mounts, step);
    /* It would put a /tmp that is not listed in memory, and skips a type that it does not know. */
    add_mount(mounts, "nothing", "tmp");
}

static void add_process(cJSON *process, const struct rlimit *open_files)
{
    static const char *const sets[] = {"bounding", "effective", "permitted"};
    AUTO_STRV struct strv capabilities = {0};
    privileges_names(PRIVILEGES_INIT, &capabilities);
    json_add_string(json_add(process, "args", json_array()), NULL, "cowfold-init");
    json_add_string(process, "cwd", "/");
    json_add_bool(process, "noNewPrivileges", true);
    cJSON *held = json_add(process, "capabilities", json_object());
    for (size_t i = 0; i < COUNT(sets); i++)
        json_add_strings(held, sets[i], &capabilities);
    cJSON *limit = json_add(json_add(process, "rlimits", json_array()), NULL, json_object());
    json_add_string(limit, "type", "RLIMIT_NOFILE");
    json_add_integer(limit, "soft", (int64_t)open_files->rlim_cur);
    json_add_integer(limit, "hard", (int64_t)open_files->rlim_max);
}

static char *configuration(const struct gvisor *gvisor)
{
    static const char *const kinds[] = {"pid", "mount", "ipc", "uts"};
    const struct backend_setup *setup = &gvisor->guest.native.setup;
    AUTO_JSON cJSON *spec = json_object();
    json_add_string(spec, "ociVersion", "1.0.0");
    json_add_string(spec, "hostname", root_hostname(setup->record).text);
    json_add_string(json_add(spec, "root", json_object()), "path", "/root");
    add_process(json_add(spec, "process", json_object()), &setup->open_files);
    add_mounts(json_add(spec, "mounts", json_array()), &gvisor->plan.root);
    cJSON *namespaces =
        json_add(json_add(spec, "linux", json_object()), "namespaces", json_array());
    for (size_t i = 0; i < COUNT(kinds); i++)
        json_add_string(json_add(namespaces, NULL, json_object()), "type", kinds[i]);
    return json_print(spec);
}

/* The guest says that it has the memory which runsc reads here, and runtimes size their heaps by
 * that. runsc may mount a proc of its own only while one is in sight with nothing covered. */
static void plan_memory(struct mount_list *steps, int64_t limit, unsigned proc_attributes)
{
    struct sysinfo host;
    if (!limit || (sysinfo(&host) == 0 && (uint64_t)limit / host.mem_unit >= host.totalram))
        return;
    AUTO_FREE char *text = string_format("MemTotal: %" PRId64 " kB\n", limit / KIB);
    mounts_dir(steps, "whole-proc", 0555);
    mounts_filesystem(steps, "whole-proc", "proc", proc_attributes, NULL);
    mounts_file(steps, "meminfo", text);
    mounts_cover(steps, "proc/meminfo", "meminfo");
}

void runsc_plan_stage(const struct gvisor *gvisor, int root, struct root_plan *stage)
{
    static const char *const dirs[] = {"dev", "etc", "proc", "root", "state", "tmp"};
    const struct record *record = gvisor->guest.native.setup.record;
    const unsigned proc_attributes = INERT | root_access_times("/proc");
    struct mount_list *steps = &stage->root;
    AUTO_FREE char *text = configuration(gvisor);
    stage->stage = record_path(record->id, NULL);
    for (size_t i = 0; i < COUNT(dirs); i++)
        mounts_dir(steps, dirs[i], 0755);
    mounts_file(steps, "config.json", text);
    mounts_file(steps, "dev/null", "");
    mounts_host(steps, "dev/null", "/dev/null", 0);
    mounts_file(steps, &RUNSC_PROGRAM[1], "");
    mounts_host(steps, &RUNSC_PROGRAM[1], gvisor->program, MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID);
    mounts_filesystem(steps, "proc", "proc", proc_attributes, NULL);
    plan_memory(steps, record->settings.limits.memory, proc_attributes);
    mounts_host(steps, "root", "", 0);
    steps->steps[steps->count - 1].tree = root;
}

void runsc_arguments(const struct gvisor *gvisor, struct strv *arguments)
{
    const struct settings *settings = &gvisor->guest.native.setup.record->settings;
    STRV_ADD(arguments, "runsc", RUNSC_STATE, "--platform=systrap", "--ignore-cgroups",
             "--overlay2=none", "--host-uds=none", "--host-fifo=none");
    /* Only the file server may touch files. Linux keeps a mount point from being removed or
     * replaced only by those in its mount namespace, and our mounts guard the host's files. The
     * guest's kernel then gets a user namespace, which needs no second id if it is "rootless". */
    STRV_ADD(arguments, "--directfs=false", "--rootless");
    /* With nothing to reach, the guest needs none of the host's sockets, and may make none. */
    strv_add(arguments,
             net_settings_connects(&settings->network) ? "--network=host" : "--network=none");
    /* A file that the guest remembered would keep an old mount alive, or look open for writing. */
    if (gvisor->has_host_files)
        STRV_ADD(arguments, "--file-access=shared", "--dcache=0");
    else
        strv_add(arguments, "--file-access=exclusive");
    STRV_ADD(arguments, "run", "--bundle=/");
    strv_format(arguments, "--pass-fd=%d:%d", INIT_CONTROL_FD, INIT_CONTROL_FD);
    strv_format(arguments, "--exec-fd=%d", RUNSC_INIT_FD);
    strv_add(arguments, RUNSC_NAME);
}
