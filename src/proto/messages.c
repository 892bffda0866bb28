#include "cowfold/proto/messages.h"

const struct arg nothing_fields[] = {{0}};

const struct arg job_fields[] = {
    {ARG("argv", ARG_LIST, struct job, argv)},
    {ARG("env", ARG_LIST, struct job, env)},
    {ARG("user", ARG_STRING, struct job, user)},
    {ARG("workdir", ARG_STRING, struct job, workdir)},
    {ARG("makeWorkdir", ARG_BOOL, struct job, make_workdir)},
    {ARG("workdirInWorkspace", ARG_BOOL, struct job, workdir_in_workspace)},
    {ARG("fileHelper", ARG_BOOL, struct job, file_helper)},
    {ARG("terminal", ARG_BOOL, struct job, terminal)},
    {ARG("rows", ARG_INTEGER, struct job, rows)},
    {ARG("columns", ARG_INTEGER, struct job, columns)},
    {ARG("timeout", ARG_INTEGER, struct job, timeout)},
    {ARG("last", ARG_BOOL, struct job, last)},
    {ARG("again", ARG_BOOL, struct job, again)},
    {ARG("name", ARG_STRING, struct job, name)},
    {ARG("port", ARG_INTEGER, struct job, port)},
    {ARG("openInput", ARG_BOOL, struct job, open_input)},
    {ARG("announce", ARG_BOOL, struct job, announce)},
    {ARG("interpreter", ARG_BOOL, struct job, interpreter)},
    {0},
};

const struct arg job_control_fields[] = {
    {ARG("signal", ARG_INTEGER, struct job_control, signal)},
    {ARG("closeStdout", ARG_BOOL, struct job_control, close_stdout)},
    {ARG("closeStderr", ARG_BOOL, struct job_control, close_stderr)},
    {ARG("rows", ARG_INTEGER, struct job_control, rows)},
    {ARG("columns", ARG_INTEGER, struct job_control, columns)},
    {0},
};

static const struct arg job_failure_fields[] = {
    {ARG("step", ARG_INTEGER, struct job_failure, step)},
    {ARG("errno", ARG_INTEGER, struct job_failure, error)},
    {ARG("workdir", ARG_STRING, struct job_failure, workdir)},
    {ARG("user", ARG_STRING, struct job_failure, user)},
    {0},
};

const struct arg job_result_fields[] = {
    {ARG("opened", ARG_BOOL, struct job_result, opened)},
    {ARG("exitCode", ARG_INTEGER, struct job_result, exit_code), .flags = ARG_ALWAYS},
    {ARG("residentBytes", ARG_INTEGER, struct job_result, resident)},
    {ARG("timedOut", ARG_BOOL, struct job_result, timed_out)},
    {ARG("oomKilled", ARG_BOOL, struct job_result, oom_killed)},
    {ARG("diskExceeded", ARG_BOOL, struct job_result, disk_exceeded)},
    {ARG("lost", ARG_BOOL, struct job_result, lost)},
    {ARG("retired", ARG_BOOL, struct job_result, retired)},
    {ARG("again", ARG_BOOL, struct job_result, again)},
    {ARG("ended", ARG_STRING, struct job_result, ended)},
    {ARG("failure", ARG_STRUCT, struct job_result, failure), .members = job_failure_fields},
    {ARG("deniedConnections", ARG_JSON, struct job_result, denials)},
    {ARG("bothChanged", ARG_LIST, struct job_result, both_changed)},
    {ARG("nowHidden", ARG_LIST, struct job_result, now_hidden)},
    {ARG("answer", ARG_STRING, struct job_result, answer)},
    {ARG("interpreterNew", ARG_BOOL, struct job_result, interpreter_new)},
    {ARG("interpreterLost", ARG_BOOL, struct job_result, interpreter_lost)},
    {0},
};

const struct arg by_name_fields[] = {
    {ARG("name", ARG_STRING, struct by_name, name)},
    {0},
};

const struct arg input_request_fields[] = {
    {ARG("name", ARG_STRING, struct input_request, name)},
    {ARG("typed", ARG_BOOL, struct input_request, typed)},
    {ARG("eof", ARG_BOOL, struct input_request, eof)},
    {ARG("timeout", ARG_INTEGER, struct input_request, timeout)},
    {0},
};

const struct arg input_reply_fields[] = {
    {ARG("cursor", ARG_INTEGER, struct input_reply, cursor)},
    {ARG("written", ARG_INTEGER, struct input_reply, written)},
    {ARG("terminal", ARG_BOOL, struct input_reply, terminal)},
    {ARG("timedOut", ARG_BOOL, struct input_reply, timed_out)},
    {0},
};

