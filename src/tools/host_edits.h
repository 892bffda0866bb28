#pragma once
/* Which files the host has changed since this server read them, so that a write from an old read
 * cannot erase a person's edit. Paths are relative to the project. Without one, these do nothing.
 *
 * The host's own file is what counts, whatever the sandbox shows. */

#include "cowfold/tools/tool.h"

struct host_version {
    uint64_t digest;
    uint64_t mark; /* of the file's status; 0 if a change might not alter that */
};

/* What the host has just before a read; and noting that the read has been made. */
struct host_version host_edits_peek(const struct session *session, const char *path);
void host_edits_note_read(struct session *session, const char *path, struct host_version version);

/* What was read through earlier servers, of a sandbox that was `created` then, is not known. */
void host_edits_note_resumed(struct session *session, int64_t created);

/* Fails if the host has changed the file since it was read. */
int host_edits_check(struct session *session, const char *path, struct err *err);

/* Around work of our own that may change the host's files: with a `path` that one, otherwise any.
 * What changes meanwhile is not taken for a person's edit. `written` is all that the file has
 * become, if that is known, and is no edit either when it reaches the host later. */
void host_edits_begin_own(struct session *session, const char *path);
void host_edits_end_own(struct session *session, const char *path, const struct buf *written);

void host_edits_done(struct session *session);
