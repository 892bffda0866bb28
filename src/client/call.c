#include "cowfold/client/call.h"

#include <errno.h>
#include <linux/sockios.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "cowfold/base/fd.h"
#include "cowfold/proto/channel.h"

/* Silences are counted and not timed, so that a machine which was paused as a whole fails no call.
 */
#define PROBE_INTERVAL 5000
#define SILENCES_MOST 6

/* Through the store's descriptor, because a socket's path may have only 107 bytes. */
int call_connect(const struct store *store, const char *id)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/sandboxes/%s/socket",
             store->fd, id);
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || connect(fd, (struct sockaddr *)&address, sizeof address) < 0)
        return -1;
    return fd_take(&fd);
}

void call_close(struct call *call)
{
    fd_close(&call->socket);
    fd_close(&call->probe);
}

int call_not_responding(const char *id, struct err *err)
{
    err_set(err, ERR_TIMEOUT, NULL, "the sandbox %s is not responding", id);
    err->number = ETIMEDOUT;
    return err_hint(err,
                    "Try again. If it stays so, `cowfold stop %.12s` ends it and keeps a named "
                    "sandbox's files, and `cowfold rm` removes it.",
                    id);
}

static int explain(const struct call *call, struct err *err)
{
    return err->number == ETIMEDOUT ? call_not_responding(call->id, err) : -1;
}

static int send_request(struct task *task, int socket, const struct request_type *type,
                        const void *request, const int *fds, struct err *err)
{
    AUTO_JSON cJSON *message = request ? message_to_json(type->request, request) : json_object();
    size_t count = 0;
    while (fds && count < type->descriptors && fds[count] >= 0)
        count++;
    json_add_string(message, "op", type->op);
    return channel_send_until(task, socket, message, fds, count, clock_deadline(type->deadline),
                              err);
}

int call_start(struct task *task, struct call *call, int socket, const void *request,
               const int *fds, struct err *err)
{
    call->socket = socket;
    call->next_check = clock_deadline(call->type->deadline);
    return send_request(task, socket, call->type, request, fds, err) < 0 ? explain(call, err) : 0;
}

static bool is_unread(int socket)
{
    int unread = 0;
    return ioctl(socket, SIOCOUTQ, &unread) == 0 && unread > 0;
}

int call_send(struct call *call, const struct arg *fields, const void *message, struct err *err)
{
    AUTO_JSON cJSON *object = message_to_json(fields, message);
    call->taken |= !is_unread(call->socket);
    return channel_send_until(NULL, call->socket, object, NULL, 0, clock_deadline(AT_ONCE), err);
}

static bool is_readable(int socket)
{
    return task_poll(NULL, &(struct pollfd){socket, POLLIN, 0}, 1, 0) > 0;
}

/* Every keeper that was ever released answers this. */
static void probe(struct call *call)
{
    if (call->probe >= 0 && is_readable(call->probe)) {
        fd_close(&call->probe);
        call->silences = 0;
    }
    call->silences++;
    if (call->probe < 0 && (call->probe = call_connect(call->store, call->id)) >= 0)
        send_request(NULL, call->probe, &request_describe, NULL, NULL, &(struct err){0});
}

int call_check(struct call *call, struct err *err)
{
    if (clock_now() < call->next_check || is_readable(call->socket))
        return 0;
    call->taken |= !is_unread(call->socket);
    if (!call->taken || !(call->type->traits & REQUEST_LASTS))
        return call_not_responding(call->id, err);
    probe(call);
    call->next_check = clock_deadline(PROBE_INTERVAL);
    return call->silences > SILENCES_MOST ? call_not_responding(call->id, err) : 0;
}

int call_receive(struct task *task, struct call *call, void *reply, int *fd, struct err *err)
{
    /* A cancelled wait is worded below. */
    while (task_poll(task, &(struct pollfd){call->socket, POLLIN, 0}, 1, call->next_check) == 0)
        if (call_check(call, err) < 0)
            return -1;
    AUTO_JSON cJSON *message =
        channel_receive_until(task, call->socket, fd, fd != NULL, clock_deadline(PROMPTLY), err);
    if (!message)
        return explain(call, err);
    return reply ? message_from_json(call->type->reply, message, reply, err) : 0;
}
