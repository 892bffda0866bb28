#include "keeper_process.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/spawn.h"
#include "cowfold/base/text.h"
#include "cowfold/proto/keeper_start.h"
#include "cowfold/proto/requests.h"
#include "cowfold/store/record.h"

/* The letter of its state if it is a keeper of this store, and otherwise 0. */
static char state_of(const struct store *store, const char *pid)
{
    char text[128];
    struct stat ours, its;
    AUTO_FREE char *status = string_format("/proc/%s/stat", pid);
    AUTO_FREE char *directory = string_format("/proc/%s/cwd", pid);
    if (fd_read_attribute(AT_FDCWD, status, text, sizeof text) < 0 || stat(directory, &its) < 0 ||
        fstat(store->fd, &ours) < 0 || its.st_dev != ours.st_dev || its.st_ino != ours.st_ino)
        return 0;
    const char *state = text_after(text + strcspn(text, "("), "(" KEEPER_NAME ") ");
    return *(state ? state : "");
}

/* Returns its pid, or 0. A line of /proc/locks is "1: FLOCK ADVISORY WRITE PID MAJOR:MINOR:INODE".
 * The device there is not stat's on every filesystem, so the process's own directory vouches for
 * it. */
static pid_t find(const struct store *store, const char *id, char *state)
{
    struct stat directory;
    AUTO_BUF struct buf text = {0};
    AUTO_STRV struct strv lines = {0};
    AUTO_FREE char *path = record_path(id, NULL);
    if (fstatat(store->fd, path, &directory, 0) < 0 ||
        file_read(AT_FDCWD, "/proc/locks", 64 * MIB, &text, &(struct err){0}) < 0)
        return 0;
    AUTO_FREE char *inode = string_format(":%llu", (unsigned long long)directory.st_ino);
    strv_split(&lines, buf_text(&text), "\n");
    STRV_FOREACH (line, &lines) {
        AUTO_STRV struct strv fields = {0};
        int64_t pid;
        strv_split(&fields, line, " ");
        if (fields.count > 5 && text_equal(fields.items[1], "FLOCK") &&
            text_equal(fields.items[3], "WRITE") && text_ends_with(fields.items[5], inode) &&
            text_parse_integer(fields.items[4], &pid) &&
            (*state = state_of(store, fields.items[4])))
            return (pid_t)pid;
    }
    return 0;
}

bool keeper_is_suspended(const struct store *store, const char *id)
{
    char state = 0;
    return record_is_running(store, id) && find(store, id, &state) > 0 && state == 'T';
}

bool keeper_kill(struct task *task, const struct store *store, const char *id)
{
    char state;
    pid_t pid = find(store, id, &state);
    AUTO_CLOSE int keeper = pid > 0 ? spawn_open(pid) : -1;
    /* If it still holds the lock, the number was its own when we opened it. */
    if (keeper < 0 || find(store, id, &state) != pid || spawn_signal(keeper, SIGKILL) < 0)
        return false;
    task_wait(task, keeper, POLLIN, clock_deadline(PROMPTLY));
    return true;
}
