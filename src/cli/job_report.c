/* Gathering what a job did from its keeper. */
#include "job_report.h"

#include "cowfold/base/fd.h"
#include "cowfold/base/log.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/client/sandbox.h"
#include "cowfold/proto/net_journal.h"
#include "cowfold/store/snapshot.h"
#include "output.h"

#define CHANGES_MOST 25000
#define SCRATCH "/tmp"

void job_report_done(struct job_report *job_report)
{
    fd_close(&job_report->dir);
    fd_close(&job_report->files);
    string_set(&job_report->workdir, NULL);
    strv_done(&job_report->lasting);
    json_release(&job_report->document);
    artifacts_done(&job_report->artifacts);
}

static void add_image(cJSON *report, const struct store *store, const struct image *image)
{
    json_add_string(report, "image", image->name);
    json_add_string(report, "imageId", image->id);
    /* The name may be an archive's, or have moved to another image since we chose. */
    AUTO_JSON cJSON *named = image_find(store, image->name, &(struct err){0});
    AUTO_JSON cJSON *entry = text_equal(json_string(named, "id"), image->id)
                                 ? TAKE(named)
                                 : image_find(store, image->id, &(struct err){0});
    json_add_string(report, "imageDigest", json_string(entry, "digest"));
}

static int note_lasting(const struct strv *mounts,
                        int (*parse)(const char *, struct mount_spec *, struct err *),
                        struct strv *lasting, struct err *err)
{
    STRV_FOREACH (text, mounts) {
        AUTO_MOUNT_SPEC struct mount_spec spec = {0};
        if (parse(text, &spec, err) < 0)
            return -1;
        if (spec.mode == MODE_RW)
            strv_add(lasting, spec.target);
    }
    return 0;
}

static int begin(struct job_report *job_report, struct runtime *runtime,
                 const struct record *record, const char *workdir, struct err *err)
{
    static const char *const shared[] = {"sandboxId", "labels",      "memoryLimitMb", "cpuLimit",
                                         "pidsLimit", "diskLimitMb", "enforced",      "network"};
    const struct mount_settings *mounts = &record->settings.mounts;
    AUTO_JSON cJSON *summary = sandbox_summary(record, NULL);
    add_image(job_report->document, &runtime->store, &record->image);
    for (size_t i = 0; i < COUNT(shared); i++)
        json_move(job_report->document, summary, shared[i]);
    json_add_string(job_report->document, "privateNetwork",
                    record->settings.network.private_network);
    workdir = workdir ? workdir : record->settings.process.workdir;
    job_report->workdir = path_tidy(workdir ? workdir : WORKSPACE);
    job_report->runtime = runtime;
    job_report->record = record;
    if (note_lasting(&mounts->volumes, mount_spec_parse_volume, &job_report->lasting, err) < 0)
        return -1;
    return note_lasting(&mounts->caches, mount_spec_parse_cache, &job_report->lasting, err);
}

int job_report_start(struct job_report *job_report, struct runtime *runtime,
                     const struct record *record, const struct job *job, struct err *err)
{
    cJSON *report = job_report->document;
    if (!report)
        return 0;
    json_add_strings(report, "command", &job->argv);
    if (begin(job_report, runtime, record, job->workdir, err) < 0 ||
        ((job_report->asked->report || job_report->asked->only_write.items) &&
         (job_report->files = job_note_files(NULL, runtime, record->id, err)) < 0))
        return -1;
    json_add_owned(report, "startedAt", clock_iso8601(clock_wall()));
    job_report->started = clock_now();
    return 0;
}

/* The part of the report that it would have filled stays absent. */
static void log_gap(struct err *err)
{
    err_prefix(err, "cannot learn all that the job did");
    log_err(err);
}

static void add_usage(cJSON *report, const struct job_result *result, const struct usage *usage)
{
    int64_t whole = usage->memory_peak > 0 ? usage->memory_peak : 0;
    int64_t peak = whole ? whole : result->resident;
    if (peak > 0) {
        json_add_integer(report, "peakMemoryBytes", peak);
        json_add_string(report, "peakMemoryOf", whole ? "sandbox" : "largest process");
    }
    const struct {
        const char *name;
        bool hit;
    } limits[] = {
        {"timeout", result->timed_out},  {"memory", result->oom_killed || usage->oom_kills > 0},
        {"cpu", usage->throttled > 0},   {"pids", usage->forks_refused > 0},
        {"disk", result->disk_exceeded},
    };
    cJSON *hit = json_add(report, "limitsHit", json_array());
    for (size_t i = 0; i < COUNT(limits); i++)
        json_add_string(hit, NULL, limits[i].hit ? limits[i].name : NULL);
}

