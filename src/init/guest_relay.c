/* Carrying terminals, output and connections between the host and a guest's own kernel. Nothing
 * here waits: a relay holds one buffer for each direction, and reads only into an empty one. */
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <termios.h>
#include <time.h>

#include "cowfold/base/terminal.h"
#include "guest.h"

#define BUFFER_SIZE 32768
#define LAST_READS 256       /* enough for all that a terminal can hold */
#define LINES_MOST (1 << 18) /* more than its input can hold */
#define OUTPUT_PATH "/dev/.cowfold-output"

enum side {
    OUTSIDE,
    INSIDE,
};

/* What has been read from one side, on its way to the other. */
struct flow {
    size_t start, end;
    bool ended;
    char buffer[BUFFER_SIZE];
};

struct relay {
    enum {
        UNUSED,
        CONNECTING,
        CONNECTION,
        TERMINAL,
        OUTPUT,
    } kind;
    int fds[2];
    /* While a terminal's leader lives. The peer keeps the terminal open until it has its own. */
    pid_t leader;
    int peer;
    size_t owed; /* of the output of a leader that has exited */
    bool mid_line;
    bool typed_end;
    int64_t last_end; /* the interval in which the end of input was last typed */
    struct flow flows[2];
};

static struct relay *relays;
static size_t relays_end;

