#include "host_edits.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <string.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/proto/init_protocol.h"

#define NOTES_MOST 16384        /* past it, the file that was read longest ago is forgotten */
#define COMPARED_MOST (4 * MIB) /* of a larger file, any change of its ctime counts */
#define ABSENT 0

struct host_note {
    char *path;       /* absolute, with the links followed */
    uint64_t seen;    /* the digest at the read, or after our own changes since */
    uint64_t written; /* that of what a tool last wrote */
    struct host_version latest;
    unsigned writers;
};

static struct host_note *notes_of(const struct session *session, size_t *count)
{
    *count = session->host_notes.length / sizeof(struct host_note);
    return (struct host_note *)session->host_notes.data;
}

static uint64_t digest_file(const char *path, const struct stat *status, uint64_t mark)
{
    AUTO_BUF struct buf bytes = {0};
    AUTO_CLOSE int file = status->st_size > COMPARED_MOST
                              ? -1
                              : fd_open_resolved(AT_FDCWD, path, O_RDONLY | O_NONBLOCK | O_NOCTTY,
                                                 0, RESOLVE_NO_SYMLINKS);
    if (file < 0 || file_read_fd(file, path, COMPARED_MOST, &bytes, &(struct err){0}) < 0)
        return mark;
    return init_digest(INIT_DIGEST_START, bytes.data, bytes.length);
}

static struct host_version version_of(const char *path, struct host_version known)
{
    struct stat status;
    int64_t passed = clock_file_passed();
    if (lstat(path, &status) < 0 || !S_ISREG(status.st_mode))
        return (struct host_version){ABSENT, 0};
    uint64_t mark = (uint64_t)clock_file_changed(&status) * 31 + status.st_ino;
    return (struct host_version){mark == known.mark ? known.digest
                                                    : digest_file(path, &status, mark),
                                 clock_file_changed(&status) <= passed ? mark : 0};
}

/* Brings `latest` up to date, and `seen` too if the change is ours and follows no other. */
static void look(const struct session *session, struct host_note *note)
{
    bool current = note->latest.digest == note->seen;
    note->latest = version_of(note->path, note->latest);
    if (note->latest.digest == note->written ||
        (current && session->host_writers + note->writers > 0))
        note->seen = note->latest.digest;
}

static char *locate(const struct session *session, const char *path)
{
    const char *project = session->settings->mounts.project;
    AUTO_STRV struct strv links = {0};
    AUTO_FREE char *target = NULL;
    if (!project || path_follow(project, path, &target, &links, &(struct err){0}) < 0 || !target)
        return NULL;
    return path_join(project, target);
}

static struct host_note *find(const struct session *session, const char *path)
{
    size_t count;
    struct host_note *notes = notes_of(session, &count);
    AUTO_FREE char *located = count ? locate(session, path) : NULL;
    for (size_t i = 0; located && i < count; i++)
        if (text_equal(notes[i].path, located))
            return &notes[i];
    return NULL;
}

static void drop(struct session *session, struct host_note *note)
{
    size_t count;
    const struct host_note *notes = notes_of(session, &count);
    free(note->path);
    memmove(note, note + 1, (size_t)(notes + count - note - 1) * sizeof *note);
    buf_truncate(&session->host_notes, (count - 1) * sizeof *note);
}

void host_edits_done(struct session *session)
{
    size_t count;
    struct host_note *notes = notes_of(session, &count);
    for (size_t i = 0; i < count; i++)
        free(notes[i].path);
    buf_done(&session->host_notes);
}

struct host_version host_edits_peek(const struct session *session, const char *path)
{
    const struct host_note *note = find(session, path);
    AUTO_FREE char *located = locate(session, path);
    struct host_version known = note ? note->latest : (struct host_version){0};
    return located ? version_of(located, known) : known;
}

void host_edits_note_read(struct session *session, const char *path, struct host_version version)
{
    size_t count;
    struct host_note *notes = notes_of(session, &count);
    struct host_note *old = find(session, path);
    struct host_note note = old ? *old : (struct host_note){.written = UINT64_MAX};
    note.path = locate(session, path);
    if (!note.path)
        return;
    if (old || count == NOTES_MOST)
        drop(session, old ? old : notes);
    note.latest = version;
    note.seen = version.digest;
    buf_add(&session->host_notes, &note, sizeof note);
}

void host_edits_note_resumed(struct session *session, int64_t created)
{
    if (!session->reads_unknown_since || created < session->reads_unknown_since)
        session->reads_unknown_since = created;
}

/* Fails only once, since the sandbox may have no such file to read. */
static int check_unread(struct session *session, const char *path, struct err *err)
{
    struct stat status;
    AUTO_FREE char *located = session->reads_unknown_since ? locate(session, path) : NULL;
    if (!located || lstat(located, &status) < 0 || !S_ISREG(status.st_mode) ||
        clock_file_changed(&status) / 1000000 < session->reads_unknown_since)
        return 0;
    host_edits_note_read(session, path, host_edits_peek(session, path));
    return err_set(err, ERR_EXISTS, "Read it again, and keep those changes in what you write.",
                   "'%.300s' was changed on the host since the resumed sandbox was made, so read "
                   "it again",
                   path);
}

int host_edits_check(struct session *session, const char *path, struct err *err)
{
    struct host_note *note = find(session, path);
    if (!note)
        return check_unread(session, path, err);
    look(session, note);
    if (note->latest.digest == note->seen || note->latest.digest == ABSENT)
        return 0;
    return err_set(err, ERR_EXISTS, "Read it again, and keep those changes in what you write.",
                   "'%.300s' was changed on the host after you read it, so read it again", path);
}

static void look_at_all(const struct session *session)
{
    size_t count;
    struct host_note *notes = notes_of(session, &count);
    for (size_t i = 0; i < count; i++)
        look(session, &notes[i]);
}

void host_edits_begin_own(struct session *session, const char *path)
{
    struct host_note *note = path ? find(session, path) : NULL;
    if (!path) {
        look_at_all(session);
        session->host_writers++;
    } else if (note) {
        look(session, note);
        note->writers += !mount_settings_holds_changes(&session->settings->mounts);
    }
}

void host_edits_end_own(struct session *session, const char *path, const struct buf *written)
{
    struct host_note *note = path ? find(session, path) : NULL;
    if (!path) {
        look_at_all(session);
        session->host_writers--;
    } else if (note) {
        look(session, note);
        note->writers -= note->writers > 0;
        /* An edit of a file that is out of date does not make the old read a good one. */
        if (written && note->latest.digest == note->seen)
            note->written = init_digest(INIT_DIGEST_START, written->data, written->length);
    }
}
