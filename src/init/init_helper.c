/* A file helper's life. One that was born alone in the sandbox stays for the keeper's next file
 * operation, until one fails or the keeper hangs up, as it does before any command starts. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "guest.h"

void init_stamp_accounts(struct accounts_stamp *stamp)
{
    static const char *const paths[] = {"/etc/passwd", "/etc/group"};
    memset(stamp, 0, sizeof *stamp);
    for (size_t i = 0; i < COUNT(paths); i++) {
        struct stat status;
        if (stat(paths[i], &status) < 0)
            continue;
        stamp->files[i].inode = status.st_ino;
        stamp->files[i].size = status.st_size;
        stamp->files[i].changed = status.st_ctim;
    }
}

/* An operation that has rewritten them may have changed who our user is. */
static bool has_same_accounts(const struct child *child, const struct accounts_stamp *before)
{
    struct accounts_stamp now;
    if (strcmp(child->command.argv[0], "read") == 0)
        return true;
    init_stamp_accounts(&now);
    return memcmp(&now, before, sizeof now) == 0;
}

/* Gives up all that an exit would: files, their locks, and a directory that may be unmounted. */
static bool let_go(const struct child *child)
{
    sigset_t none;
    sigemptyset(&none);
    if (fd_close_others(&child->report, 1) < 0 || chdir("/") < 0 ||
        sigprocmask(SIG_SETMASK, &none, NULL) < 0)
        return false;
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        close(fd);
    if (child->spawn->flags & INIT_CLOSE_FILES)
        guest_push_closes();
    return true;
}

/* The descriptors come to the lowest free numbers, which are the standard streams'. */
static bool await_job(struct child *child)
{
    struct init_spawn *spawn = (struct init_spawn *)child->room.strings;
    if (poll(&(struct pollfd){child->report, POLLIN, 0}, 1, -1) < 0)
        return false;
    ssize_t got = fd_receive(child->report, spawn, INIT_NEXT_JOB_SIZE, child->stdio, 3);
    child->spawn = spawn;
    return got >= (ssize_t)sizeof *spawn && (size_t)got == sizeof *spawn + spawn->size &&
           memcmp(child->stdio, (int[]){0, 1, 2}, sizeof child->stdio) == 0 &&
           init_unpack(spawn, (char *)(spawn + 1), child->room.slots, &child->command);
}

void init_helper_run(struct child *child, const struct accounts_stamp *accounts)
{
    prctl(PR_SET_NAME, "cowfold-files", 0, 0, 0);
    for (;;) {
        init_files_run(child);
        if (!child->alone || !has_same_accounts(child, accounts) || !let_go(child) ||
            init_child_report(child, (struct init_report){.event = INIT_DONE}, NULL) < 0)
            _exit(0);
        /* Whoever has sent a job must not take this exit for its success. */
        if (!await_job(child))
            _exit(125);
        if (chdir(child->command.workdir) < 0)
            init_child_fail(child, STEP_WORKDIR);
    }
}
