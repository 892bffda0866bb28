#include "cowfold/base/file_map.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "cowfold/base/fd.h"

int file_map(int dir, const char *path, struct file_map *map, struct err *err)
{
    struct stat status;
    AUTO_CLOSE int fd = openat(dir, path, O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) < 0)
        return err_errno(err, NULL, "cannot open '%s'", path);
    size_t length = (size_t)status.st_size;
    void *data = length > 0 ? mmap(NULL, length, PROT_READ, MAP_PRIVATE, fd, 0) : NULL;
    if (data == MAP_FAILED)
        return err_errno(err, NULL, "cannot read '%s'", path);
    *map = (struct file_map){data, length};
    return 0;
}

void file_map_done(struct file_map *map)
{
    if (map->data)
        munmap((void *)map->data, map->length);
    *map = (struct file_map){0};
}
