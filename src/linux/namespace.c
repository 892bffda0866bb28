#include "cowfold/linux/namespace.h"

#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "cowfold/base/spawn.h"

#define STACK_SIZE ((size_t)1 << 20)

struct call {
    int target;
    int namespaces;
    int (*function)(void *argument, struct err *err);
    void *argument;
    struct err *err;
    int result;
};

int namespace_unshare_network(void)
{
    for (int tries = 1; unshare(CLONE_NEWNET) < 0; tries++) {
        if (errno != ENOSPC || tries == NAMESPACE_TRIES)
            return -1;
        usleep(NAMESPACE_PAUSE);
    }
    return 0;
}

static int enter_and_call(void *opaque)
{
    struct call *call = opaque;
    if (call->target != NAMESPACE_NEW && setns(call->target, call->namespaces) < 0)
        call->result = err_errno(call->err, NULL, "cannot join the sandbox's namespaces");
    else
        call->result = call->function(call->argument, call->err);
    return 0;
}

int namespace_call(int target, int namespaces, int (*function)(void *argument, struct err *err),
                   void *argument, struct err *err)
{
    struct call call = {target, namespaces, function, argument, err, -1};
    char *stack = mmap(NULL, STACK_SIZE, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK | MAP_NORESERVE, -1, 0);
    if (stack == MAP_FAILED)
        return err_errno(err, NULL, "cannot make a stack");
    /* The flag belongs to the shared memory, and a child that changes its ids clears it. Our later
     * children would then be unable to have their id maps written. */
    int dumpable = prctl(PR_GET_DUMPABLE, 0, 0, 0, 0);
    int fresh = target == NAMESPACE_NEW ? namespaces : 0;
    pid_t pid = clone(enter_and_call, stack + STACK_SIZE,
                      CLONE_VM | CLONE_VFORK | CLONE_FILES | fresh, &call);
    if (pid < 0 && fresh)
        err_errno(err, "Run `cowfold doctor`.", "cannot make a namespace");
    else if (pid < 0)
        err_errno(err, NULL, "cannot start a process to join the sandbox's namespaces");
    else if (spawn_wait(pid) != 0)
        call.result = err_set(err, ERR_SYSTEM, "Try again.", "a helper process was killed");
    if (dumpable == 1)
        prctl(PR_SET_DUMPABLE, 1, 0, 0, 0);
    munmap(stack, STACK_SIZE);
    return call.result;
}
