#include "cowfold/layer/tree_stream.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/glob.h"

#define DRAFT_SIZE 32

/* Where an entry is read from or written to. */
struct place {
    int dir;
    const char *name;
    int depth;
    struct heading *above; /* when sending */
};

/* A directory that only leads to where a match might be is not sent until there is one. */
struct heading {
    const char *name;
    const struct stat *status;
    struct heading *above;
    bool sent;
};

enum choice {
    CHOICE_LEFT_OUT,
    CHOICE_ON_THE_WAY,
    CHOICE_TAKEN,
};

static int fail(int error)
{
    errno = error;
    return -1;
}

/* A long path is cut, which is a failure only if it is to be matched. */
static int show_path(struct tree_stream *stream, size_t kept, const char *name)
{
    bool slash = kept > 0 && stream->path[kept - 1] != '/';
    size_t room = sizeof stream->path - kept;
    bool cut = (size_t)snprintf(stream->path + kept, room, "%s%s", slash ? "/" : "", name) >= room;
    return cut && stream->glob ? fail(ENAMETOOLONG) : 0;
}

static void show_top(struct tree_stream *stream, const char *path)
{
    show_path(stream, 0, path);
    stream->top_length = strlen(stream->path);
}

/* Of the entry that is shown. */
static enum choice choose(const struct tree_stream *stream)
{
    const char *path = stream->path + stream->top_length;
    if (!stream->glob)
        return CHOICE_TAKEN;
    return glob_covers(stream->glob, path)      ? CHOICE_TAKEN
           : glob_may_enter(stream->glob, path) ? CHOICE_ON_THE_WAY
                                                : CHOICE_LEFT_OUT;
}

static bool is_dots(const char *name)
{
    return strcmp(name, ".") == 0 || strcmp(name, "..") == 0;
}

static bool is_special(mode_t mode)
{
    return !S_ISREG(mode) && !S_ISDIR(mode) && !S_ISLNK(mode);
}

static int skip(const struct tree_stream *stream, const struct place *place)
{
    if (place->depth == 0)
        return fail(ENXIO);
    if (stream->skipped)
        stream->skipped(stream->path);
    return 0;
}

/* Sending */

static int send_chunk(const struct tree_stream *stream, ssize_t length)
{
    if (length < 0 || fd_write_all(stream->fd, &(uint32_t){(uint32_t)length}, sizeof(uint32_t)) < 0)
        return -1;
    return fd_write_all(stream->fd, stream->chunk, (size_t)length);
}

static int send_bytes(struct tree_stream *stream, int file)
{
    for (ssize_t got = 1; got > 0;) {
        got = read(file, stream->chunk, sizeof stream->chunk);
        if (send_chunk(stream, got) < 0)
            return -1;
    }
    return 0;
}

static int send_header(const struct tree_stream *stream, const char *name,
                       const struct stat *status)
{
    const struct tree_stream_header header = {status->st_mode, (uint32_t)strlen(name),
                                              status->st_mtim.tv_sec, status->st_mtim.tv_nsec};
    if (fd_write_all(stream->fd, &header, sizeof header) < 0)
        return -1;
    return fd_write_all(stream->fd, name, header.name_length);
}

/* NOLINTNEXTLINE(misc-no-recursion): the depth is bounded. */
static int send_headings(const struct tree_stream *stream, struct heading *heading)
{
    if (!heading || heading->sent)
        return 0;
    heading->sent = true;
    return send_headings(stream, heading->above) < 0
               ? -1
               : send_header(stream, heading->name, heading->status);
}

static int send_entry(struct tree_stream *stream, const struct place *place);

