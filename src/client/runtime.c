#include "cowfold/client/runtime.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/socket.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/spawn.h"
#include "cowfold/base/text.h"

#define MEMFD_EXECUTABLE 0x10U /* MFD_EXEC, which kernels before 6.3 refuse */
#define SEALS (F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE)

static int make_memfd(const char *name, struct err *err)
{
    int memory = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING | MEMFD_EXECUTABLE);
    if (memory < 0 && errno == EINVAL)
        memory = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    return memory < 0 ? err_errno(err, "The sysctl vm.memfd_noexec must be below 2.",
                                  "cannot make a memfd")
                      : memory;
}

int runtime_load_helper(const char *name, struct err *err)
{
    AUTO_FREE char *path = spawn_helper_path(name, err);
    AUTO_CLOSE int program = path ? make_memfd(name, err) : -1;
    if (program < 0)
        return -1;
    AUTO_CLOSE int file = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t sent = file < 0 ? -1 : 1;
    while (sent > 0)
        sent = sendfile(program, file, NULL, 64 * MIB);
    if (sent < 0 || fcntl(program, F_ADD_SEALS, SEALS) < 0)
        return err_errno(err, NULL, "cannot load '%s'", path);
    return fd_take(&program);
}

static int open_gateway(struct err *err)
{
    AUTO_FREE char *path = spawn_helper_path("cowfold-gateway", err);
    if (!path)
        return -1;
    int program = open(path, O_PATH | O_CLOEXEC);
    return program < 0 ? err_errno(err, NULL, "cannot open '%s'", path) : program;
}

int runtime_prepare(struct runtime *runtime, const struct record *record, struct err *err)
{
    bool connects = net_settings_connects(&record->settings.network);
    if ((runtime->init < 0 && (runtime->init = runtime_load_helper("cowfold-init", err)) < 0) ||
        (runtime->gateway < 0 && (runtime->gateway = open_gateway(err)) < 0 && connects))
        return -1;
    if (record_has_lifeline(record) && runtime->lifeline < 0 &&
        fd_pair(SOCK_STREAM, &runtime->lifeline, &runtime->lifeline_hold) < 0)
        return err_errno(err, NULL, "cannot make a socket for the sandbox");
    return 0;
}

int runtime_open(struct runtime *runtime, const struct settings *settings, struct err *err)
{
    return runtime->store.fd >= 0 ? 0 : store_open(settings->general.store, &runtime->store, err);
}

void job_line_close(struct job_line *line)
{
    fd_close(&line->socket);
    fd_close(&line->output);
    fd_close(&line->theirs);
    fd_close(&line->none);
}

void runtime_close(struct runtime *runtime)
{
    job_line_close(&runtime->line);
    store_close(&runtime->store);
    cgroup_host_done(&runtime->cgroups);
    fd_close(&runtime->init);
    fd_close(&runtime->gateway);
    fd_close(&runtime->lifeline);
    fd_close(&runtime->lifeline_hold);
}

void runtime_end_sandboxes(struct runtime *runtime, int64_t deadline)
{
    fd_close(&runtime->lifeline);
    /* They see the end of file now, and we see it when the last of them has exited. */
    if (shutdown(runtime->lifeline_hold, SHUT_WR) == 0)
        task_wait(NULL, runtime->lifeline_hold, POLLIN, deadline);
}