const struct arg resize_request_fields[] = {
    {ARG("name", ARG_STRING, struct resize_request, name)},
    {ARG("rows", ARG_INTEGER, struct resize_request, rows)},
    {ARG("columns", ARG_INTEGER, struct resize_request, columns)},
    {0},
};

const struct arg output_request_fields[] = {
    {ARG("name", ARG_STRING, struct output_request, name)},
    {ARG("cursor", ARG_INTEGER, struct output_request, cursor)},
    {ARG("timeout", ARG_INTEGER, struct output_request, timeout)},
    {0},
};

const struct arg port_request_fields[] = {
    {ARG("name", ARG_STRING, struct port_request, name)},
    {ARG("port", ARG_INTEGER, struct port_request, port)},
    {ARG("timeout", ARG_INTEGER, struct port_request, timeout)},
    {0},
};

const struct arg port_reply_fields[] = {
    {ARG("url", ARG_STRING, struct port_reply, url)},
    {ARG("others", ARG_LIST, struct port_reply, others)},
    {0},
};

const struct arg kill_reply_fields[] = {
    {ARG("deniedConnections", ARG_JSON, struct kill_reply, denials)},
    {0},
};

static const struct arg usage_fields[] = {
    {ARG("processes", ARG_INTEGER, struct usage, processes), .flags = ARG_IF_KNOWN},
    {ARG("memoryBytes", ARG_INTEGER, struct usage, memory), .flags = ARG_IF_KNOWN},
    {ARG("peakMemoryBytes", ARG_INTEGER, struct usage, memory_peak), .flags = ARG_IF_KNOWN},
    {ARG("oomKills", ARG_INTEGER, struct usage, oom_kills), .flags = ARG_IF_KNOWN},
    {ARG("throttledPeriods", ARG_INTEGER, struct usage, throttled), .flags = ARG_IF_KNOWN},
    {ARG("forksRefused", ARG_INTEGER, struct usage, forks_refused), .flags = ARG_IF_KNOWN},
    {0},
};

const struct arg description_fields[] = {
    {ARG("ports", ARG_JSON, struct description, ports)},
    {ARG("connections", ARG_JSON, struct description, connections)},
    {ARG("idleMs", ARG_INTEGER, struct description, idle), .flags = ARG_ALWAYS},
    {ARG("usage", ARG_STRUCT, struct description, usage), .members = usage_fields},
    {ARG("warnings", ARG_LIST, struct description, warnings)},
    {0},
};

const struct arg measurement_fields[] = {
    {ARG("cpu", ARG_INTEGER, struct measurement, cpu)},
    {ARG("memory", ARG_INTEGER, struct measurement, memory)},
    {0},
};

const struct arg end_request_fields[] = {
    {ARG("discard", ARG_BOOL, struct end_request, discard)},
    {ARG("if-spare", ARG_BOOL, struct end_request, if_spare)},
    {ARG("signal", ARG_INTEGER, struct end_request, signal)},
    {ARG("timed", ARG_BOOL, struct end_request, timed)},
    {ARG("grace", ARG_INTEGER, struct end_request, grace)},
    {0},
};

const struct arg main_request_fields[] = {
    {ARG("wait", ARG_BOOL, struct main_request, wait)},
    {ARG("timeout", ARG_INTEGER, struct main_request, timeout)},
    {0},
};

const struct arg main_reply_fields[] = {
    {ARG("result", ARG_STRUCT, struct main_reply, result), .members = job_result_fields},
    {ARG("exited", ARG_BOOL, struct main_reply, exited)},
    {ARG("health", ARG_STRING, struct main_reply, health)},
    {ARG("output", ARG_STRING, struct main_reply, output)},
    {ARG("checkOutput", ARG_STRING, struct main_reply, check_output)},
    {0},
};

const struct arg review_request_fields[] = {
    {ARG("paths", ARG_LIST, struct review_request, paths)},
    {ARG("globs", ARG_LIST, struct review_request, globs)},
    {ARG("unsafe", ARG_BOOL, struct review_request, unsafe)},
    {ARG("limit", ARG_INTEGER, struct review_request, limit)},
    {ARG("patchLimit", ARG_INTEGER, struct review_request, patch_limit)},
    {ARG("skipIgnored", ARG_BOOL, struct review_request, skip_ignored)},
    {0},
};