int relays_start(void)
{
    relays = mmap(NULL, RELAYS_MAX * sizeof *relays, PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return relays == MAP_FAILED ? -1 : 0;
}

static size_t count_connections(void)
{
    size_t count = 0;
    for (const struct relay *relay = relays; relay < relays + relays_end; relay++)
        count += relay->kind != UNUSED && relay->kind != OUTPUT;
    return count;
}

static struct relay *add(int kind, int *outside, int *inside)
{
    struct relay *relay = relays;
    while (relay < relays + relays_end && relay->kind != UNUSED)
        relay++;
    errno = EMFILE;
    if (relay == relays + RELAYS_MAX ||
        (kind != OUTPUT && count_connections() == CONNECTIONS_MAX) ||
        fd_set_nonblocking(*outside) < 0 || fd_set_nonblocking(*inside) < 0)
        return NULL;
    relays_end += relay == relays + relays_end;
    relay->kind = kind;
    relay->fds[OUTSIDE] = fd_take(outside);
    relay->fds[INSIDE] = fd_take(inside);
    relay->leader = 0;
    relay->peer = -1;
    relay->owed = 0;
    relay->mid_line = relay->typed_end = false;
    for (struct flow *flow = relay->flows; flow < relay->flows + 2; flow++) {
        flow->start = flow->end = 0;
        flow->ended = false;
    }
    return relay;
}

static void finish(struct relay *relay)
{
    /* Linux does this when a master closes, and gVisor does not. */
    if (relay->kind == TERMINAL && relay->leader > 0 && kill(relay->leader, SIGHUP) == 0)
        kill(relay->leader, SIGCONT);
    fd_close(&relay->fds[OUTSIDE]);
    fd_close(&relay->fds[INSIDE]);
    fd_close(&relay->peer);
    relay->kind = UNUSED;
    while (relays_end > 0 && relays[relays_end - 1].kind == UNUSED)
        relays_end--;
}

static bool is_signal_key(const struct termios *modes, cc_t key)
{
    return key != _POSIX_VDISABLE &&
           (key == modes->c_cc[VINTR] || key == modes->c_cc[VQUIT] || key == modes->c_cc[VSUSP]);
}

/* gVisor looks at no key while a whole line is unread, so Ctrl-C would wait for the very program
 * that it is to stop. Linux discards the input before such a key, and doing so clears its way.
 * Returns where the next write must end, so that each key has its turn. */
static size_t clear_way_for_signal(struct relay *relay)
{
    struct flow *flow = &relay->flows[OUTSIDE];
    struct termios modes;
    if (relay->peer < 0 || tcgetattr(relay->fds[INSIDE], &modes) < 0 ||
        (modes.c_lflag & (ISIG | ICANON | NOFLSH)) != (ISIG | ICANON))
        return flow->end;
    size_t key = flow->start;
    while (key < flow->end && !is_signal_key(&modes, (cc_t)flow->buffer[key]))
        key++;
    if (key == flow->end)
        return flow->end;
    char line[4096];
    for (int lines = 0; lines < LINES_MOST && read(relay->peer, line, sizeof line) >= 0;)
        lines++;
    flow->start = key;
    return key + 1;
}

/* Moves at most one buffer, and returns whether all of it has gone. */
static bool move(struct relay *relay, enum side from)
{
    struct flow *flow = &relay->flows[from];
    int to = relay->fds[!from];
    if (flow->ended)
        return false;
    if (flow->start == flow->end) {
        ssize_t got = read(relay->fds[from], flow->buffer, sizeof flow->buffer);
        flow->ended = got == 0 || (got < 0 && errno != EAGAIN);
        if (flow->ended && relay->kind == CONNECTION)
            shutdown(to, SHUT_WR);
        if (got <= 0)
            return false;
        flow->start = 0;
        flow->end = (size_t)got;
        if (from == OUTSIDE)
            relay->mid_line = flow->buffer[got - 1] != '\n';
    }
    bool is_typed = relay->kind == TERMINAL && from == OUTSIDE;
    size_t end = is_typed ? clear_way_for_signal(relay) : flow->end;
    /* Init has no handler, so a SIGPIPE is discarded. */
    ssize_t written = write(to, flow->buffer + flow->start, end - flow->start);
    flow->ended = written < 0 && errno != EAGAIN;
    size_t moved = written > 0 ? (size_t)written : 0;
    flow->start += moved;
    relay->owed -= moved < relay->owed ? moved : relay->owed;
    return flow->start == flow->end;
}

static struct relay *find_terminal(pid_t leader)
{
    for (struct relay *relay = relays; relay < relays + relays_end; relay++)
        if (relay->kind == TERMINAL && relay->leader == leader)
            return relay;
    return NULL;
}

struct relay *relay_open_terminal(int socket, int *master)
{
    AUTO_CLOSE int outside = fcntl(socket, F_DUPFD_CLOEXEC, 0);
    AUTO_CLOSE int inside = terminal_open_master();
    AUTO_CLOSE int peer = inside < 0 ? -1 : terminal_open_peer(inside, O_RDONLY | O_NONBLOCK);
    struct relay *relay = outside < 0 || peer < 0 ? NULL : add(TERMINAL, &outside, &inside);
    if (!relay)
        return NULL;
    relay->peer = fd_take(&peer);
    *master = relay->fds[INSIDE];
    return relay;
}

/* gVisor cuts a blocking write to a pipe of the host's short, which many programs do not notice,
 * and sends no SIGPIPE. This is a FIFO because only its owner could open a pipe as /dev/stdout. */
struct relay *relay_open_output(int *stream)
{
    unlink(OUTPUT_PATH);
    if (mkfifo(OUTPUT_PATH, 0) < 0)
        return NULL;
    const int flags = O_NONBLOCK | O_NOFOLLOW | O_NOCTTY | O_CLOEXEC;
    AUTO_CLOSE int inside = open(OUTPUT_PATH, O_RDONLY | flags);
    AUTO_CLOSE int theirs = inside < 0 ? -1 : open(OUTPUT_PATH, O_WRONLY | flags);
    if (theirs < 0 || unlink(OUTPUT_PATH) < 0 || fchmod(theirs, 0666) < 0 ||
        fcntl(theirs, F_SETFL, 0) < 0)
        return NULL;
    struct relay *relay = add(OUTPUT, stream, &inside);
    if (!relay)
        return NULL;
    relay->flows[OUTSIDE].ended = true;
    *stream = fd_take(&theirs);
    return relay;
}

void relay_set_leader(struct relay *relay, pid_t leader)
{
    relay->leader = leader;
    if (leader < 0)
        finish(relay);
}

static void note_owed(struct relay *relay)
{
    const struct flow *flow = &relay->flows[INSIDE];
    int waiting = 0;
    ioctl(relay->fds[INSIDE], FIONREAD, &waiting);
    relay->owed = (size_t)waiting + flow->end - flow->start;
    while (relay->owed > 0 && move(relay, INSIDE))
        continue;
    if (flow->ended)
        finish(relay);
}

bool relay_owes_output(pid_t pid)
{
    for (const struct relay *relay = relays; relay < relays + relays_end; relay++)
        if (relay->kind == OUTPUT && relay->leader == pid && relay->owed > 0)
            return true;
    return false;
}

void relay_note_exit(pid_t pid)
{
    for (struct relay *each = relays; each < relays + relays_end; each++)
        if (each->kind == OUTPUT && each->leader == pid)
            note_owed(each);
    struct relay *relay = find_terminal(pid);
    if (!relay)
        return;
    relay->leader = 0;
    fd_close(&relay->peer);
    /* It fits: until now we wrote only while poll said so, which leaves most of a socket free. */
    for (int reads = 0; reads < LAST_READS && move(relay, INSIDE);)
        reads++;
    if (relay->flows[INSIDE].ended)
        finish(relay);
}

int relay_resize(pid_t leader, uint16_t rows, uint16_t columns)
{
    const struct relay *relay = find_terminal(leader);
    struct winsize old, size = {.ws_row = rows, .ws_col = columns};
    return relay && ioctl(relay->fds[INSIDE], TIOCGWINSZ, &old) == 0 &&
           ioctl(relay->fds[INSIDE], TIOCSWINSZ, &size) == 0 &&
           (old.ws_row != rows || old.ws_col != columns);
}

int relay_dial(int *outside, int family, uint16_t port)
{
    const struct sockaddr_in four = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}};
    const struct sockaddr_in6 six = {AF_INET6, htons(port), 0, IN6ADDR_LOOPBACK_INIT, 0};
    AUTO_CLOSE int inside = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (inside < 0 || setsockopt(inside, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) < 0)
        return -1;
    int result = family == AF_INET ? connect(inside, (const struct sockaddr *)&four, sizeof four)
                                   : connect(inside, (const struct sockaddr *)&six, sizeof six);
    return (result < 0 && errno != EINPROGRESS) || !add(CONNECTING, outside, &inside) ? -1 : 0;
}

