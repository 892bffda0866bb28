#include "cowfold/base/terminal.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <termios.h>
#include <unistd.h>

#include "cowfold/base/fd.h"

int terminal_open_master(void)
{
    AUTO_CLOSE int master = open("/dev/pts/ptmx", O_RDWR | O_NOCTTY | O_CLOEXEC);
    return master < 0 || ioctl(master, TIOCSPTLCK, &(int){0}) < 0 ? -1 : fd_take(&master);
}

int terminal_open_peer(int master, int access)
{
    char path[32];
    unsigned number;
    int peer = ioctl(master, TIOCGPTPEER, access | O_NOCTTY | O_CLOEXEC);
    /* Only gVisor lacks that request, and no master of its own ever leaves its /dev/pts. */
    if (peer >= 0 || errno != ENOTTY || syscall(SYS_ioctl, master, TIOCGPTN, &number) < 0)
        return peer;
    snprintf(path, sizeof path, "/dev/pts/%u", number);
    return open(path, access | O_NOCTTY | O_CLOEXEC);
}

bool terminal_type_end(int master, int peer, bool *mid_line)
{
    struct termios modes;
    if (poll(&(struct pollfd){peer, POLLIN, 0}, 1, 0) != 0 || tcgetattr(master, &modes) < 0)
        return false;
    /* To a line editor, Ctrl-D is the end only on an empty line. */
    bool ends_line = *mid_line && !(modes.c_lflag & ICANON);
    if (write(master, ends_line ? "\n" : "\4", 1) != 1)
        return false;
    *mid_line &= !ends_line;
    return true;
}
