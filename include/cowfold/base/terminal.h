/* Pseudo-terminals. Failures set errno. Nothing here allocates. */
#pragma once

#include <stdbool.h>

#define TERMINAL_END_INTERVAL 50

int terminal_open_master(void);

/* The side that a program reads. `access` is O_RDONLY or O_RDWR, and may have O_NONBLOCK. */
int terminal_open_peer(int master, int access);

/* A terminal has no lasting end of file. Ctrl-D ends one read, and is lost if the reader first
 * switches to editing lines itself, as shells do. So once the input has ended, call this at each
 * TERMINAL_END_INTERVAL. `mid_line` says that the last byte typed was no newline. Returns whether
 * it typed. */
bool terminal_type_end(int master, int peer, bool *mid_line);
