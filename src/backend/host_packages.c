#include "host_packages.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "cowfold/base/array.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/path.h"
#include "cowfold/base/spawn.h"
#include "cowfold/base/text.h"

#define INFO "/var/lib/dpkg/info"
#define RECORD_MOST (256 * MIB)
#define DIGEST_LENGTH 32
#define PATHS_AT_ONCE 400 /* so that a command line stays within 128 KiB */

/* Adds "DIGEST  PATH" for each file that can be read. dpkg depends on coreutils, so md5sum is
 * there, and no launch pays for a library. */
static int sum_files(char *const *paths, size_t count, struct strv *sums, struct err *err)
{
    AUTO_STRV struct strv argv = {0};
    AUTO_BUF struct buf output = {0};
    AUTO_CLOSE int from = -1;
    AUTO_CLOSE int to = -1;
    STRV_ADD(&argv, "/usr/bin/md5sum", "--zero");
    for (size_t i = 0; i < count; i++)
        strv_add(&argv, paths[i]);
    if (fd_pipe(&from, &to) < 0)
        return err_errno(err, NULL, "cannot make a pipe");
    pid_t pid = spawn_program((const char *const *)argv.items, (const char *const[]){NULL},
                              (int[]){-1, to, -1}, 3, err);
    if (pid < 0)
        return -1;
    fd_close(&to);
    int result = file_read_fd(from, "md5sum's output", RECORD_MOST, &output, err);
    fd_close(&from);
    int status = spawn_wait(pid);
    if (result == 0 && status != 0)
        return err_set(err, ERR_SYSTEM, "Try again when /etc is not being changed.",
                       "md5sum ended with status %d on the files of /etc", status);
    for (size_t at = 0; at < output.length; at += strlen(output.data + at) + 1)
        strv_add(sums, output.data + at);
    return result;
}

struct matching {
    struct strv sums; /* sorted */
    bool *shipped;    /* for each of them */
};

static int compare_digest(const void *digest, const void *sum)
{
    return strncmp(digest, *(char *const *)sum, DIGEST_LENGTH);
}

static void note_digest(struct matching *matching, const char *digest)
{
    char **sums = matching->sums.items;
    char **found = array_search(digest, sums, matching->sums.count, sizeof *sums, compare_digest);
    while (found && found > sums && compare_digest(digest, found - 1) == 0)
        found--;
    for (; found && *found && compare_digest(digest, found) == 0; found++)
        matching->shipped[found - sums] = true;
}

/* A line is "DIGEST  PATH" in a list of sums, and " /PATH DIGEST [FLAG...]" in the status. */
static int read_record(struct matching *matching, const char *path, struct err *err)
{
    AUTO_BUF struct buf text = {0};
    bool is_status = text_equal(path, HOST_PACKAGES_STATUS);
    if (file_read(AT_FDCWD, path, RECORD_MOST, &text, err) < 0)
        return path_is_absent(err->number) ? 0 : -1;
    for (char *rest = text.data, *line; (line = strsep(&rest, "\n"));)
        if (!is_status)
            note_digest(matching, line);
        else if (text_after(line, " /etc/"))
            for (const char *word; (word = strsep(&line, " "));)
                note_digest(matching, word);
    return 0;
}

static void matching_done(struct matching *matching)
{
    strv_done(&matching->sums);
    free(matching->shipped);
}

int host_packages_match(const struct strv *paths, struct strv *shipped, struct err *err)
{
    AUTO(matching_done) struct matching matching = {0};
    AUTO_STRV struct strv names = {0};
    for (size_t done = 0; done < paths->count; done += PATHS_AT_ONCE) {
        size_t left = paths->count - done;
        if (sum_files(paths->items + done, left < PATHS_AT_ONCE ? left : PATHS_AT_ONCE,
                      &matching.sums, err) < 0)
            return -1;
    }
    if (matching.sums.count == 0)
        return 0;
    strv_sort(&matching.sums);
    matching.shipped = memory_new(matching.sums.count * sizeof *matching.shipped);
    if (read_record(&matching, HOST_PACKAGES_STATUS, err) < 0 ||
        (file_list(AT_FDCWD, INFO, &names, err) < 0 && !path_is_absent(err->number)))
        return -1;
    STRV_FOREACH (name, &names) {
        AUTO_FREE char *path = path_join(INFO, name);
        if (text_ends_with(name, ".md5sums") && read_record(&matching, path, err) < 0)
            return -1;
    }
    for (size_t i = 0; i < matching.sums.count; i++)
        if (matching.shipped[i])
            strv_add(shipped, matching.sums.items[i] + DIGEST_LENGTH + 2);
    strv_sort(shipped);
    return 0;
}
