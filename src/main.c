#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "cowfold/cli/cli.h"
#include "cowfold/keeper/keeper.h"

int main(int argc, char **argv)
{
    /* Were one of these closed, the next file that we open would receive a command's output. */
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && errno == EBADF && open("/dev/null", O_RDWR) != fd)
            return 125;
    signal(SIGPIPE, SIG_IGN);
    /* An inherited SIG_IGN would make the kernel discard our children's exit statuses. */
    signal(SIGCHLD, SIG_DFL);
    if (argc > 0 && strcmp(argv[0], KEEPER_NAME) == 0)
        keeper_main();
    return cli_main(argc, argv, keeper_main);
}
