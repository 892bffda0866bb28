/* doctor: what this host can enforce, found by trying it, and the fix for each gap. */
#include <errno.h>
#include <linux/seccomp.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/utsname.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "command.h"
#include "config.h"
#include "cowfold/base/buf.h"
#include "cowfold/base/text.h"
#include "cowfold/base/worker.h"
#include "cowfold/client/job.h"
#include "cowfold/client/sandbox.h"
#include "cowfold/layer/overlay.h"
#include "cowfold/linux/kernel.h"
#include "cowfold/store/collect.h"
#include "output.h"

#define TRIAL_TIMEOUT 30000

#define OPTIONS(...) ((const char *const[]){__VA_ARGS__, NULL})

#define CONTAINER_FIX                                                                              \
    "Run cowfold outside the container. Or have Docker start it with `--security-opt "             \
    "seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined`" \
    " and a volume for the store. A cowfold sandbox cannot hold another."

struct examination {
    struct runtime runtime;
    cJSON *findings;
    bool failed;
};

static void note(struct examination *exam, const char *check, const char *status,
                 const char *detail, const char *fix)
{
    cJSON *finding = json_add(exam->findings, NULL, json_object());
    json_add_string(finding, "check", check);
    json_add_string(finding, "status", status);
    json_add_string(finding, "detail", detail);
    json_add_string(finding, "fix", fix);
    exam->failed |= text_equal(status, "fail");
}

/* Starts a real sandbox with these names and values of options, and runs a command in it. */
static int trial(struct runtime *runtime, const char *const *pairs, struct err *err)
{
    AUTO(settings_done) struct settings settings = {0};
    const struct sandbox_order order = {.settings = &settings, .image.reference = IMAGE_HOST};
    AUTO_NEW_SANDBOX(sandbox);
    AUTO_JSON cJSON *options = json_object();
    AUTO_JOB struct job job = {.timeout = TRIAL_TIMEOUT};
    AUTO_JOB_RESULT struct job_result result = {0};
    AUTO_RUNNING_JOB(running);
    for (; *pairs; pairs += 2)
        json_add_string(options, pairs[0], pairs[1]);
    STRV_ADD(&job.argv, "/bin/sh", "-c", ":");
    if (settings_apply(&settings, GROUPS_SANDBOX, options, ARGS_FROM_FLAGS, err) < 0 ||
        config_resolve(&settings, &sandbox.warnings, err) < 0 ||
        sandbox_plan(NULL, runtime, &order, &sandbox, err) < 0 ||
        sandbox_create(NULL, runtime, &sandbox, false, err) < 0)
        return -1;
    int outcome = job_start(NULL, runtime, sandbox.record.id, &job, -1, &running, err) < 0 ||
                          job_receive(NULL, &running, &result, NULL, err) < 0
                      ? -1
                      : job_check(&job, &result, err);
    if (outcome == 0 && result.exit_code != 0)
        outcome = err_set(err, ERR_SYSTEM, "Try `cowfold run host -- sh -c :`.",
                          "a shell failed in the sandbox");
    sandbox_destroy(NULL, runtime, sandbox.record.id, &(struct err){0});
    return outcome;
}

static void check_kernel(struct examination *exam)
{
    struct utsname system;
    AUTO_BUF struct buf detail = {0};
    if (uname(&system) < 0)
        return;
    buf_format(&detail, "%s", system.release);
    for (enum kernel_feature feature = 0; feature < KERNEL_FEATURES; feature++)
        if (kernel_hint(feature, NULL))
            buf_format(&detail, "%s %s", detail.length == strlen(system.release) ? "." : "",
                       kernel_hint(feature, NULL));
    bool old = kernel_is_before(KERNEL_OLDEST_TESTED);
    note(exam, "kernel", old ? "warn" : "ok", detail.data,
         old ? "Upgrade to Linux " KERNEL_OLDEST_TESTED ", the oldest that is tested." : NULL);
}

static void check_apparmor(struct examination *exam)
{
    const char *fix = idmap_apparmor_hint();
    note(exam, "apparmor", fix ? "warn" : "ok",
         fix ? "it restricts user namespaces, and cowfold's profile is not loaded"
             : "it does not restrict this program's namespaces",
         fix);
}

static bool is_filtered(void)
{
    return prctl(PR_GET_SECCOMP, 0, 0, 0, 0) == SECCOMP_MODE_FILTER;
}

/* An engine's filter refuses namespaces, and its masks over /proc forbid mounting another. */
static bool is_contained(void)
{
    return is_filtered() || access("/.dockerenv", F_OK) == 0 ||
           access("/run/.containerenv", F_OK) == 0;
}

static const char *fix_for(const struct err *err)
{
    bool refused = err->number == EPERM || err->number == EACCES || err->number == ENOSYS;
    return refused && is_contained() ? CONTAINER_FIX : err->hint;
}

static int enter(void *map, struct err *err)
{
    return idmap_enter(map, err);
}

/* It needs no store, so that a container's two usual gaps both show at once. */
static void check_namespaces(struct examination *exam)
{
    const struct store *store = &exam->runtime.store;
    struct idmap map = store->map;
    struct err err;
    if ((store->fd >= 0 || idmap_detect(&map, &err) == 0) &&
        worker_call(NULL, &(struct worker){enter, .argument = &map}, NULL, &err) == 0)
        note(exam, "namespaces", "ok", "user namespaces can be made", NULL);
    else if (geteuid() == 0 && err.number == EPERM && idmap_is_nested() && !is_filtered())
        note(exam, "namespaces", "fail", "root of this container has too few ids to give away",
             "Run cowfold as an ordinary user of the container.");
    else
        note(exam, "namespaces", "fail", err.cause, fix_for(&err));
}

