/* A user who stands in for root, so as to own the host's files. The command gets a user namespace
 * of its own, in which that user and root have changed places, and likewise their groups. */
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "init.h"

struct map {
    char text[1024];
    size_t length;
};

static void add_range(struct map *map, unsigned long inside, unsigned long outside,
                      unsigned long count)
{
    if (count > 0 && map->length < sizeof map->text)
        map->length += (size_t)snprintf(map->text + map->length, sizeof map->text - map->length,
                                        "%lu %lu %lu\n", inside, outside, count);
}

/* No range may span two of the sandbox's own, which follow one another from 0. */
static int write_map(pid_t pid, const char *name, uint32_t id)
{
    char path[32], own[1024];
    struct map map = {.length = 0};
    snprintf(path, sizeof path, "/proc/self/%s", name);
    if (fd_read_attribute(AT_FDCWD, path, own, sizeof own) < 0)
        return -1;
    add_range(&map, id, 0, 1);
    for (char *rest = own; rest[0] && rest[1];) {
        unsigned long first = strtoul(rest, &rest, 10);
        strtoul(rest, &rest, 10);
        unsigned long end = first + strtoul(rest, &rest, 10);
        first += first == 0;
        if (id >= first && id < end) {
            add_range(&map, first, first, id - first);
            add_range(&map, 0, id, 1);
            first = id + 1UL;
        }
        add_range(&map, first, first, end - first);
    }
    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    return fd_write_attribute(AT_FDCWD, path, map.text);
}

/* Only a process outside a namespace may give it several ids. Exits with an errno. */
__attribute__((noreturn)) static void map_parent(const struct identity *identity, int channel)
{
    pid_t parent;
    errno = EPIPE;
    bool mapped = fd_read_full(channel, &parent, sizeof parent) == sizeof parent &&
                  write_map(parent, "uid_map", identity->uid) == 0 &&
                  write_map(parent, "gid_map", identity->gid) == 0;
    _exit(mapped ? 0 : errno);
}

int init_stand_in(const struct identity *identity)
{
    AUTO_CLOSE int channel = -1;
    AUTO_CLOSE int theirs = -1;
    int status = 0;
    pid_t self = getpid();
    pid_t mapper = fd_pair(SOCK_STREAM, &channel, &theirs) < 0 ? -1 : _Fork();
    if (mapper == 0) {
        fd_close(&channel);
        map_parent(identity, theirs);
    }
    if (mapper < 0 || unshare(CLONE_NEWUSER) < 0 ||
        fd_send(channel, &self, sizeof self, NULL, 0) < 0 || waitpid(mapper, &status, 0) < 0)
        return -1;
    errno = WIFEXITED(status) ? WEXITSTATUS(status) : ECANCELED;
    if (status != 0)
        return -1;
    /* A new namespace starts with every capability, and root's setuid programs are now the user's.
     */
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ? -1 : privileges_unbound(~PRIVILEGES_INIT);
}
