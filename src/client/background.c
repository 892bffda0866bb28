#include "cowfold/client/background.h"

#include <signal.h>
#include <string.h>
#include <sys/mman.h>

#include "cowfold/base/fd.h"

#define ROWS 24
#define COLUMNS 200 /* nobody looks at it, and programs wrap or cut what is wider */

int background_start(struct task *task, struct runtime *runtime, const char *id,
                     const struct job *job, struct err *err)
{
    struct job sized = *job;
    if (settings_check_name("process", job->name ? job->name : "", err) < 0)
        return -1;
    if (!job->terminal && !job->open_input)
        return ask_start_process(task, runtime, id, job, NULL, NULL, err);
    sized.rows = job->rows ? job->rows : ROWS;
    sized.columns = job->columns ? job->columns : COLUMNS;
    return ask_start_interactive(task, runtime, id, &sized, NULL, NULL, err);
}

int background_write(struct task *task, struct runtime *runtime, const char *id,
                     const struct input_request *request, const char *data, size_t length,
                     struct input_reply *reply, struct err *err)
{
    AUTO_CLOSE int bytes = memfd_create("input", MFD_CLOEXEC);
    if (bytes < 0 || fd_write_all(bytes, data, length) < 0 || lseek(bytes, 0, SEEK_SET) < 0)
        return err_errno(err, NULL, "cannot hold the input");
    return ask_write_input(task, runtime, id, request, &bytes, reply, err);
}

int background_read(struct task *task, struct runtime *runtime, const char *id, const char *name,
                    int64_t cursor, size_t most, int64_t deadline, struct logfile_page *page,
                    struct err *err)
{
    struct err failure;
    logfile_page_done(page);
    if (logfile_read(&runtime->store, id, name, cursor, most, page, err) < 0)
        return -1;
    int64_t left = deadline - clock_now();
    if (page->data.length || !page->running || cursor > page->total || left <= 0)
        return 0;
    const struct output_request request = {(char *)name, page->total,
                                           deadline == NO_DEADLINE ? 0 : left};
    int waited = ask_await_output(task, runtime, id, &request, NULL, NULL, &failure);
    if (logfile_read(&runtime->store, id, name, cursor, most, page, err) < 0)
        return -1;
    /* The wait fails too if the process or its sandbox has just ended, which the log tells. */
    if (waited == 0 || (!page->running && !task_cancelled(task)))
        return 0;
    *err = failure;
    return -1;
}

char *background_explain_end(const struct logfile_page *page)
{
    static const char *const killers[] = {
        [KILLER_REQUEST] = "on request",
        [KILLER_MEMORY] = "because the sandbox ran out of memory",
        [KILLER_DISK] = "because the sandbox went over its disk limit, or the disk is full",
        [KILLER_SANDBOX] = "because the sandbox was stopped or restored",
        [KILLER_TIMEOUT] = "because it timed out",
    };
    /* A shell reports its child's signal in the same way. */
    int signal = page->exit_code - 128;
    if (page->running)
        return NULL;
    if (page->killer && (size_t)page->killer < COUNT(killers))
        return string_copy(killers[page->killer]);
    return signal > 0 && signal <= SIGSYS
               ? string_format("by signal %d (%s)", signal, strsignal(signal))
               : NULL;
}
