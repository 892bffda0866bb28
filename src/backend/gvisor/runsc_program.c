/* Finding runsc, and whether it will do. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/path.h"
#include "cowfold/base/spawn.h"
#include "cowfold/base/text.h"
#include "gvisor.h"

#define OLDEST "20240729"
#define VERSION_PATIENCE 20000
#define HOW_TO_GET                                                                                 \
    "Install runsc " OLDEST " or later: `apt install runsc` on Debian 13 or from "                 \
    "bookworm-backports, or see https://gvisor.dev/docs/user_guide/install/. Put it on PATH, or "  \
    "name it with --runsc."

static bool is_shared(const char *path, const struct shares *shares)
{
    for (const struct share *share = shares->items; share < shares->items + shares->count; share++)
        if (share_is_host(share) && share->spec.mode != MODE_RO &&
            path_within(path, share->spec.source))
            return true;
    return false;
}

static bool is_program(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0;
}

/* PATH often leads into a project. */
static char *search(const struct shares *shares)
{
    AUTO_STRV struct strv dirs = {0};
    const char *variable = getenv("PATH");
    strv_split(&dirs, variable ? variable : IMAGE_PATH, ":");
    STRV_FOREACH (dir, &dirs) {
        AUTO_FREE char *place = *dir == '/' ? realpath(dir, NULL) : NULL;
        AUTO_FREE char *name =
            place && !is_shared(place, shares) ? path_join(place, "runsc") : NULL;
        AUTO_FREE char *path = name ? realpath(name, NULL) : NULL;
        if (path && is_program(path) && !is_shared(path, shares))
            return TAKE(path);
    }
    return NULL;
}

char *runsc_find(const struct settings *settings, const struct shares *shares, struct err *err)
{
    const char *named = settings->hardening.runsc;
    AUTO_FREE char *path = named ? realpath(named, NULL) : search(shares);
    if (!named && !path)
        err_set(err, ERR_NOT_FOUND, HOW_TO_GET, "gVisor's runsc is not on PATH");
    else if (!path || !is_program(path))
        err_set(err, ERR_UNSUPPORTED, HOW_TO_GET, "--runsc names '%s', which is no program", named);
    else if (is_shared(path, shares))
        err_set(err, ERR_POLICY, "Keep runsc outside the project and the writable volumes.",
                "the sandbox could replace '%s'", path);
    else
        return TAKE(path);
    return NULL;
}

/* gVisor writes release-20240729.0, and Debian 0.0~20240729.0. */
static const char *find_date(const char *text)
{
    for (; *text && *text != '\n'; text++)
        if (strspn(text, "0123456789") == strlen(OLDEST))
            return text;
    return NULL;
}

int runsc_check_version(struct task *task, const char *runsc, struct err *err)
{
    AUTO_CLOSE int ours = -1;
    AUTO_CLOSE int theirs = -1;
    char text[128] = "";
    if (fd_output_pipe(&ours, &theirs) < 0)
        return err_errno(err, NULL, "cannot make a pipe");
    pid_t pid = spawn_program((const char *const[]){runsc, "--version", NULL},
                              (const char *const[]){NULL}, (int[]){-1, theirs, -1}, 3, err);
    if (pid < 0)
        return err_hint(err, HOW_TO_GET);
    fd_close(&theirs);
    bool answered = task_wait(task, ours, POLLIN, clock_deadline(VERSION_PATIENCE)) == 0 &&
                    read(ours, text, sizeof text - 1) > 0;
    kill(pid, SIGKILL);
    spawn_wait(pid);
    const char *version = answered ? text_after(text, "runsc version ") : NULL;
    const char *date = version ? find_date(version) : NULL;
    if (!date)
        return err_set(err, ERR_UNSUPPORTED, HOW_TO_GET,
                       "'%s' does not say which release of runsc it is", runsc);
    if (strncmp(date, OLDEST, strlen(OLDEST)) < 0)
        return err_set(err, ERR_UNSUPPORTED, HOW_TO_GET, "'%s' is too old: it is runsc %.8s", runsc,
                       date);
    return 0;
}
