#include "cowfold/git/utility.h"

#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/spawn.h"

static int memory_file(const struct buf *content)
{
    AUTO_CLOSE int fd = memfd_create("input", MFD_CLOEXEC);
    if (fd < 0 || (content && fd_write_all(fd, content->data, content->length) < 0) ||
        lseek(fd, 0, SEEK_SET) < 0)
        return -1;
    return fd_take(&fd);
}

#define INPUTS 2
#define FIRST "/proc/self/fd/0"
#define SECOND "/proc/self/fd/3"

/* Returns its status, which is 0 or 1. Our PATH is not searched, since it often leads into a
 * project. */
static int run(const char **argv, const struct buf *const inputs[INPUTS], struct buf *out,
               struct err *err)
{
    AUTO_FREE char *program = string_format("/usr/bin/%s", argv[0]);
    argv[0] = access(program, X_OK) == 0 ? program : program + strlen("/usr");
    AUTO_CLOSE int input = memory_file(inputs[0]);
    AUTO_CLOSE int other = memory_file(inputs[1]);
    AUTO_CLOSE int output = -1;
    AUTO_CLOSE int child_end = -1;
    if (input < 0 || other < 0 || fd_pipe(&output, &child_end) < 0)
        return err_errno(err, NULL, "cannot prepare the input of '%s'", program);
    pid_t pid = spawn_program(argv, (const char *const[]){"LC_ALL=C", NULL},
                              (int[]){input, child_end, -1, other}, 4, err);
    if (pid < 0)
        return err_hint(err, "Install coreutils and diffutils.");
    fd_close(&child_end);
    int result = file_read_fd(output, program, SIZE_MAX, out, err);
    fd_close(&output);
    int status = spawn_wait(pid);
    if (result == 0 && (status < 0 || status > 1))
        return err_set(err, ERR_SYSTEM, "Try again.", "'%s' ended with status %d", program, status);
    return result < 0 ? -1 : status;
}

int utility_diff(const struct buf *before, const struct buf *after, struct buf *out,
                 struct err *err)
{
    AUTO_BUF struct buf text = {0};
    const char *argv[] = {"diff", "-a", "-u", FIRST, SECOND, NULL};
    if (run(argv, (const struct buf *[INPUTS]){before, after}, &text, err) < 0)
        return -1;
    const char *hunks = strstr(buf_text(&text), "\n@@ ");
    if (!hunks)
        return err_set(err, ERR_SYSTEM, "Install diffutils.", "diff printed no unified diff");
    buf_add(out, hunks + 1, text.length - (size_t)(hunks + 1 - text.data));
    return 0;
}

char *utility_hash(const struct buf *data, size_t digits, struct err *err)
{
    AUTO_BUF struct buf text = {0};
    if (run((const char *[]){digits == SHA1_HEX_LENGTH ? "sha1sum" : "sha256sum", NULL},
            (const struct buf *[INPUTS]){data}, &text, err) < 0)
        return NULL;
    if (strspn(buf_text(&text), "0123456789abcdef") == digits)
        return string_copy_n(text.data, digits);
    err_set(err, ERR_SYSTEM, "Install coreutils.", "the program for hashes printed no digest");
    return NULL;
}
