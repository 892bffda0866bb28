/* A guest's start, and its answers to the keeper's questions. */
#include "guest.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <unistd.h>

#define TCP_LISTEN "0A"
#define CLOSE_BATCH 100 /* gVisor's */

static int load_filter(uint32_t length)
{
    static struct sock_filter code[BPF_MAXINSNS];
    ssize_t size = (ssize_t)(length * sizeof *code);
    errno = EPROTO;
    if (length == 0 || length > COUNT(code) ||
        fd_read_full(INIT_CONTROL_FD, code, (size_t)size) != size)
        return -1;
    return filter_add(&(struct sock_fprog){(unsigned short)length, code});
}

int guest_start(const struct init_setup *setup, const struct cgroups *cgroups)
{
    guest_memory_note();
    /* gVisor's rule for tracers would also close /proc/PID/cwd and exe to all but ancestors. */
    fd_write_attribute(AT_FDCWD, "/proc/sys/kernel/yama/ptrace_scope", "0");
    return relays_start() < 0 || load_filter(setup->filter_length) < 0 ? -1 : cgroups->joins[0];
}

/* An older gVisor's /dev/tty opens for nobody. */
int guest_name_terminal(int master)
{
    char path[32];
    unsigned number;
    AUTO_CLOSE int own = open("/dev/tty", O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (own >= 0 || errno == ENOENT)
        return 0;
    if (ioctl(master, TIOCGPTN, &number) < 0 || unshare(CLONE_NEWNS) < 0)
        return -1;
    snprintf(path, sizeof path, "/dev/pts/%u", number);
    return mount(path, "/dev/tty", NULL, MS_BIND, NULL);
}

/* gVisor tells its file server of closed files only when it has a batch of them. Where it may
 * remember no file, each look at one adds to the batch. */
void guest_push_closes(void)
{
    for (int looks = 0; looks < CLOSE_BATCH; looks++)
        (void)!faccessat(AT_FDCWD, "/etc/hostname", F_OK, 0);
}

static int find_listener(const char *path, int from, int lowest)
{
    static char text[1 << 20];
    AUTO_CLOSE int table = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t got = table < 0 ? -1 : fd_read_full(table, text, sizeof text - 1);
    text[got < 0 ? 0 : got] = '\0';
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        const char *fields[6];
        char *place;
        for (size_t i = 0; i < COUNT(fields); i++)
            fields[i] = strtok_r(i ? NULL : line, " :", &place);
        if (!fields[5] || strcmp(fields[5], TCP_LISTEN) != 0)
            continue;
        int port = (int)strtol(fields[2], NULL, 16);
        if (port >= from && (!lowest || port < lowest))
            lowest = port;
    }
    return lowest;
}

static int find_answer(const struct init_question *question, bool is_child, int *reply)
{
    int32_t subject = question->subject;
    int32_t value = question->value;
    switch ((enum init_topic)question->topic) {
    case ASK_SIGNAL_PROCESS:
        return is_child && kill(subject, value) == 0;
    case ASK_SIGNAL_TREE:
        return guest_tree_signal(subject, value);
    case ASK_COUNT:
        return guest_tree_count(value);
    case ASK_FLUSH:
        sync();
        return 0;
    case ASK_CLOSE_FILES:
        guest_push_closes();
        return 0;
    case ASK_HOLDS_MEMORY:
        return guest_memory_is_used();
    case ASK_RESIZE:
        return relay_resize(subject, (uint16_t)((uint32_t)value >> 16), (uint16_t)value);
    case ASK_LISTENING:
        return find_listener("/proc/net/tcp6", value, find_listener("/proc/net/tcp", value, 0));
    case ASK_DIAL:
        return relay_dial(reply, subject, (uint16_t)value);
    }
    errno = EINVAL;
    return -1;
}

void guest_answer(const struct init_question *question, bool is_child, int *reply)
{
    int32_t answer = find_answer(question, is_child, reply);
    answer = answer < 0 ? -errno : answer;
    if (*reply >= 0)
        fd_send(*reply, &answer, sizeof answer, NULL, 0);
}
