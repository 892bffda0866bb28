/* A file helper locks the file that it writes, but a guest's locks never reach the host. So guests
 * that bind one directory take turns to write, by a lock that their keepers take on it. */
#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "gvisor.h"

#define PATIENCE 5000 /* a program may hold the lock for its own reasons */
#define LOOK_AGAIN 2

void write_turn_note_shares(struct gvisor *gvisor, const struct shares *shares)
{
    strv_done(&gvisor->binds);
    for (const struct share *share = shares->items; share < shares->items + shares->count; share++)
        if (share_is_host(share) && share->spec.mode == MODE_RW)
            STRV_ADD(&gvisor->binds, share->spec.target, share->spec.source);
}

/* The host's path of the innermost bind that the job writes in, or NULL. */
static const char *find_bind(const struct strv *binds, const struct job *job)
{
    char *const *argv = job->argv.items;
    const char *source = NULL;
    if (!job->file_helper || job->argv.count < 2 ||
        !(text_equal(argv[0], "write") || text_equal(argv[0], "append")))
        return NULL;
    AUTO_FREE char *path =
        *argv[1] == '/' ? string_copy(argv[1]) : path_join(job->workdir, argv[1]);
    for (size_t i = 0; i < binds->count; i += 2)
        if (path_within(path, binds->items[i]))
            source = binds->items[i + 1];
    return source;
}

int write_turn_take(struct task *task, const struct gvisor *gvisor, const struct job *job)
{
    const char *source = find_bind(&gvisor->binds, job);
    AUTO_CLOSE int dir = source ? open(source, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    int64_t deadline = clock_deadline(PATIENCE);
    while (dir >= 0 && flock(dir, LOCK_EX | LOCK_NB) < 0)
        if (errno != EWOULDBLOCK || clock_now() > deadline ||
            task_poll(task, NULL, 0, clock_deadline(LOOK_AGAIN)) < 0)
            return -1;
    return fd_take(&dir);
}
