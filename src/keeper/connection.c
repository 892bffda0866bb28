#include "connection.h"

int connection_check(const struct connection *connection, struct err *err)
{
    if (task_poll(NULL, &(struct pollfd){connection->socket, POLLRDHUP, 0}, 1, 0) > 0)
        return err_set(err, ERR_CANCELLED, "Try again.", "the request was withdrawn");
    return 0;
}

int connection_lock_gate(const struct connection *connection, struct err *err)
{
    struct processes *processes = connection->keeper->processes;
    if (processes_lock_gate(connection->task, processes, err) < 0)
        return -1;
    if (connection_check(connection, err) == 0)
        return 0;
    processes_unlock_gate(processes);
    return -1;
}