static void check_store(struct examination *exam, const struct settings *settings)
{
    const struct store *store = &exam->runtime.store;
    struct err err;
    if (runtime_open(&exam->runtime, settings, &err) < 0)
        note(exam, "store", "fail", err.cause, err.hint);
    else if (fgetxattr(store->fd, OVERLAY_OPAQUE, NULL, 0) < 0 && errno == EOPNOTSUPP)
        note(exam, "store", "warn",
             "its filesystem has no extended attributes, so a sandbox cannot replace a directory",
             "Give --store a directory on ext4, XFS or Btrfs.");
    else
        note(exam, "store", "ok", store->path, NULL);
}

static void check_ids(struct examination *exam)
{
    const struct idmap *map = &exam->runtime.store.map;
    struct idmap possible;
    AUTO_FREE char *detail = string_format("%u ids; root inside is user %u outside",
                                           idmap_count(&map->uids), map->uids.items[0].outside);
    if (!idmap_is_single(map)) {
        note(exam, "ids", "ok", detail, NULL);
        return;
    }
    idmap_detect(&possible, &(struct err){0});
    note(exam, "ids", "warn", "one id only: every file is root's, and a sandbox has no other user",
         idmap_is_single(&possible)
             ? "Install uidmap, get a range (`sudo usermod --add-subuids 200000-265535 "
               "--add-subgids 200000-265535 $USER`, if /etc/subuid shows it free), and start a "
               "new store."
             : "You have a subuid range now, but this store was made without it. Start a new one "
               "with --store.");
}

static void check_limits(struct examination *exam)
{
    static const struct {
        const char *check, *option, *value;
    } limits[] = {{"memory limit", "memory", "64m"},
                  {"cpu limit", "cpus", "0.5"},
                  {"pids limit", "pids-limit", "64"}};
    const struct cgroup_host *host = &exam->runtime.cgroups;
    for (enum controller controller = 0; controller < CONTROLLERS; controller++) {
        struct err err;
        const char *check = limits[controller].check;
        if (trial(&exam->runtime,
                  OPTIONS("network", "none", limits[controller].option, limits[controller].value),
                  &err) < 0)
            note(exam, check, "warn", err.cause, err.hint);
        else
            note(exam, check, "ok",
                 !host->parents[controller] ? "RLIMIT_NPROC"
                 : host->unified            ? "cgroup v2"
                                            : "cgroup v1",
                 NULL);
    }
}

/* Few need it, so its absence is a gap only where the configuration asks for it. */
static void check_gvisor(struct examination *exam, const char *config)
{
    AUTO(settings_done) struct settings settings = {0};
    const struct hardening_settings *chosen = &settings.hardening;
    AUTO_FREE char *absent = NULL;
    struct err err;
    if (config_load(config, &(struct config_target){GROUP_HARDENING, &settings, NULL}, &err) == 0 &&
        trial(&exam->runtime,
              OPTIONS("network", "none", "runtime", "gvisor", "runsc", chosen->runsc), &err) == 0)
        note(exam, "gvisor", "ok", "runsc is new enough, and ran a command", NULL);
    else if (settings_runtime_reaches(chosen->runtime, "gvisor"))
        note(exam, "gvisor", "fail", err.cause, err.hint);
    else if (err.code != ERR_NOT_FOUND)
        note(exam, "gvisor", "warn", err.cause, err.hint);
    else
        absent = string_format("not installed, and only --runtime gvisor needs it. %s", err.hint);
    if (absent)
        note(exam, "gvisor", "ok", absent, NULL);
}

static void examine(struct examination *exam, const struct settings *settings)
{
    struct err err;
    check_kernel(exam);
    check_apparmor(exam);
    check_store(exam, settings);
    check_namespaces(exam);
    if (exam->failed)
        return;
    collect_all(NULL, &exam->runtime.store);
    check_ids(exam);
    /* Before any keeper shares our cgroup. */
    cgroup_host_prepare(&exam->runtime.cgroups, 0);
    if (trial(&exam->runtime, OPTIONS("network", "none"), &err) < 0) {
        note(exam, "sandbox", "fail", err.cause, fix_for(&err));
        return;
    }
    note(exam, "sandbox", "ok", "one ran a command, on overlayfs and under seccomp", NULL);
    check_limits(exam);
    if (trial(&exam->runtime, OPTIONS(NULL), &err) < 0)
        note(exam, "network", "warn", err.cause, err.hint);
    else
        note(exam, "network", "ok", "nftables can redirect a sandbox to its gateway", NULL);
    check_gvisor(exam, settings->general.config);
}

static int doctor(struct invocation *invocation, struct err *err)
{
    const struct listing_flags *flags = invocation->flags;
    AUTO_JSON cJSON *findings = json_array();
    struct examination exam = {RUNTIME_NONE, findings, false};
    const cJSON *finding;
    (void)err;
    examine(&exam, &invocation->settings);
    runtime_close(&exam.runtime);
    if (flags->json) {
        output_json(findings);
        return exam.failed;
    }
    cJSON_ArrayForEach (finding, findings) {
        output_line("%-5s %-13s %s", json_string(finding, "status"), json_string(finding, "check"),
                    json_string(finding, "detail"));
        if (json_string(finding, "fix"))
            output_line("%19s fix: %s", "", json_string(finding, "fix"));
    }
    return exam.failed;
}

const struct command doctor_commands[] = {
    {.name = "doctor",
     .summary = "Show what this host can enforce, and the fix for each gap.",
     .flags = listing_args,
     .flags_size = sizeof(struct listing_flags),
     .run = doctor},
    {0},
};
