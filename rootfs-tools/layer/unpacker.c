#include "unpacker.h"

#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/text.h"
#include "cowfold/store/image.h"
#include "unpack.h"

struct state {
    const struct idmap *map;
    int socket;
    int staging;
    int layers[MOUNTS_LAYERS_MAX]; /* a snapshot may have more than an image */
    size_t count;
    struct lower_index *index; /* of those, once one is unpacked */
    struct pack_counts packed;
};

static int confine(const struct state *state, struct err *err)
{
    /* OpenSSL reads its configuration on first use, which must be while that can be found. */
    char unused[DIGEST_SIZE];
    digest_of("", 0, unused);
    if (idmap_enter(state->map, err) < 0)
        return -1;
    if (unshare(CLONE_NEWNET) < 0 || fchdir(state->staging) < 0 || chroot(".") < 0 ||
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return err_errno(err, idmap_restriction_hint(), "cannot confine the unpacking of layers");
    /* Layers inherit nothing from the directory that the store happens to be in. */
    fremovexattr(state->staging, "system.posix_acl_default");
    if (fchown(state->staging, 0, 0) < 0 || fchmod(state->staging, 0700) < 0)
        return err_errno(err, NULL, "cannot take over the staging directory");
    umask(0);
    return 0;
}

static int push_layer(struct state *state, int *fd, struct err *err)
{
    if (*fd < 0 || state->count == COUNT(state->layers))
        return err_errno(err, NULL, "cannot open a layer");
    state->layers[state->count++] = fd_take(fd);
    return 0;
}

static int unpack_into(struct state *state, const struct unpacker_order *order,
                       struct stream *stream, struct unpacker_reply *reply)
{
    if (!state->index)
        state->index = lower_index_new();
    struct unpack unpack = {.lowers = state->layers,
                            .lower_count = state->count,
                            .uid_count = idmap_count(&state->map->uids),
                            .gid_count = idmap_count(&state->map->gids),
                            .bytes_left = order->bytes_left,
                            .files_left = order->files_left,
                            .index = state->index};
    if (state->count >= IMAGE_LAYERS_MAX)
        return err_set(&reply->err, ERR_POLICY, NULL, "there are too many layers beneath it");
    AUTO_CLOSE int root = mkdirat(state->staging, order->name, 0755) < 0
                              ? -1
                              : fd_open_beneath(state->staging, order->name, O_DIRECTORY, 0);
    if (root < 0)
        return err_errno(&reply->err, NULL, "cannot make a directory for it");
    if (unpack_layer(&unpack, stream, root, &reply->err) < 0)
        return -1;
    reply->bytes = unpack.charged;
    reply->files = unpack.files;
    reply->squashed = unpack.squashed;
    reply->xattrs_dropped = unpack.xattrs_dropped;
    return push_layer(state, &root, &reply->err);
}

static int read_layer(struct state *state, const struct unpacker_order *order, int input,
                      struct unpacker_reply *reply)
{
    struct err too_large;
    bool expansion_binds = order->expansion_limit < order->bytes_left;
    (expansion_binds ? unpack_expands_too_far : unpack_too_large)(&too_large);
    AUTO_STREAM struct stream *stream =
        stream_open(input, expansion_binds ? order->expansion_limit : order->bytes_left, &too_large,
                    &reply->err);
    if (!stream || (order->verb == UNPACKER_UNPACK && unpack_into(state, order, stream, reply) < 0))
        return -1;
    /* The digest covers what follows the tar's end marker too. */
    int64_t length = stream_finish(stream, reply->diff_id, &reply->err);
    reply->bytes += length;
    return length < 0 ? -1 : reply->bytes > order->bytes_left ? unpack_too_large(&reply->err) : 0;
}

static int pack_top(struct state *state, const struct unpacker_order *order, int out,
                    struct unpacker_reply *reply)
{
    const struct pack pack = {state->layers, state->count, order->fold, &state->packed,
                              order->clamps ? &order->epoch : NULL};
    int result = pack_layer(&pack, out, &reply->err);
    reply->packed = state->packed;
    return result;
}

static int obey(struct state *state, const struct unpacker_order *order, int *fd,
                struct unpacker_reply *reply)
{
    if (order->verb == UNPACKER_STACK)
        return push_layer(state, fd, &reply->err);
    if (order->verb == UNPACKER_PACK)
        return pack_top(state, order, *fd, reply);
    if (order->verb != UNPACKER_BEGIN)
        return read_layer(state, order, *fd, reply);
    while (state->count > 0)
        fd_close(&state->layers[--state->count]);
    lower_index_release(&state->index);
    state->packed = (struct pack_counts){0};
    return 0;
}

__attribute__((noreturn)) static void serve(struct state *state)
{
    /* It outlives an interrupted parent just long enough to clean up. */
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    if (dup2(STDERR_FILENO, STDIN_FILENO) < 0 || dup2(STDERR_FILENO, STDOUT_FILENO) < 0 ||
        fd_close_others((int[]){state->socket, state->staging}, 2) < 0)
        _exit(1);
#ifdef M_MMAP_THRESHOLD
    /* Left to itself, glibc would keep one layer's window beside the next one's. */
    mallopt(M_MMAP_THRESHOLD, (int)MIB);
#endif
    struct err refusal = {0};
    bool confined = confine(state, &refusal) == 0;
    for (;;) {
        struct unpacker_order order;
        struct unpacker_reply reply = {.err = refusal};
        int fd;
        if (fd_receive(state->socket, &order, sizeof order, &fd, 1) != sizeof order)
            break;
        reply.failed = !confined || obey(state, &order, &fd, &reply) < 0;
        fd_close(&fd);
        if (fd_send(state->socket, &reply, sizeof reply, NULL, 0) < 0)
            break;
    }
    AUTO_STRV struct strv names = {0};
    file_list(state->staging, ".", &names, &refusal);
    STRV_FOREACH (name, &names)
        file_remove_tree(state->staging, name, &refusal);
    _exit(0);
}

int unpacker_start(const struct idmap *map, int staging, pid_t *pid, struct err *err)
{
    AUTO_CLOSE int ours = -1;
    AUTO_CLOSE int theirs = -1;
    *pid = fd_pair(SOCK_SEQPACKET, &ours, &theirs) < 0 ? -1 : fork();
    if (*pid < 0)
        return err_errno(err, NULL, "cannot start a process to unpack layers");
    if (*pid == 0)
        serve(&(struct state){.map = map, .socket = theirs, .staging = staging});
    return fd_take(&ours);
}

void unpacker_send(int unpacker, const struct unpacker_order *order, int fd)
{
    if (fd_send(unpacker, order, sizeof *order, &fd, fd >= 0) < 0)
        shutdown(unpacker, SHUT_RDWR);
}

int unpacker_receive(int unpacker, struct unpacker_reply *reply, struct err *err)
{
    if (TEMP_FAILURE_RETRY(recv(unpacker, reply, sizeof *reply, 0)) != sizeof *reply)
        return err_set(err, ERR_SYSTEM, "Try again.", "the process that unpacks layers was killed");
    reply->diff_id[DIGEST_SIZE - 1] = '\0';
    reply->packed.first_dropped[sizeof reply->packed.first_dropped - 1] = '\0';
    if (!reply->failed)
        return 0;
    *err = reply->err;
    err->cause[sizeof err->cause - 1] = err->hint[sizeof err->hint - 1] = '\0';
    return -1;
}

int unpacker_ask(int unpacker, enum unpacker_verb verb, int fd, struct err *err)
{
    unpacker_send(unpacker, &(struct unpacker_order){.verb = verb}, fd);
    return unpacker_receive(unpacker, &(struct unpacker_reply){0}, err);
}
