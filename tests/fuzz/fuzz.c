#include "fuzz.h"

#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cowfold/base/fd.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length);

void fuzz_fail(const char *file, int line, const char *property)
{
    fprintf(stderr, "%s:%d: this does not hold: %s\n", file, line, property);
    abort();
}

static void enter_namespaces(void)
{
    AUTO_FREE char *user = string_format("0 %u 1", geteuid());
    AUTO_FREE char *group = string_format("0 %u 1", getegid());
    REQUIRE(unshare(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWNET) == 0);
    REQUIRE(fd_write_attribute(AT_FDCWD, "/proc/self/setgroups", "deny") == 0);
    REQUIRE(fd_write_attribute(AT_FDCWD, "/proc/self/uid_map", user) == 0);
    REQUIRE(fd_write_attribute(AT_FDCWD, "/proc/self/gid_map", group) == 0);
}

static void protect_files(void)
{
    char here[PATH_MAX];
    struct mount_attr read_only = {.attr_set = MOUNT_ATTR_RDONLY, .propagation = MS_PRIVATE};
    struct mount_attr writable = {.attr_clr = MOUNT_ATTR_RDONLY};
    REQUIRE(mount_setattr(AT_FDCWD, "/", AT_RECURSIVE, &read_only, sizeof read_only) == 0);
    REQUIRE(getcwd(here, sizeof here) && mount(here, here, NULL, MS_BIND, NULL) == 0);
    REQUIRE(mount_setattr(AT_FDCWD, here, 0, &writable, sizeof writable) == 0 && chdir(here) == 0);
    REQUIRE(mount("scratch", SCRATCH, "tmpfs", 0, "size=64m") == 0);
}

__attribute__((weak)) void fuzz_prepare(void)
{
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    enter_namespaces();
    protect_files();
    umask(0);
    signal(SIGPIPE, SIG_IGN);
    fuzz_prepare();
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length)
{
    fuzz_one(&(struct input){(const char *)data, length});
    return 0;
}

unsigned char input_byte(struct input *input)
{
    if (input->length == 0)
        return 0;
    input->length--;
    return (unsigned char)*input->data++;
}

struct input input_until(struct input *input, const char *separator)
{
    const char *end = memmem(input->data, input->length, separator, strlen(separator));
    struct input front = {input->data, end ? (size_t)(end - input->data) : input->length};
    size_t taken = front.length + (end ? strlen(separator) : 0);
    input->data += taken;
    input->length -= taken;
    return front;
}

char *input_text(struct input *input, const char *separator)
{
    struct input front = input_until(input, separator);
    return string_copy_n(front.data, front.length);
}

struct input input_part(struct input *input)
{
    return input_until(input, "\n--\n");
}

int fuzz_file(const void *data, size_t length)
{
    int fd = memfd_create("input", MFD_CLOEXEC);
    REQUIRE(fd >= 0 && fd_write_all(fd, data, length) == 0 && lseek(fd, 0, SEEK_SET) == 0);
    return fd;
}

void fuzz_write(const char *path, struct input content)
{
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    REQUIRE(fd >= 0 && fd_write_all(fd, content.data, content.length) == 0);
}

void fuzz_check_error(const struct err *err)
{
    REQUIRE(*err->cause && memchr(err->cause, '\0', sizeof err->cause));
    REQUIRE(*err->hint && memchr(err->hint, '\0', sizeof err->hint));
    AUTO_FREE char *shown = text_printable(err->cause);
    REQUIRE(text_is_utf8(shown, strlen(shown)) && !strpbrk(shown, "\033\r\n\177"));
}

bool fuzz_same_json(const cJSON *left, const cJSON *right)
{
    AUTO_FREE char *one = json_print(left);
    AUTO_FREE char *other = json_print(right);
    return text_equal(one, other);
}
