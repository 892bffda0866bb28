/* The files of a saved image: a directory, or a tar that is read in place. */
#pragma once

#include "../image_job.h"

struct bundle_member {
    char *path;
    char *target; /* for a link: the path that it leads to */
    int64_t offset;
    int64_t size;
};

struct bundle {
    int fd;
    bool is_directory;
    struct bundle_member *members; /* in order of path */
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
int bundle_open(struct errand *errand, int fd, struct bundle *bundle, struct err *err);
void bundle_close(struct bundle *bundle);

/* The caller closes the extent's descriptor. */
int bundle_find(const struct bundle *bundle, const char *path, struct extent *extent,
                struct err *err);
bool bundle_has(const struct bundle *bundle, const char *path);

/* Reads a file of at most DOCUMENT_SIZE_MAX bytes. */
int bundle_read(const struct bundle *bundle, const char *path, struct buf *out, struct err *err);
