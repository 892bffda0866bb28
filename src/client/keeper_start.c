#include "keeper_start.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/log.h"
#include "cowfold/base/spawn.h"
#include "cowfold/base/text.h"
#include "cowfold/git/git_config.h"
#include "cowfold/store/limits.h"
#include "cowfold/store/net_secret.h"

#define START_PATIENCE 30000 /* a program that has only just been started may be slow to read */

static const struct request_type launch_type = {
    .op = "start",
    .request = keeper_start_fields,
    .reply = description_fields,
    .deadline = START_PATIENCE,
    .traits = REQUEST_LASTS,
};

static void copy_variables(const struct strv *names, struct strv *env)
{
    STRV_FOREACH (name, names)
        if (getenv(name))
            strv_format(env, "%s=%s", name, getenv(name));
}

/* A keeper finds the host's utilities by these, and the user's settings for git. The rest is its
 * gateway's.
 */
static void choose_environment(const struct record *record, struct strv *env)
{
    AUTO_STRV struct strv names = {0};
    STRV_ADD(&names, "PATH");
    strv_add_array(&names, git_config_variables);
    if (!text_equal(record->settings.network.mode, "none"))
        STRV_ADD(&names, "SSL_CERT_FILE", "http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY",
                 "HTTPS_PROXY", "NO_PROXY");
    net_secret_variables(&record->settings.network, &names);
    copy_variables(&names, env);
}

/* This very executable, even if an upgrade has replaced or deleted it since. */
static pid_t execute_keeper(const char *id, const int fds[KEEPER_FD_COUNT], struct err *err)
{
    AUTO_STRV struct strv names = {0};
    AUTO_STRV struct strv env = {0};
    /* These are read before it can be told anything. */
    STRV_ADD(&names, "LD_LIBRARY_PATH", "ASAN_OPTIONS", "UBSAN_OPTIONS");
    copy_variables(&names, &env);
    const char *const *environment =
        env.items ? (const char *const *)env.items : (const char *const[]){NULL};
    return spawn_as("/proc/self/exe", (const char *const[]){KEEPER_NAME, id, NULL}, environment,
                    fds, KEEPER_FD_COUNT, err);
}

static pid_t fork_keeper(keeper_entry *entry, int fds[KEEPER_FD_COUNT], struct err *err)
{
    static const int kept[] = {KEEPER_FD_CREATOR, KEEPER_FD_STORE,    KEEPER_FD_INIT,
                               KEEPER_FD_GATEWAY, KEEPER_FD_LIFELINE, KEEPER_FD_LOG};
    pid_t pid = fork();
    if (pid != 0)
        return pid < 0 ? err_errno(err, NULL, "cannot start the sandbox's keeper") : pid;
    int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    for (size_t i = 0; i < KEEPER_FD_COUNT; i++)
        fds[i] = fds[i] < 0 ? null : fds[i];
    if (null >= 0 && fd_arrange(fds, KEEPER_FD_COUNT) == 0 &&
        fd_close_others(kept, COUNT(kept)) == 0)
        entry();
    _exit(1);
}

int keeper_start(struct task *task, struct runtime *runtime, const struct record *record,
                 bool resume, struct call *launch, struct err *err)
{
    AUTO_CLOSE int ours = -1;
    AUTO_CLOSE int theirs = -1;
    if (runtime_prepare(runtime, record, err) < 0)
        return -1;
    if (fd_pair(SOCK_STREAM | SOCK_NONBLOCK, &ours, &theirs) < 0)
        return err_errno(err, NULL, "cannot make a socket for the sandbox");
    AUTO(keeper_start_done)
    struct keeper_start start = {.store = string_copy(runtime->store.path),
                                 .record = record_to_json(record),
                                 .resume = resume,
                                 .cgroups_unified = runtime->cgroups.unified,
                                 .log_level = log_threshold(),
                                 .logs_to_file = log_file_fd() >= 0};
    choose_environment(record, &start.env);
    for (size_t i = 0; i < CONTROLLERS; i++)
        start.cgroup_parents[i] = string_copy(runtime->cgroups.parents[i]);
    int fds[KEEPER_FD_COUNT] = {
        -1,
        -1,
        -1,
        [KEEPER_FD_CREATOR] = theirs,
        [KEEPER_FD_STORE] = runtime->store.fd,
        [KEEPER_FD_INIT] = runtime->init,
        [KEEPER_FD_GATEWAY] = runtime->gateway,
        [KEEPER_FD_LIFELINE] = record_has_lifeline(record) ? runtime->lifeline : -1,
        [KEEPER_FD_LOG] = log_file_fd(),
    };
    if ((runtime->fork_keeper ? fork_keeper(runtime->fork_keeper, fds, err)
                              : execute_keeper(record->id, fds, err)) < 0)
        return -1;
    fd_close(&theirs);
    *launch = CALL(&launch_type, &runtime->store, record->id);
    return call_start(task, launch, fd_take(&ours), &start, NULL, err);
}

int keeper_resume(struct task *task, struct runtime *runtime, const char *id, struct err *err)
{
    AUTO_RECORD struct record record = {0};
    AUTO_CALL struct call launch = CALL(NULL, NULL, NULL);
    if (record_read(&runtime->store, id, &record, err) < 0)
        return -1;
    if (!record.persistent)
        return err_set(err, ERR_NOT_FOUND, "Make a new one. Only a named sandbox starts again.",
                       "the sandbox %s has ended", id);
    if (limits_renew(&runtime->cgroups, &runtime->store.map, &record, err) < 0 ||
        keeper_start(task, runtime, &record, true, &launch, err) < 0 ||
        call_receive(task, &launch, NULL, NULL, err) < 0)
        return -1;
    return call_receive(task, &launch, NULL, NULL, err);
}
