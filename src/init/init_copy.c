/* The sandbox's side of `cowfold cp`, --artifact and view_image, on any path that a command could
 * open. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "cowfold/layer/tree_stream.h"
#include "init.h"

bool init_copy_run(const struct child *child)
{
    char **argv = child->command.argv;
    bool gathers = strcmp(argv[0], "gather") == 0;
    bool sends = gathers || strcmp(argv[0], "send") == 0;
    if (!sends && strcmp(argv[0], "receive") != 0)
        return false;
    struct tree_stream stream = {.fd = sends ? STDOUT_FILENO : STDIN_FILENO,
                                 .follow = !sends || argv[2],
                                 .glob = gathers ? argv[2] : NULL};
    if (sends ? tree_stream_send(&stream, argv[1]) == 0
              : tree_stream_receive(&stream, argv[1], argv[2]) == 0)
        return true;
    int error = errno;
    fd_write_all(STDERR_FILENO, stream.path, strlen(stream.path));
    errno = error;
    init_child_fail(child, STEP_FILE);
}