const struct arg changes_reply_fields[] = {
    {ARG("changes", ARG_JSON, struct changes_reply, changes)},
    {ARG("truncated", ARG_INTEGER, struct changes_reply, truncated)},
    {ARG("repositories", ARG_LIST, struct changes_reply, repositories)},
    {ARG("omitted", ARG_JSON, struct changes_reply, omitted)},
    {ARG("directory", ARG_STRING, struct changes_reply, directory)},
    {ARG("ignored", ARG_INTEGER, struct changes_reply, ignored)},
    {ARG("unmatched", ARG_LIST, struct changes_reply, unmatched)},
    {0},
};

const struct arg apply_reply_fields[] = {
    {ARG("applied", ARG_LIST, struct apply_reply, applied), .flags = ARG_ALWAYS},
    {ARG("refused", ARG_JSON, struct apply_reply, refused)},
    {ARG("truncated", ARG_INTEGER, struct apply_reply, truncated), .flags = ARG_ALWAYS},
    {ARG("complete", ARG_BOOL, struct apply_reply, complete), .flags = ARG_ALWAYS},
    {ARG("ignored", ARG_INTEGER, struct apply_reply, ignored)},
    {0},
};

const struct arg branch_reply_fields[] = {
    {ARG("branch", ARG_STRING, struct branch_reply, branch)},
    {ARG("commit", ARG_STRING, struct branch_reply, commit)},
    {ARG("previous", ARG_STRING, struct branch_reply, previous)},
    {ARG("commits", ARG_INTEGER, struct branch_reply, commits), .flags = ARG_ALWAYS},
    {ARG("unsafe", ARG_JSON, struct branch_reply, unsafe)},
    {ARG("uncommitted", ARG_LIST, struct branch_reply, uncommitted), .flags = ARG_ALWAYS},
    {ARG("left", ARG_LIST, struct branch_reply, left), .flags = ARG_ALWAYS},
    {ARG("truncated", ARG_INTEGER, struct branch_reply, truncated)},
    {0},
};

const struct arg sync_reply_fields[] = {
    {ARG("merged", ARG_LIST, struct sync_reply, merged), .flags = ARG_ALWAYS},
    {ARG("conflicted", ARG_LIST, struct sync_reply, conflicted), .flags = ARG_ALWAYS},
    {ARG("refused", ARG_JSON, struct sync_reply, refused)},
    {0},
};

const struct arg fs_diff_request_fields[] = {
    {ARG("limit", ARG_INTEGER, struct fs_diff_request, limit)},
    {ARG("except", ARG_LIST, struct fs_diff_request, except)},
    {ARG("sinceMade", ARG_BOOL, struct fs_diff_request, since_made)},
    {0},
};

const struct arg fs_diff_reply_fields[] = {
    {ARG("changes", ARG_JSON, struct fs_diff_reply, changes)},
    {ARG("changesTruncated", ARG_BOOL, struct fs_diff_reply, truncated), .flags = ARG_ALWAYS},
    {0},
};

const struct arg snapshot_reply_fields[] = {
    {ARG("copied", ARG_BOOL, struct snapshot_reply, copied)},
    {0},
};

const struct arg keeper_start_fields[] = {
    {ARG("store", ARG_STRING, struct keeper_start, store)},
    {ARG("record", ARG_JSON, struct keeper_start, record)},
    {ARG("resume", ARG_BOOL, struct keeper_start, resume)},
    {ARG("env", ARG_LIST, struct keeper_start, env)},
    {ARG("cgroupsUnified", ARG_BOOL, struct keeper_start, cgroups_unified)},
    {ARG("memoryCgroup", ARG_STRING, struct keeper_start, cgroup_parents[CONTROLLER_MEMORY])},
    {ARG("cpuCgroup", ARG_STRING, struct keeper_start, cgroup_parents[CONTROLLER_CPU])},
    {ARG("pidsCgroup", ARG_STRING, struct keeper_start, cgroup_parents[CONTROLLER_PIDS])},
    {ARG("logLevel", ARG_INTEGER, struct keeper_start, log_level)},
    {ARG("logsToFile", ARG_BOOL, struct keeper_start, logs_to_file)},
    {0},
};

cJSON *message_to_json(const struct arg *fields, const void *message)
{
    cJSON *object = json_object();
    args_to_json(fields, message, object);
    return object;
}

int message_from_json(const struct arg *fields, const cJSON *object, void *message, struct err *err)
{
    return args_apply(fields, object, ARGS_FROM_RECORD, message, err);
}