/* NOLINTNEXTLINE(misc-no-recursion): the depth is bounded. */
static int send_directory(struct tree_stream *stream, int dir, int depth, struct heading *heading)
{
    _Alignas(struct dirent) char records[2048];
    size_t kept = strlen(stream->path);
    ssize_t got;
    if (depth > TREE_STREAM_DEPTH_MAX)
        return fail(EMLINK);
    while ((got = fd_read_directory(dir, records, sizeof records)) > 0)
        for (struct dirent *entry = (struct dirent *)records; (char *)entry < records + got;
             entry = (struct dirent *)((char *)entry + entry->d_reclen)) {
            if (!is_dots(entry->d_name) &&
                (show_path(stream, kept, entry->d_name) < 0 ||
                 send_entry(stream, &(struct place){dir, entry->d_name, depth, heading}) < 0))
                return -1;
            stream->path[kept] = '\0';
        }
    return got < 0 ? -1 : heading->sent ? send_header(stream, "", &(struct stat){0}) : 0;
}

/* NOLINTNEXTLINE(misc-no-recursion): the depth is bounded. */
static int send_entry(struct tree_stream *stream, const struct place *place)
{
    bool follow = place->depth == 0 && stream->follow;
    struct stat status;
    AUTO_CLOSE int file = -1;
    enum choice choice = place->depth ? choose(stream) : CHOICE_TAKEN;
    if (choice == CHOICE_LEFT_OUT)
        return 0;
    /* What cannot be searched has no match, as in a shell. */
    bool searching = choice == CHOICE_ON_THE_WAY;
    if (fstatat(place->dir, place->name, &status, follow ? 0 : AT_SYMLINK_NOFOLLOW) < 0)
        return searching && (errno == EACCES || errno == ENOENT) ? 0 : -1;
    if (searching && !S_ISDIR(status.st_mode))
        return 0;
    if (S_ISREG(status.st_mode) || S_ISDIR(status.st_mode)) {
        /* It may have become something else meanwhile, so only the descriptor is believed. */
        file = openat(place->dir, place->name,
                      O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC | (follow ? 0 : O_NOFOLLOW));
        if (file < 0 || fstat(file, &status) < 0)
            return searching && (errno == EACCES || errno == ENOENT) ? 0 : -1;
    }
    struct heading heading = {place->depth ? place->name : "top", &status, place->above, false};
    if ((is_special(status.st_mode) && skip(stream, place) < 0) ||
        (!(searching && S_ISDIR(status.st_mode)) && send_headings(stream, &heading) < 0))
        return -1;
    if (S_ISDIR(status.st_mode))
        return send_directory(stream, file, place->depth + 1, &heading);
    if (!S_ISLNK(status.st_mode))
        return S_ISREG(status.st_mode) ? send_bytes(stream, file) : 0;
    return send_chunk(stream, readlinkat(place->dir, place->name, stream->chunk, PATH_MAX));
}

int tree_stream_send(struct tree_stream *stream, const char *source)
{
    show_top(stream, source);
    return send_entry(stream, &(struct place){AT_FDCWD, source, 0, NULL});
}

/* Receiving */

static int receive_exactly(const struct tree_stream *stream, void *data, size_t length)
{
    for (size_t done = 0; done < length;) {
        ssize_t got = read(stream->fd, (char *)data + done, length - done);
        if (got == 0)
            return fail(EBADMSG);
        if (got > 0)
            done += (size_t)got;
        else if (errno != EAGAIN || poll(&(struct pollfd){stream->fd, POLLIN, 0}, 1, -1) < 0)
            return -1;
    }
    return 0;
}

static ssize_t receive_chunk(struct tree_stream *stream, size_t most)
{
    uint32_t length;
    if (receive_exactly(stream, &length, sizeof length) < 0)
        return -1;
    if (length > most)
        return fail(EBADMSG);
    return receive_exactly(stream, stream->chunk, length) < 0 ? -1 : (ssize_t)length;
}

static int receive_header(const struct tree_stream *stream, struct tree_stream_header *header,
                          char name[NAME_MAX + 1])
{
    if (receive_exactly(stream, header, sizeof *header) < 0)
        return -1;
    if (header->name_length > NAME_MAX)
        return fail(EBADMSG);
    name[header->name_length] = '\0';
    if (receive_exactly(stream, name, header->name_length) < 0)
        return -1;
    /* This, with no link ever followed, is what keeps every write beneath the destination. */
    if (header->mode && (!*name || strchr(name, '/') || is_dots(name)))
        return fail(EBADMSG);
    return 0;
}