/* `denials` also has what the log cannot: that the gateway itself has failed. */
static void add_connections(cJSON *report, const cJSON *log, const cJSON *denials)
{
    cJSON *connections = json_add(report, "connections", json_object());
    cJSON *allowed = json_add(connections, "allowed", json_array());
    cJSON *denied = json_add(connections, "denied", json_array());
    const cJSON *entry;
    cJSON_ArrayForEach (entry, log) {
        cJSON *list = json_bool(entry, "allowed") ? allowed : denied;
        cJSON_DeleteItemFromObjectCaseSensitive(json_add(list, NULL, json_copy(entry)), "allowed");
    }
    json_add_bool(connections, "truncated",
                  cJSON_GetArraySize(allowed) >= NET_JOURNAL_ENTRIES ||
                      cJSON_GetArraySize(denied) >= NET_JOURNAL_ENTRIES);
    for (int i = cJSON_GetArraySize(denied); i < cJSON_GetArraySize(denials); i++)
        json_add(denied, NULL, json_copy(cJSON_GetArrayItem(denials, i)));
}

/* We make /workspace and the working directory, so they are no work of the job's. */
static bool is_ours(const struct job_report *job_report, const cJSON *change)
{
    const char *relative = text_after(job_report->workdir, WORKSPACE "/");
    const char *path = json_string(change, "path");
    return text_equal(json_string(change, "kind"), "added") &&
           text_equal(json_string(change, "type"), "directory") &&
           (text_equal(path, WORKSPACE) ||
            text_equal(path, relative ? relative : job_report->workdir));
}

static bool is_scratch(const struct job_report *job_report, const char *path)
{
    STRV_FOREACH (mount, &job_report->lasting)
        if (path_within(mount, SCRATCH) && path_within(path, mount))
            return false;
    return path_within(path, SCRATCH);
}

/* A snapshot of its own, taken or restored, moves a sandbox's changes beneath what is compared. */
static bool has_own_snapshot(const struct job_report *job_report)
{
    const struct record *record = job_report->record;
    AUTO_RECORD struct record origin = {0};
    if (record->snapshot)
        snapshot_read(&job_report->runtime->store, record->snapshot, &origin, &(struct err){0});
    AUTO_FREE char *now = strv_join(&record->sealed, " ");
    AUTO_FREE char *then = strv_join(&origin.sealed, " ");
    return !text_equal(now, then);
}

/* With `except`, scratch files are left out too. */
static void list_changes(const struct job_report *job_report, const struct strv *except,
                         struct fs_diff_reply *reply)
{
    struct err err;
    const struct fs_diff_request request = {CHANGES_MOST, except ? *except : (struct strv){0},
                                            .since_made = job_report->files < 0};
    if (ask_fs_diff(NULL, job_report->runtime, job_report->record->id, &request,
                    request.since_made ? NULL : &job_report->files, reply, &err) < 0)
        log_gap(&err);
    reply->truncated |= request.since_made && has_own_snapshot(job_report);
    cJSON *changes = reply->changes;
    for (cJSON *change = changes ? changes->child : NULL, *next; change; change = next) {
        next = change->next;
        if (is_ours(job_report, change) ||
            (except && is_scratch(job_report, json_string(change, "path"))))
            cJSON_Delete(cJSON_DetachItemViaPointer(changes, change));
    }
}

static void add_changes(const struct job_report *job_report)
{
    AUTO(fs_diff_reply_done) struct fs_diff_reply all = {0};
    list_changes(job_report, NULL, &all);
    if (all.changes)
        args_to_json(fs_diff_reply_fields, &all, job_report->document);
}

/* A list of its own, so that no number of allowed changes can cut it short. */
static void list_unexpected(const struct job_report *job_report, struct fs_diff_reply *reply)
{
    AUTO_STRV struct strv allowed = {0};
    strv_add_all(&allowed, &job_report->asked->only_write);
    bool all_scratch = true;
    STRV_FOREACH (mount, &job_report->lasting)
        all_scratch &= !path_within(mount, SCRATCH);
    if (all_scratch)
        strv_add(&allowed, SCRATCH);
    list_changes(job_report, &allowed, reply);
}

