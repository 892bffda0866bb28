/* The files of a saved image: a directory, or a tar that is read in place. */
#pragma once

#include "../image_job.h"

struct saved_image_member {
    char *path;
    char *target; /* for a link: the path that it leads to */
    int64_t offset;
    int64_t size;
};

struct saved_image {
    int fd;
    bool is_directory;
    struct saved_image_member *members; /* in order of path */
    size_t count;
};

/* A run of bytes in an open file. */
struct extent {
    int fd;
    int64_t offset;
    int64_t size;
};

/* A pipe or a compressed file is copied to the store's disk first: the list of what is in it may
 * come last. */
int saved_image_open(struct image_job *job, int fd, struct saved_image *saved, struct err *err);
void saved_image_close(struct saved_image *saved);

/* The caller closes the extent's descriptor. */
int saved_image_find(const struct saved_image *saved, const char *path, struct extent *extent,
                     struct err *err);
bool saved_image_has(const struct saved_image *saved, const char *path);

/* Reads a file of at most DOCUMENT_SIZE_MAX bytes. */
int saved_image_read(const struct saved_image *saved, const char *path, struct buf *out,
                     struct err *err);
