/* What a child of init tells the keeper before it becomes its command. */
#include <errno.h>
#include <unistd.h>

#include "init.h"

int init_child_report(const struct child *child, struct init_report message, const int *fd)
{
    return fd_send(child->report, &message, sizeof message, fd, fd ? 1 : 0) < 0 ? -1 : 0;
}

void init_child_fail(const struct child *child, enum init_step step)
{
    int error = errno;
    init_child_report(child, (struct init_report){INIT_FAILED, step, error, 0}, NULL);
    _exit(step != STEP_EXEC ? 125 : error == ENOENT ? 127 : 126);
}
