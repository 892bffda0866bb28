#include "cowfold/proto/channel.h"

#include <errno.h>
#include <string.h>

#include "cowfold/base/fd.h"

#define GONE_HINT "It may have been stopped or removed. List the sandboxes to see."

int channel_send_until(struct task *task, int socket, const cJSON *message, const int *fds,
                       size_t count, int64_t deadline, struct err *err)
{
    AUTO_FREE char *text = json_print(message);
    AUTO_BUF struct buf frame = {0};
    size_t length = strlen(text);
    if (length > CHANNEL_MESSAGE_MAX)
        return err_set(err, ERR_ARGUMENT, "Ask for less at once.", "a message is over 64 MiB");
    buf_add(&frame, &(uint32_t){(uint32_t)length}, sizeof(uint32_t));
    buf_add(&frame, text, length);
    for (size_t done = 0; done < frame.length;) {
        ssize_t sent =
            fd_send(socket, frame.data + done, frame.length - done, fds, done ? 0 : count);
        if (sent >= 0)
            done += (size_t)sent;
        else if (errno != EAGAIN || task_wait(task, socket, POLLOUT, deadline) < 0)
            return err_errno(err, GONE_HINT, "cannot talk to the sandbox");
    }
    return 0;
}

int channel_send(struct task *task, int socket, const cJSON *message, const int *fds, size_t count,
                 struct err *err)
{
    return channel_send_until(task, socket, message, fds, count, NO_DEADLINE, err);
}

int channel_send_error(struct task *task, int socket, const struct err *failure)
{
    AUTO_JSON cJSON *message = json_object();
    json_add(message, "error", json_from_err(failure));
    return channel_send(task, socket, message, NULL, 0, &(struct err){0});
}

/* Descriptors come with the first byte. */
static int receive_exactly(struct task *task, int socket, void *data, size_t length, int *fds,
                           size_t count, int64_t deadline)
{
    for (size_t done = 0; done < length;) {
        ssize_t got = fd_receive(socket, (char *)data + done, length - done, fds, done ? 0 : count);
        if (got == 0)
            errno = ECONNRESET;
        if (got > 0)
            done += (size_t)got;
        else if (errno != EAGAIN || task_wait(task, socket, POLLIN, deadline) < 0)
            return -1;
    }
    return 0;
}

static cJSON *receive_message(struct task *task, int socket, int *fds, size_t count,
                              int64_t deadline, struct err *err)
{
    AUTO_BUF struct buf text = {0};
    uint32_t length = 0;
    int result = receive_exactly(task, socket, &length, sizeof length, fds, count, deadline);
    if (result == 0 && length > CHANNEL_MESSAGE_MAX) {
        errno = EMSGSIZE;
        result = -1;
    }
    if (result < 0 ||
        receive_exactly(task, socket, buf_reserve(&text, length), length, NULL, 0, deadline) < 0) {
        err_errno(err, GONE_HINT, "the sandbox did not answer");
        return NULL;
    }
    return json_parse_own(text.data, length, err);
}

cJSON *channel_receive_until(struct task *task, int socket, int *fds, size_t count,
                             int64_t deadline, struct err *err)
{
    AUTO_JSON cJSON *message = receive_message(task, socket, fds, count, deadline, err);
    if (message && !json_get(message, "error"))
        return TAKE(message);
    if (message)
        json_to_err(json_get(message, "error"), err);
    for (size_t i = 0; i < count; i++)
        fd_close(&fds[i]);
    return NULL;
}

cJSON *channel_receive(struct task *task, int socket, int *fds, size_t count, struct err *err)
{
    return channel_receive_until(task, socket, fds, count, NO_DEADLINE, err);
}
