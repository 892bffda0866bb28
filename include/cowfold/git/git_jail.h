/* The host's git, run in a throwaway confinement, since a repository may be hostile. It sees the
 * host's programs and the mounts that it is given, has no network, and can start no process. */
#pragma once

#include <sys/types.h>

#include "cowfold/base/buf.h"
#include "cowfold/base/strv.h"

/* Every jail has a repository with nothing in it, and a directory to write in. */
#define GIT_JAIL_EMPTY "/empty.git"
#define GIT_JAIL_SCRATCH "/scratch"

struct git_mount {
    char *target;
    struct strv layers; /* lowest first, and overlaid; one that is no directory is passed over */
    bool writable;      /* only with one layer */
};

struct git_jail {
    int base;  /* the directory that relative layers are in, or 0 */
    uid_t uid; /* git's ids; they are ignored unless the caller is root in its namespace */
    gid_t gid;
    bool as_owner;   /* those ids decide what it may read and write, which is otherwise all */
    bool whole_host; /* it sees all of the host's files, read-only, and no mounts */
    struct git_mount *mounts;
    size_t count;
    struct strv env;
};

#define AUTO_JAIL AUTO(git_jail_done)

/* For a caller that has no sandbox's ids to give it. */
#define GIT_JAIL_NOBODY_ID 65534
#define GIT_JAIL_NOBODY                                                                            \
    {                                                                                              \
        .uid = GIT_JAIL_NOBODY_ID, .gid = GIT_JAIL_NOBODY_ID                                       \
    }

void git_jail_done(struct git_jail *jail);

/* Adds a mount, with `layer` unless that is NULL. The result lasts until the next is added. */
struct git_mount *git_jail_mount(struct git_jail *jail, const char *target, const char *layer);
void git_jail_set(struct git_jail *jail, const char *variable, const char *value);

bool git_is_installed(void);

#define GIT_ARGS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Runs git and appends what it prints to `output`. `input` and `output` may be NULL. Any status
 * but 0 is an error in git's words, with the code ERR_ARGUMENT. */
int git_jail_run(const struct git_jail *jail, const char *const *arguments, const struct buf *input,
                 struct buf *output, struct err *err);

/* The same for a question, to which the status 1 means no. Returns 1, 0 or -1. */
int git_jail_ask(const struct git_jail *jail, const char *const *arguments, const struct buf *input,
                 struct buf *output, struct err *err);

/* Runs a program of diffutils in the same confinement, except that it may start another. It sees
 * only `files`, which end in NULL, as 0, 1 and so on in GIT_JAIL_SCRATCH. Returns its status, which
 * is 0 or 1. */
int git_jail_run_utility(const char *const *argv, const struct buf *const *files,
                         struct buf *output, struct err *err);

/* Between lists and the form of git's option -z. */
void git_split(struct strv *list, const struct buf *text);
void git_join(struct buf *text, const struct strv *list);
