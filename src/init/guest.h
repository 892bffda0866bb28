/* What init does on a kernel of its own, in place of a keeper that cannot see in: it keeps track of
 * processes, and carries terminals, output and connections. See init_protocol.h. */
#pragma once

#include <poll.h>

#include "init.h"

#define CONNECTIONS_MAX 512                 /* terminals too */
#define RELAYS_MAX (CONNECTIONS_MAX + 1024) /* the rest are for output */
#define RELAY_WAITS (2 * RELAYS_MAX)

/* Loads the filter, and returns the socket for questions, which came in a cgroup's place. */
int guest_start(const struct init_setup *setup, const struct cgroups *cgroups);

/* May take `reply`. `is_child` says that the subject is the pid of a child not yet reaped. */
void guest_answer(const struct init_question *question, bool is_child, int *reply);

/* For a new child whose standard input is its terminal: makes /dev/tty lead there. */
int guest_name_terminal(int master);

/* Has gVisor's file server close the files that the guest has closed. */
void guest_push_closes(void);

/* guest_fork.c. As init_fork, but may itself have run the child up to its exec. */
pid_t guest_fork(struct child *child, struct cgroups *cgroups);
/* Does what would otherwise make the first command slow, and runs nothing of the image. */
void guest_warm_up(void);

/* guest_tree.c. For a new child: a UTS namespace marks all that it starts. */
int guest_mark(const struct child *child);
/* With a mark of 0, all but init. These two return how many they found, or -1. */
int guest_tree_signal(int32_t mark, int signal);
int guest_tree_count(int most);

/* guest_memory.c. Whether a halt would lose files or IPC objects, made since the note. */
void guest_memory_note(void);
bool guest_memory_is_used(void);

/* guest_relay.c. A relay carries bytes between a socket of the keeper's and something inside. */
struct relay;

int relays_start(void);

/* Returns a relay between `socket` and a new terminal, or sets errno. */
struct relay *relay_open_terminal(int socket, int *master);
/* Replaces a pipe of the host's by one of the guest's, and returns the relay; or sets errno. */
struct relay *relay_open_output(int *stream);
/* Names the child that it is for, or with -1 says that there will be none. */
void relay_set_leader(struct relay *relay, pid_t leader);
/* Call before a child's exit is reported: passes on all that it wrote to its terminal. */
void relay_note_exit(pid_t pid);
/* After that: whether some of what it wrote to a pipe has yet to be passed on. */
bool relay_owes_output(pid_t pid);
/* Returns whether the size has changed. */
int relay_resize(pid_t leader, uint16_t rows, uint16_t columns);
/* Takes `outside`, and answers on it when the connection is made or refused; or sets errno. */
int relay_dial(int *outside, int family, uint16_t port);

/* Fills in what to poll for, and returns how many. May set a timeout. */
size_t relays_wait(struct pollfd waits[RELAY_WAITS], int *timeout);
void relays_step(const struct pollfd *waits, size_t count);
