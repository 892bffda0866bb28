#include "scratch.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"

#define CANARY "9c41e07ab2f8d356"

static const char *const watched[] = {SCRATCH, OUTSIDE, OUTSIDE "/file", OUTSIDE "/dir"};
static struct stat before[COUNT(watched)];

int scratch_directory(int dir, const char *name)
{
    REQUIRE(mkdirat(dir, name, 0755) == 0);
    return openat(dir, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

static int prepare(void)
{
    int inside = scratch_directory(AT_FDCWD, INSIDE);
    REQUIRE(mkdir(OUTSIDE, 0755) == 0 && mkdir(OUTSIDE "/dir", 0755) == 0);
    fuzz_write(OUTSIDE "/file", (struct input){CANARY, strlen(CANARY)});
    for (size_t i = 0; i < COUNT(watched); i++)
        REQUIRE(lstat(watched[i], &before[i]) == 0);
    usleep(20000); /* so that any change has a later time */
    return inside;
}

int scratch_reset(void)
{
    static int inside = -1;
    AUTO_STRV struct strv names = {0};
    struct err err;
    if (inside < 0)
        inside = prepare();
    REQUIRE(file_list(inside, ".", &names, &err) == 0);
    STRV_FOREACH (name, &names)
        REQUIRE(file_remove_tree(inside, name, &err) == 0);
    return inside;
}

void scratch_check_canary(void)
{
    struct stat now;
    for (size_t i = 0; i < COUNT(watched); i++)
        REQUIRE(lstat(watched[i], &now) == 0 &&
                memcmp(&now.st_ctim, &before[i].st_ctim, sizeof now.st_ctim) == 0);
}

/* NOLINTNEXTLINE(misc-no-recursion): what makes the trees bounds their depth. */
void scratch_describe(int dir, struct buf *out)
{
    AUTO_STRV struct strv names = {0};
    REQUIRE(file_list(dir, ".", &names, &(struct err){0}) == 0);
    strv_sort(&names);
    STRV_FOREACH (name, &names) {
        struct stat status;
        char start[128] = "";
        REQUIRE(fstatat(dir, name, &status, AT_SYMLINK_NOFOLLOW) == 0);
        REQUIRE(!S_ISCHR(status.st_mode) && !S_ISBLK(status.st_mode));
        AUTO_CLOSE int fd = fd_open_beneath(dir, name, O_RDONLY | O_NONBLOCK, 0);
        if (S_ISLNK(status.st_mode))
            REQUIRE(readlinkat(dir, name, start, sizeof start - 1) > 0);
        if (S_ISREG(status.st_mode))
            REQUIRE(read(fd, start, sizeof start - 1) >= 0 && !text_equal(start, CANARY));
        buf_format(out, "%s %o %lld %s {", name, status.st_mode,
                   S_ISDIR(status.st_mode) ? 0 : (long long)status.st_size, start);
        if (S_ISDIR(status.st_mode))
            scratch_describe(fd, out);
        buf_add_string(out, "}\n");
    }
}
