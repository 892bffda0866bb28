/* The ports inside a sandbox, seen from outside. */
#include <sched.h>
#include <stdlib.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/text.h"
#include "cowfold/linux/namespace.h"
#include "cowfold/linux/tcp.h"
#include "cowfold/linux/udp.h"
#include "native.h"

#define TCP_LISTEN "0A"

static void find_listener(int proc, const char *path, uint16_t from, uint16_t *lowest)
{
    AUTO_BUF struct buf text = {0};
    AUTO_STRV struct strv lines = {0};
    /* Listeners come first, so a table that is too long has been read far enough. */
    file_read(proc, path, MIB, &text, &(struct err){0});
    strv_split(&lines, buf_text(&text), "\n");
    STRV_FOREACH (line, &lines) {
        AUTO_STRV struct strv fields = {0};
        strv_split(&fields, line, " :");
        if (fields.count <= 5 || !text_equal(fields.items[5], TCP_LISTEN))
            continue;
        uint16_t port = (uint16_t)strtoul(fields.items[2], NULL, 16);
        if (port >= from && (!*lowest || port < *lowest))
            *lowest = port;
    }
}

uint16_t native_next_listener(struct backend *backend, uint16_t from)
{
    int proc = native_of(backend)->init.proc;
    uint16_t lowest = 0;
    find_listener(proc, "1/net/tcp", from, &lowest);
    find_listener(proc, "1/net/tcp6", from, &lowest);
    return lowest;
}

struct dialling {
    const struct address *address;
    int (*make)(const struct address *address);
    int socket;
};

static int open_inside(void *opaque, struct err *err)
{
    struct dialling *dialling = opaque;
    dialling->socket = dialling->make(dialling->address);
    return dialling->socket < 0 ? err_errno(err, NULL, "cannot make a socket in the sandbox") : 0;
}

static int dial(struct backend *backend, struct dialling dialling, uint16_t port)
{
    const struct init *init = &native_of(backend)->init;
    /* Until init has reported in, it may still be in the host's network. */
    if (init->proc < 0 ||
        namespace_call(init->pidfd, CLONE_NEWUSER | CLONE_NEWNET, open_inside, &dialling,
                       &(struct err){0}) < 0 ||
        tcp_connect_start(dialling.socket, dialling.address, port) < 0)
        fd_close(&dialling.socket);
    return dialling.socket;
}

int native_dial(struct task *task, struct backend *backend, const struct address *address,
                uint16_t port)
{
    (void)task;
    return dial(backend, (struct dialling){address, tcp_socket, -1}, port);
}

int native_dial_udp(struct backend *backend, const struct address *address, uint16_t port)
{
    return dial(backend, (struct dialling){address, udp_socket, -1}, port);
}
