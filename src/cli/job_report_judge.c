/* Whether a job strayed. Only a whole list can show that it did not. */
#include "cowfold/base/glob.h"
#include "cowfold/base/log.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "job_report.h"

#define STRAYS_SHOWN 20

static bool is_on_the_way(const struct strv *globs, const cJSON *change)
{
    const char *path = json_string(change, "path");
    if (!text_equal(json_string(change, "type"), "directory") ||
        !text_equal(json_string(change, "kind"), "added"))
        return false;
    STRV_FOREACH (glob, globs)
        if ((*glob == '/') == (*path == '/') && glob_may_enter(glob, path))
            return true;
    return false;
}

static int judge_changes(const struct strv *globs, const struct fs_diff_reply *unexpected,
                         cJSON *report, struct err *err)
{
    cJSON *strays = json_add(report, "strays", json_array());
    const cJSON *change;
    size_t count = 0;
    cJSON_ArrayForEach (change, unexpected->changes) {
        if (is_on_the_way(globs, change))
            continue;
        json_add_string(strays, NULL, json_string(change, "path"));
        if (++count <= STRAYS_SHOWN)
            log_line(LOG_NOTICE, "the job %s '%s'", json_string(change, "kind"),
                     json_string(change, "path"));
    }
    if (count > 0)
        return err_set(err, ERR_POLICY, "If that is expected, add an --only-write for it.",
                       "the job changed '%.300s'%s, which --only-write does not allow",
                       strays->child->valuestring, count > 1 ? " and more" : "");
    if (!unexpected->changes || unexpected->truncated)
        return err_set(err, ERR_POLICY,
                       "Have the job remove its deepest directories, take no snapshot, and finish.",
                       "--only-write fails, because not all of the job's changes could be listed");
    return 0;
}

static int judge_unwatched(const struct strv *globs, const cJSON *report, struct err *err)
{
    const cJSON *mount;
    cJSON_ArrayForEach (mount, json_get(report, "unwatched")) {
        const char *relative = path_within(mount->valuestring, WORKSPACE);
        bool allowed = false;
        STRV_FOREACH (glob, globs)
            allowed |= (*glob == '/') == !relative &&
                       glob_covers(glob, relative ? relative : mount->valuestring);
        if (!allowed)
            return err_set(err, ERR_POLICY,
                           "Allow all of it with another --only-write, or mount it as an overlay.",
                           "--only-write fails, because changes to the writable mount '%.300s' "
                           "are not known",
                           mount->valuestring);
    }
    return 0;
}

/* The log of connections drops a denial only for a later one, so an empty list is a whole one. */
static int judge_connections(const cJSON *report, struct err *err)
{
    const cJSON *denied = json_get(json_get(report, "connections"), "denied");
    if (!denied || (!denied->child && cJSON_IsFalse(json_get(report, "complete"))))
        return err_set(err, ERR_POLICY, "Run the job again, and let it finish.",
                       "--fail-on-denied fails, because the job's connections could not be listed");
    if (!denied->child)
        return 0;
    return err_set(err, ERR_POLICY, json_string(denied->child, "hint"),
                   "--fail-on-denied: the job was denied a connection to %s%s",
                   json_string(denied->child, "destination"),
                   denied->child->next ? " and more" : "");
}

int job_report_judge(const struct job_report_settings *asked,
                     const struct fs_diff_reply *unexpected, cJSON *report, struct err *err)
{
    /* A list that the configuration gave empty has `items`, and allows nothing. */
    if (asked->only_write.items &&
        (judge_changes(&asked->only_write, unexpected, report, err) < 0 ||
         judge_unwatched(&asked->only_write, report, err) < 0))
        return -1;
    return asked->fail_on_denied ? judge_connections(report, err) : 0;
}
