#include "scope.h"

#include <fcntl.h>
#include <linux/sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/path.h"
#include "cowfold/base/spawn.h"
#include "cowfold/base/text.h"
#include "cowfold/base/uuid.h"
#include "systemd.h"

#define SHARED "cowfold.runs."

char *scope_name(bool shared)
{
    char unique[UUID_SIZE];
    uuid_generate(unique);
    return string_format("%s%.8s.scope", shared ? SHARED : "cowfold.", unique);
}

static int open_seats(const char *scope)
{
    AUTO_FREE char *path = path_join(scope, CGROUP_LEAF "/cgroup.procs");
    return open(path, O_RDWR | O_CLOEXEC);
}

/* Seats are locks for writing, which no other user can take. */
static bool has_others(int seats)
{
    struct flock any = {.l_type = F_RDLCK};
    return fcntl(seats, F_OFD_GETLK, &any) == 0 && any.l_type != F_UNLCK;
}

static bool sit(int seats)
{
    struct flock own = {.l_type = F_WRLCK, .l_start = getpid(), .l_len = 1};
    return fcntl(seats, F_OFD_SETLK, &own) == 0;
}

int scope_open_to_others(const char *scope)
{
    AUTO_CLOSE int seats = open_seats(scope);
    return seats >= 0 && sit(seats) ? fd_take(&seats) : -1;
}

/* It holds the seat until its pipe closes, and nothing else of the front's. */
__attribute__((noreturn)) static void hold_seat(int seats, int until)
{
    prctl(PR_SET_NAME, "cowfold-seat", 0, 0, 0);
    if (setsid() >= 0 && fd_arrange((int[]){until, seats, seats}, 3) == 0 &&
        fd_close_others(NULL, 0) == 0)
        fd_read_full(STDIN_FILENO, &(char){0}, 1);
    _exit(0);
}

/* To move a process is to wait for an RCU grace period, which takes longer than a run. A child can
 * be born there at once, as init will be. */
static int send_child(const char *scope, int seats)
{
    AUTO_FREE char *path = path_join(scope, CGROUP_LEAF);
    AUTO_CLOSE int leaf = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSE int theirs = -1;
    AUTO_CLOSE int ours = -1;
    if (leaf < 0 || fd_pipe(&theirs, &ours) < 0)
        return -1;
    struct clone_args arguments = {.flags = CLONE_INTO_CGROUP, .cgroup = (unsigned)leaf};
    long child = syscall(SYS_clone3, &arguments, sizeof arguments);
    if (child == 0)
        hold_seat(seats, theirs);
    if (child < 0)
        return -1;
    if (has_others(seats) && sit(seats))
        return fd_take(&ours);
    kill((pid_t)child, SIGKILL);
    spawn_wait((pid_t)child);
    return -1;
}

static int join(const char *scope, bool within_reach)
{
    AUTO_CLOSE int seats = open_seats(scope);
    if (seats < 0 || !has_others(seats))
        return -1;
    if (within_reach)
        return send_child(scope, seats);
    bool moved = systemd_request_move(path_name(scope), "/" CGROUP_LEAF, &(struct err){0}) == 0;
    return moved && has_others(seats) && sit(seats) ? fd_take(&seats) : -1;
}

char *scope_join(const char *home, int *seat)
{
    uid_t user = geteuid();
    AUTO_STRV struct strv units = {0};
    AUTO_FREE char *manager =
        user ? string_format(CGROUP_MOUNT "/user.slice/user-%u.slice/user@%u.service", user, user)
             : string_copy(CGROUP_MOUNT);
    /* Where a new scope would be, so that the same limits hold. Whoever could not ask for one must
     * not get out of their cgroup this way either. */
    AUTO_FREE char *slice = path_join(manager, user ? "app.slice" : "system.slice");
    if (!systemd_can_be_asked() || file_list(AT_FDCWD, slice, &units, &(struct err){0}) < 0)
        return NULL;
    STRV_FOREACH (unit, &units) {
        AUTO_FREE char *scope = text_after(unit, SHARED) ? path_join(slice, unit) : NULL;
        /* A login's session lies outside the manager's tree, and only root can cross that line. */
        if (scope && (*seat = join(scope, path_within(home, manager))) >= 0)
            return TAKE(scope);
    }
    return NULL;
}