/* Runs of zeros become holes, so a sparse file costs the receiver no more than its sender. */
static int receive_bytes(struct tree_stream *stream, int file)
{
    const char *chunk = stream->chunk;
    off_t size = 0;
    for (ssize_t got; (got = receive_chunk(stream, sizeof stream->chunk)) != 0; size += got) {
        if (got < 0)
            return -1;
        bool zeros = !chunk[0] && memcmp(chunk, chunk + 1, (size_t)got - 1) == 0;
        if (zeros ? lseek(file, got, SEEK_CUR) < 0 : fd_write_all(file, chunk, (size_t)got) < 0)
            return -1;
    }
    return ftruncate(file, size);
}

static int make_draft(struct tree_stream *stream, const struct tree_stream_header *header, int dir,
                      const char *draft)
{
    if (S_ISLNK(header->mode)) {
        ssize_t length = receive_chunk(stream, PATH_MAX);
        if (length < 0)
            return -1;
        stream->chunk[length] = '\0';
        return symlinkat(stream->chunk, dir, draft);
    }
    bool nameless;
    AUTO_CLOSE int file = fd_open_draft(dir, draft, header->mode & 0777, &nameless);
    if (file < 0 || receive_bytes(stream, file) < 0 ||
        (nameless && fd_name_draft(file, dir, draft) < 0))
        return -1;
    return close(fd_take(&file));
}

/* Some filesystems keep no times, and the copy is good without them. */
static void set_time(int dir, const char *name, const struct tree_stream_header *header)
{
    const struct timespec times[] = {{.tv_nsec = UTIME_OMIT},
                                     {header->seconds, header->nanoseconds}};
    utimensat(dir, name, times, AT_SYMLINK_NOFOLLOW);
}

/* A rename leaves the old file whole after a failure, and writes through no link, hard or soft. */
static int receive_leaf(struct tree_stream *stream, const struct tree_stream_header *header,
                        const struct place *place)
{
    struct stat old = {0};
    unsigned long long unique;
    char draft[DRAFT_SIZE];
    if (fstatat(place->dir, place->name, &old, AT_SYMLINK_NOFOLLOW) < 0 && errno != ENOENT)
        return -1;
    if (S_ISDIR(old.st_mode) || (old.st_mode && is_special(old.st_mode)))
        return fail(S_ISDIR(old.st_mode) ? EISDIR : ENXIO);
    if (getrandom(&unique, sizeof unique, 0) < 0)
        return -1;
    snprintf(draft, sizeof draft, ".cowfold-%llx", unique);
    if (make_draft(stream, header, place->dir, draft) == 0 &&
        renameat(place->dir, draft, place->dir, place->name) == 0) {
        set_time(place->dir, place->name, header);
        stream->files++;
        return 0;
    }
    int error = errno;
    unlinkat(place->dir, draft, 0);
    return fail(error);
}

static int receive_entry(struct tree_stream *stream, const struct tree_stream_header *header,
                         const struct place *place);

/* NOLINTNEXTLINE(misc-no-recursion): the depth is bounded. */
static int receive_contents(struct tree_stream *stream, int dir, int depth)
{
    size_t kept = strlen(stream->path);
    struct tree_stream_header header;
    char name[NAME_MAX + 1];
    if (depth > TREE_STREAM_DEPTH_MAX)
        return fail(EMLINK);
    while (receive_header(stream, &header, name) == 0) {
        if (!header.mode)
            return 0;
        if (show_path(stream, kept, name) < 0)
            return -1;
        /* The sender has chosen already, but is not believed. */
        if (choose(stream) < (S_ISDIR(header.mode) ? CHOICE_ON_THE_WAY : CHOICE_TAKEN))
            return fail(EBADMSG);
        if (receive_entry(stream, &header, &(struct place){dir, name, depth, NULL}) < 0)
            return -1;
        stream->path[kept] = '\0';
    }
    return -1;
}

