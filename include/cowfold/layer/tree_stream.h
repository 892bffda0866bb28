/* A file or a directory tree as a stream of bytes, for `cp`. One side is init's file helper, so
 * nothing here allocates, and failures are -1 with errno set.
 *
 * The receiver trusts nothing that it reads. It takes the top's name from its caller and single
 * names from the stream, follows no link beneath the destination, and makes only files,
 * directories and links, with permission bits under its own umask. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#define TREE_STREAM_DEPTH_MAX 256
#define TREE_STREAM_CHUNK 65536

/* The stream is one entry: a header, a name, and then for a file its bytes, as counted chunks that
 * end with an empty one, for a link one chunk, and for a directory its entries and an end mark. */
struct tree_stream_header {
    uint32_t mode; /* 0 ends a directory */
    uint32_t name_length;
    int64_t seconds;
    int64_t nanoseconds;
};

struct tree_stream {
    int fd;
    /* Whether the path that the caller names is followed if it is a link. */
    bool follow;
    /* If set, is told of each socket, FIFO and device, which are left out. */
    void (*skipped)(const char *path);
    /* If set, the top is a directory, and only what this covers in it is copied: see glob.h. */
    const char *glob;
    size_t top_length;   /* of the top's own part of `path` */
    size_t files;        /* how many files and links have been received */
    char path[PATH_MAX]; /* after a failure, what was being read or written */
    char chunk[TREE_STREAM_CHUNK];
};

/* Beside the usual: ENXIO, the source or a file to be replaced is a special file; ELOOP, a link
 * is in the way; EMLINK, the tree is too deep; EBADMSG, the stream is malformed or cut short. */
int tree_stream_send(struct tree_stream *stream, const char *source);

/* By the rules of `docker cp`: into `destination` under the last name of `source` if that is a
 * directory, and otherwise as `destination`. A `source` that ends in "/." means its contents. */
int tree_stream_receive(struct tree_stream *stream, const char *source, const char *destination);

/* Receives the contents of a directory into `dir`, whose name is `destination`. */
int tree_stream_receive_into(struct tree_stream *stream, int dir, const char *destination);

/* Replaces a stream in memory, which may be cut short, with the bytes of the one regular file that
 * it holds. Returns their number, or -1 if it holds anything else. */
ssize_t tree_stream_unpack_file(char *data, size_t length);
