/* What a guest holds only in its memory: the files of each tmpfs, and System V IPC objects. */
#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "cowfold/linux/ipc.h"
#include "guest.h"

#define ENTRIES_MOST 256 /* far more than the devices and mount points of a new guest */

struct census {
    bool unsure;
    unsigned entries;
    uint64_t inodes; /* their sum: gVisor never uses a number twice */
};

static struct census at_start;

static void count_beneath(int parent, const char *name, struct census *census)
{
    _Alignas(struct dirent) char records[1024];
    struct stat own, status;
    AUTO_CLOSE int dir = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    ssize_t got = dir < 0 || fstat(dir, &own) < 0 ? -1 : 1;
    while (got > 0 && (got = fd_read_directory(dir, records, sizeof records)) > 0)
        for (struct dirent *entry = (struct dirent *)records; (char *)entry < records + got;
             entry = (struct dirent *)((char *)entry + entry->d_reclen)) {
            if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
                continue;
            if (++census->entries > ENTRIES_MOST ||
                fstatat(dir, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0) {
                census->unsure = true;
                return;
            }
            census->inodes += status.st_ino;
            if (S_ISDIR(status.st_mode) && status.st_dev == own.st_dev)
                count_beneath(dir, entry->d_name, census);
        }
    census->unsure |= got < 0;
}

/* A name that the table has to escape cannot be opened, which leaves us unsure. */
static struct census take_census(void)
{
    static char text[1 << 16];
    AUTO_CLOSE int table = open("/proc/self/mounts", O_RDONLY | O_CLOEXEC);
    ssize_t got = table < 0 ? -1 : fd_read_full(table, text, sizeof text - 1);
    struct census census = {.unsure = got <= 0 || got == sizeof text - 1};
    text[got < 0 ? 0 : got] = '\0';
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        strsep(&line, " ");
        const char *place = strsep(&line, " "), *type = strsep(&line, " ");
        if (type && strcmp(type, "tmpfs") == 0)
            count_beneath(AT_FDCWD, place, &census);
    }
    return census;
}

void guest_memory_note(void)
{
    at_start = take_census();
}

bool guest_memory_is_used(void)
{
    const struct census now = take_census();
    return ipc_has_objects() || now.unsure || now.entries != at_start.entries ||
           now.inodes != at_start.inodes;
}