static void end_connecting(struct relay *relay)
{
    int error = EIO;
    getsockopt(relay->fds[INSIDE], SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
    int32_t answer = -error;
    relay->kind = CONNECTION;
    if (fd_send(relay->fds[OUTSIDE], &answer, sizeof answer, NULL, 0) < 0 || error)
        finish(relay);
}

static bool types_end(const struct relay *relay)
{
    return relay->kind == TERMINAL && relay->flows[OUTSIDE].ended && relay->peer >= 0;
}

static void type_end(struct relay *relay)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    int64_t interval = (now.tv_sec * 1000 + now.tv_nsec / 1000000) / TERMINAL_END_INTERVAL;
    if (interval == relay->last_end)
        return;
    relay->last_end = interval;
    /* gVisor's poll does not show an end that is unread, and its read returns none while another
     * waits behind it. So the last one is taken back before the next is typed. */
    if (relay->typed_end && poll(&(struct pollfd){relay->peer, POLLIN, 0}, 1, 0) == 0)
        fd_read_full(relay->peer, &(char){0}, 1);
    relay->typed_end |= terminal_type_end(relay->fds[INSIDE], relay->peer, &relay->mid_line);
}

static bool has_room(const struct relay *relay)
{
    return poll(&(struct pollfd){relay->fds[OUTSIDE], POLLOUT, 0}, 1, 0) > 0;
}

static void wait_for(const struct relay *relay, struct pollfd waits[2])
{
    short events[2] = {0, relay->kind == CONNECTING ? POLLOUT : 0};
    for (int from = OUTSIDE; from <= INSIDE && relay->kind > CONNECTING; from++) {
        const struct flow *flow = &relay->flows[from];
        if (flow->ended)
            continue;
        /* See relay_note_exit. */
        bool keeps_room = relay->kind == TERMINAL && from == INSIDE && relay->leader;
        if (flow->start < flow->end || (keeps_room && !has_room(relay)))
            events[!from] |= POLLOUT;
        else
            events[from] |= POLLIN;
    }
    /* A hang-up is reported unasked. That of the host's side matters to any terminal or output. */
    for (int side = OUTSIDE; side <= INSIDE; side++) {
        bool watched = events[side] || (side == OUTSIDE && relay->kind >= TERMINAL);
        waits[side] = (struct pollfd){watched ? relay->fds[side] : -1, events[side], 0};
    }
}

size_t relays_wait(struct pollfd waits[RELAY_WAITS], int *timeout)
{
    for (size_t i = 0; i < relays_end; i++) {
        wait_for(&relays[i], waits + 2 * i);
        if (types_end(&relays[i]))
            *timeout = TERMINAL_END_INTERVAL;
    }
    return 2 * relays_end;
}

static void step(struct relay *relay, const struct pollfd waits[2])
{
    if (relay->kind == CONNECTING) {
        end_connecting(relay);
        return;
    }
    for (int from = OUTSIDE; from <= INSIDE; from++)
        if ((waits[from].revents & ~POLLOUT) || (waits[!from].revents & ~POLLIN))
            move(relay, (enum side)from);
    const struct flow *flows = relay->flows;
    if (relay->kind >= TERMINAL
            ? flows[INSIDE].ended || (waits[OUTSIDE].revents & (POLLHUP | POLLERR))
            : flows[INSIDE].ended && flows[OUTSIDE].ended)
        finish(relay);
}

void relays_step(const struct pollfd *waits, size_t count)
{
    for (struct relay *relay = relays; count > 0; relay++, waits += 2, count -= 2) {
        if (waits[OUTSIDE].revents || waits[INSIDE].revents)
            step(relay, waits);
        if (types_end(relay))
            type_end(relay);
    }
}
