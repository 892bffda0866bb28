/* What a sandbox's processes use, read from /proc, so that it needs no cgroup. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/text.h"
#include "native.h"

/* Of /proc/<pid>/stat, counted from the one after the name. */
#define FIELD_PARENT 1
#define FIELD_TIMES 11 /* four: its own and its reaped children's, as user and in the kernel */
#define FIELD_RESIDENT 21
#define GENERATIONS_MAX 64

struct tally {
    int proc;
    const char *top; /* if set, only it and its descendants count */
    struct measurement sum;
};

/* Shared pages are divided among their users. -1 for a process that hides its memory. */
static int64_t proportional_size(int proc, const char *pid)
{
    char text[2048];
    AUTO_FREE char *path = string_format("%s/smaps_rollup", pid);
    const char *line =
        fd_read_attribute(proc, path, text, sizeof text) < 0 ? NULL : strstr(text, "\nPss:");
    return line ? strtoll(line + strlen("\nPss:"), NULL, 10) * KIB : -1;
}

/* False if it has gone. */
static bool read_fields(int proc, const char *pid, struct strv *fields)
{
    char text[1024];
    AUTO_FREE char *path = string_format("%s/stat", pid);
    const char *name_end =
        fd_read_attribute(proc, path, text, sizeof text) < 0 ? NULL : strrchr(text, ')');
    strv_split(fields, name_end ? name_end + 1 : "", " ");
    return fields->count > FIELD_RESIDENT;
}

static bool belongs(const struct tally *tally, const char *pid)
{
    AUTO_FREE char *ancestor = string_copy(pid);
    for (int i = 0; tally->top && !text_equal(ancestor, tally->top); i++) {
        AUTO_STRV struct strv fields = {0};
        if (i == GENERATIONS_MAX || !read_fields(tally->proc, ancestor, &fields))
            return false;
        string_set(&ancestor, fields.items[FIELD_PARENT]);
    }
    return true;
}

static void add_process(struct tally *tally, const char *pid)
{
    AUTO_STRV struct strv fields = {0};
    if (!belongs(tally, pid) || !read_fields(tally->proc, pid, &fields))
        return;
    for (size_t i = FIELD_TIMES; i < FIELD_TIMES + 4; i++)
        tally->sum.cpu += strtoll(fields.items[i], NULL, 10) * 1000 / sysconf(_SC_CLK_TCK);
    /* Init counts only for the time of those that it has reaped. */
    if (text_equal(pid, "1"))
        return;
    int64_t size = proportional_size(tally->proc, pid);
    tally->sum.memory +=
        size >= 0 ? size : strtoll(fields.items[FIELD_RESIDENT], NULL, 10) * sysconf(_SC_PAGESIZE);
}

static int add_up(void *opaque, struct err *err)
{
    struct tally *tally = opaque;
    AUTO_STRV struct strv names = {0};
    if (file_list(tally->proc, ".", &names, err) < 0)
        return -1;
    STRV_FOREACH (name, &names)
        if (*name >= '1' && *name <= '9')
            add_process(tally, name);
    return 0;
}

static cJSON *tell_sum(void *tally)
{
    cJSON *reply = json_object();
    args_to_json(measurement_fields, &((const struct tally *)tally)->sum, reply);
    return reply;
}

/* In a worker, since the kernel walks each process's page tables. */
static int measure(struct task *task, struct backend *backend, struct tally tally,
                   struct measurement *found, struct err *err)
{
    AUTO_JSON cJSON *reply = NULL;
    const struct worker worker = {add_up, tell_sum, .argument = &tally, .keep = {tally.proc}};
    return backend->operations->work(task, backend, worker, &reply, err) < 0
               ? -1
               : args_apply(measurement_fields, reply, ARGS_FROM_RECORD, found, err);
}

int native_measure(struct task *task, struct backend *backend, struct measurement *found,
                   struct err *err)
{
    return measure(task, backend, (struct tally){.proc = native_of(backend)->init.proc}, found,
                   err);
}

int native_measure_tree(struct task *task, struct backend *backend, pid_t pid,
                        struct measurement *found, struct err *err)
{
    AUTO_FREE char *top = string_format("%d", pid);
    AUTO_CLOSE int proc = open("/proc", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (proc < 0)
        return err_errno(err, NULL, "cannot open /proc");
    return measure(task, backend, (struct tally){.proc = proc, .top = top}, found, err);
}
