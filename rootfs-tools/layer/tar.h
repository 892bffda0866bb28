/* What the readers and the writer of tar files share. */
#pragma once

#include <archive.h>
#include <archive_entry.h>
#include <stdbool.h>

#include "cowfold/base/memory.h"
#include "cowfold/base/text.h"

#define TAR_WHITEOUT ".wh."
#define TAR_OPAQUE ".wh..wh..opq"
#define TAR_HEADERS_SIZE_MAX MIB /* of one member */

struct tar_writer;

#define AUTO_TAR_READER AUTO(tar_release_reader)
#define AUTO_TAR_WRITER AUTO(tar_release_writer)
#define AUTO_TAR_ENTRY AUTO(tar_release_entry)

void tar_release_reader(struct archive **tar);
void tar_release_writer(struct tar_writer **tar);
void tar_release_entry(struct archive_entry **entry);

/* A member's path from the root, with no empty name, "." or "..". NULL if it leaves the root. */
char *tar_clean_path(const char *path);

/* libarchive keeps all the headers of a member in memory, and sets no limit to a sparse file's map.
 * So a reader's callback asks tar_may_read before it hands over the bytes from `offset` on. */
struct tar_bound {
    int64_t end; /* or 0, outside tar_next */
    bool passed;
};

bool tar_may_read(struct tar_bound *bound, int64_t offset);

/* As archive_read_next_header. */
int tar_next(struct archive *tar, struct tar_bound *bound, struct archive_entry **entry);

/* The refusal once `passed` is set. */
int tar_headers_too_large(struct err *err);

struct tar_writer *tar_new_writer(int fd, struct err *err);
struct archive_entry *tar_new_entry(const char *path, int64_t size); /* of a plain file */

/* Makes the entry sparse if the file has large holes, which not every tool that handles layers can
 * keep. Returns their size, or -1 with errno set. */
int64_t tar_mark_holes(struct archive_entry *entry, int fd);

/* Adds a member, whose data is read from `fd` unless that is negative. */
int tar_add(struct tar_writer *tar, struct archive_entry *entry, int fd, struct err *err);
int tar_add_file(struct tar_writer *tar, const char *path, const void *data, size_t length,
                 struct err *err);
int tar_finish(struct tar_writer *tar, struct err *err);
