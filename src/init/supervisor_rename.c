/* Deciding whether a rename has to wait for a directory to be remade. The kernel checks the rename
 * itself afterwards; the checks here keep one that is bound to fail from copying anything. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>

#include "supervisor.h"

#define NO_REPLACE 1U
#define EXCHANGE 2U

struct request {
    int dirs[2];
    uint64_t paths[2];
    unsigned flags;
};

/* The old name or the new. */
struct side {
    struct place place; /* of the parent */
    char name[NAME_MAX + 1];
    int parent;
    struct stat parent_status;
    struct stat status; /* its mode is 0 if there is no such entry */
};

static struct request decode(const struct seccomp_data *call)
{
    const __u64 *args = call->args;
    if (call->nr != SYS_renameat && call->nr != SYS_renameat2)
        return (struct request){{AT_FDCWD, AT_FDCWD}, {args[0], args[1]}, 0};
    return (struct request){{(int)args[0], (int)args[2]},
                            {args[1], args[3]},
                            call->nr == SYS_renameat2 ? (unsigned)args[4] : 0};
}

bool supervisor_moves_directory(const struct caller *caller)
{
    struct request request = decode(&caller->call.data);
    for (int i = 0; request.flags <= EXCHANGE && i <= (request.flags == EXCHANGE); i++) {
        UNZEROED AUTO(place_done) struct place place;
        if (place_read(&place, caller, request.dirs[i], request.paths[i], false) < 0)
            return false;
        AUTO_CLOSE int dir = place_open(&place, O_DIRECTORY | O_NOFOLLOW);
        if (dir >= 0 && supervisor_is_on_overlay(dir))
            return true;
    }
    return false;
}

static void side_done(struct side *side)
{
    place_done(&side->place);
    fd_close(&side->parent);
}

static bool open_side(struct side *side)
{
    char *path = side->place.path;
    for (size_t end = strlen(path); end > 0 && path[end - 1] == '/';)
        path[--end] = '\0';
    char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    if (!*name || strlen(name) > NAME_MAX || strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
        return false;
    memcpy(side->name, name, strlen(name) + 1);
    *name = '\0';
    side->parent = place_open(&side->place, O_DIRECTORY);
    return side->parent >= 0 && fstat(side->parent, &side->parent_status) == 0 &&
           (fstatat(side->parent, side->name, &side->status, AT_SYMLINK_NOFOLLOW) == 0 ||
            errno == ENOENT);
}

static bool is_same(const struct stat *one, const struct stat *other)
{
    return one->st_dev == other->st_dev && one->st_ino == other->st_ino;
}

static bool may(int dir, const char *name, int access)
{
    return syscall(SYS_faccessat2, dir, name, access, AT_EACCESS) == 0;
}

static bool may_change(const struct caller *caller, const struct side *side)
{
    uid_t user = caller->identity.uid;
    bool sticks = side->status.st_mode && (side->parent_status.st_mode & S_ISVTX) &&
                  user != side->status.st_uid && user != side->parent_status.st_uid &&
                  !(caller->capabilities & CAPABILITY(CAP_FOWNER));
    return !sticks && may(side->parent, ".", W_OK | X_OK);
}

static bool lies_within(int dir, const struct stat *top)
{
    struct stat status, below = {0};
    AUTO_CLOSE int at = openat(dir, ".", O_PATH | O_CLOEXEC);
    for (; at >= 0 && fstat(at, &status) == 0 && !is_same(&status, &below); below = status) {
        if (is_same(&status, top))
            return true;
        AUTO_CLOSE int left = at;
        at = openat(left, "..", O_PATH | O_CLOEXEC);
    }
    return false;
}

/* A directory that changes its parent has its ".." rewritten. */
static bool may_move(const struct side *from, const struct side *to)
{
    if (!S_ISDIR(from->status.st_mode) || is_same(&from->parent_status, &to->parent_status))
        return from->status.st_mode != 0;
    return may(from->parent, from->name, W_OK) && !lies_within(to->parent, &from->status);
}

static bool would_work(const struct caller *caller, const struct side *old, const struct side *new,
                       unsigned flags)
{
    if (!caller_same_mount(caller, old->parent, new->parent) || !may_change(caller, old) ||
        !may_change(caller, new) || !may_move(old, new) || is_same(&old->status, &new->status))
        return false;
    if (flags == EXCHANGE)
        return may_move(new, old);
    return !new->status.st_mode || (flags != NO_REPLACE && S_ISDIR(new->status.st_mode));
}

static bool has_entries(const struct side *side)
{
    AUTO_CLOSE int dir = fd_open_beneath(side->parent, side->name, O_RDONLY | O_DIRECTORY, 0);
    return dir >= 0 && listing_next(&(struct listing){.dir = dir});
}

static int prepare(const struct caller *caller, const struct side *side)
{
    if (!S_ISDIR(side->status.st_mode) || !supervisor_is_on_overlay(side->parent))
        return 0;
    return remake_directory(caller, side->parent, side->name);
}

int supervisor_rename(struct caller *caller)
{
    struct request request = decode(&caller->call.data);
    AUTO(side_done) struct side old = {.place.start = -1, .parent = -1};
    AUTO(side_done) struct side new = {.place.start = -1, .parent = -1};
    if (place_read(&old.place, caller, request.dirs[0], request.paths[0], false) < 0 ||
        place_read(&new.place, caller, request.dirs[1], request.paths[1], false) < 0 ||
        caller_imitate(caller) < 0 || !open_side(&old) || !open_side(&new) ||
        !would_work(caller, &old, &new, request.flags))
        return ANSWER_AS_USUAL;
    /* Whoever may rename a directory need not be able to read it, or to give its parts their
     * owners. overlayfs copies up with the same rights. */
    if (caller_stop_imitating() < 0)
        return ANSWER_AS_USUAL;
    /* overlayfs would say EXDEV before it looked. */
    if (request.flags != EXCHANGE && has_entries(&new))
        return ENOTEMPTY;
    bool caching = caller->kind == CALLER_CACHING_SERVER;
    if (caching && descriptors_note(caller) < 0)
        return ANSWER_AS_USUAL;
    bool ready =
        prepare(caller, &old) == 0 && (request.flags != EXCHANGE || prepare(caller, &new) == 0);
    int error = ready ? 0 : errno;
    if (caching)
        descriptors_renew(caller);
    /* After any other failure the kernel says EXDEV, to which programs such as mv have an answer.
     */
    return error == ENOSPC || error == EDQUOT || error == EIO ? error : ANSWER_AS_USUAL;
}