/* A directory that exists keeps its mode. NOLINTNEXTLINE(misc-no-recursion): as above. */
static int receive_entry(struct tree_stream *stream, const struct tree_stream_header *header,
                         const struct place *place)
{
    struct stat status;
    if (!S_ISDIR(header->mode))
        return is_special(header->mode) ? skip(stream, place) : receive_leaf(stream, header, place);
    bool made = mkdirat(place->dir, place->name, (header->mode & 0777) | S_IRWXU) == 0;
    if (!made && errno != EEXIST)
        return -1;
    AUTO_CLOSE int dir =
        fd_open_beneath(place->dir, place->name, (made ? O_RDONLY : O_PATH) | O_DIRECTORY, 0);
    if (dir < 0 || receive_contents(stream, dir, place->depth + 1) < 0)
        return -1;
    if (!made)
        return 0;
    set_time(dir, ".", header);
    mode_t withheld = S_IRWXU & ~header->mode;
    return fstat(dir, &status) < 0 ? -1 : fchmod(dir, status.st_mode & 07777 & ~withheld);
}

/* Cuts `path` before its last name, and returns that name, which is empty for the root. */
static const char *split_last(const char *path, char copy[PATH_MAX], const char **parent)
{
    snprintf(copy, PATH_MAX, "%s", path);
    for (size_t end = strlen(copy); end > 0 && copy[end - 1] == '/';)
        copy[--end] = '\0';
    char *slash = strrchr(copy, '/');
    *parent = !slash ? "." : slash == copy ? "/" : copy;
    if (!slash)
        return copy;
    *slash = '\0';
    return slash + 1;
}

int tree_stream_receive(struct tree_stream *stream, const char *source, const char *destination)
{
    struct tree_stream_header header;
    char unused[NAME_MAX + 1];
    char copy[PATH_MAX];
    const char *parent;
    show_path(stream, 0, destination);
    if (receive_header(stream, &header, unused) < 0)
        return -1;
    AUTO_CLOSE int dir = open(destination, O_PATH | O_CLOEXEC | (stream->follow ? 0 : O_NOFOLLOW));
    struct stat status = {0};
    if (dir < 0 ? errno != ENOENT : fstat(dir, &status) < 0)
        return -1;
    /* An earlier copy may have left it there. */
    if (S_ISLNK(status.st_mode))
        return fail(ELOOP);
    if (S_ISDIR(status.st_mode)) {
        const char *name = split_last(source, copy, &parent);
        if (!*name || is_dots(name))
            return S_ISDIR(header.mode) ? receive_contents(stream, dir, 1) : fail(EBADMSG);
        show_path(stream, strlen(stream->path), name);
        return receive_entry(stream, &header, &(struct place){dir, name, 0, NULL});
    }
    if (!*destination || (destination[strlen(destination) - 1] == '/' && !S_ISDIR(header.mode)))
        return fail(ENOENT);
    const char *name = split_last(destination, copy, &parent);
    fd_close(&dir);
    dir = open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return dir < 0 ? -1 : receive_entry(stream, &header, &(struct place){dir, name, 0, NULL});
}

int tree_stream_receive_into(struct tree_stream *stream, int dir, const char *destination)
{
    struct tree_stream_header header;
    char unused[NAME_MAX + 1];
    show_top(stream, destination);
    if (receive_header(stream, &header, unused) < 0)
        return -1;
    return S_ISDIR(header.mode) ? receive_contents(stream, dir, 1) : fail(EBADMSG);
}

ssize_t tree_stream_unpack_file(char *data, size_t length)
{
    struct tree_stream_header header;
    uint32_t chunk;
    size_t kept = 0;
    if (length < sizeof header)
        return -1;
    memcpy(&header, data, sizeof header);
    if (!S_ISREG(header.mode))
        return -1;
    for (size_t at = sizeof header + header.name_length; at + sizeof chunk <= length; at += chunk) {
        memcpy(&chunk, data + at, sizeof chunk);
        at += sizeof chunk;
        chunk = chunk < length - at ? chunk : (uint32_t)(length - at);
        memmove(data + kept, data + at, chunk);
        kept += chunk;
    }
    return (ssize_t)kept;
}