static int apply(struct job_report *job_report, struct err *err)
{
    const struct review_request request = {.globs = job_report->asked->apply,
                                           .skip_ignored =
                                               job_report->record->settings.mounts.skip_ignored};
    AUTO(apply_reply_done) struct apply_reply reply = {0};
    const cJSON *item;
    if (ask_to_apply(NULL, job_report->runtime, job_report->record->id, &request, &reply, err) < 0)
        return err_prefix(err, "cannot apply the job's changes");
    cJSON_ArrayForEach (item, reply.refused)
        log_line(LOG_WARNING, "refused '%s': %s", json_string(item, "path"),
                 json_string(item, "reason"));
    /* Commits that stay behind are no failure, but must not go with the sandbox. */
    job_report->unapplied = !reply.complete || cJSON_GetArraySize(reply.refused) > 0;
    output_ignored(reply.ignored);
    if (reply.ignored)
        json_add_integer(job_report->document, "ignored", reply.ignored);
    json_add_strings(job_report->document, "applied", &reply.applied);
    json_add(job_report->document, "refused", TAKE(reply.refused));
    if (!reply.complete)
        return err_set(err, ERR_POLICY, "Narrow --apply to the job's artefacts.",
                       "some changes were not applied");
    if (reply.applied.count == 0)
        log_line(LOG_WARNING, "no change matches --apply");
    return 0;
}

static int settle(struct job_report *job_report, const struct job_result *result, struct err *err)
{
    const struct job_report_settings *asked = job_report->asked;
    cJSON *report = job_report->document;
    int64_t exit_code = result->exit_code;
    json_add_owned(report, "finishedAt", clock_iso8601(clock_wall()));
    json_add_integer(report, "durationMs", clock_now() - job_report->started);
    json_add_integer(report, "commandExitCode", exit_code);
    json_add_bool(report, "timedOut", result->timed_out);
    json_add_string(report, "ended", result->ended);

    /* First, or a process that the job left could write or connect after we had looked. */
    AUTO(kill_reply_done) struct kill_reply killed = {0};
    AUTO(description_done) struct description state = {0};
    AUTO(fs_diff_reply_done) struct fs_diff_reply unexpected = {0};
    bool stopped = ask_kill_all(NULL, job_report->runtime, job_report->record->id, NULL, NULL,
                                &killed, err) == 0 &&
                   ask_describe(NULL, job_report->runtime, job_report->record->id, NULL, NULL,
                                &state, err) == 0;
    add_usage(report, result, &state.usage);
    if (stopped)
        add_connections(report, state.connections, killed.denials);
    else
        log_gap(err);
    if (stopped && asked->report)
        add_changes(job_report);
    if (stopped && asked->only_write.items)
        list_unexpected(job_report, &unexpected);
    if (job_report_judge(asked, &unexpected, report, err) < 0)
        return -1;
    if (exit_code != 0 || asked->apply.count == 0)
        return 0;
    job_report->unapplied = true;
    if (!stopped)
        return err_set(err, ERR_SYSTEM, "Run the job again, and let it finish.",
                       "nothing was applied, because the job is not known to have stopped");
    return apply(job_report, err);
}

int job_report_settle(struct job_report *job_report, const struct job_result *result,
                      struct err *err)
{
    struct err later;
    if (!job_report->document)
        return 0;
    int settled = settle(job_report, result, err);
    /* Last, or what is copied into the project or a volume would look like the job's change. */
    if (artifacts_copy(&job_report->artifacts, job_report->runtime, job_report->record,
                       job_report->workdir, job_report->document, settled < 0 ? &later : err) == 0)
        return settled;
    if (settled < 0)
        log_err(&later);
    return -1;
}

int job_report_survey(struct job_report *job_report, struct runtime *runtime,
                      const struct record *record, const struct history *history, struct err *err)
{
    cJSON *report = job_report->document;
    AUTO(fs_diff_reply_done) struct fs_diff_reply unexpected = {0};
    if (begin(job_report, runtime, record, record->settings.service.workdir, err) < 0)
        return -1;
    if (text_equal(record->settings.mounts.project_mode, "rw") && record->settings.mounts.project)
        strv_add(&job_report->lasting, WORKSPACE);
    add_usage(report, &history->worst, &history->usage);
    add_connections(report, history->connections, NULL);
    json_add_bool(report, "complete", history->whole);
    add_changes(job_report);
    json_add_strings(report, "unwatched", &job_report->lasting);
    if (job_report->asked->only_write.items)
        list_unexpected(job_report, &unexpected);
    return job_report_judge(job_report->asked, &unexpected, report, err);
}
