#include "cowfold/store/step_log.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/text.h"

#define FULL (4 * MIB)

int step_log_add(const struct store *store, const char *id, const cJSON *entry, bool first,
                 struct err *err)
{
    struct stat status;
    AUTO_FREE char *path = record_path(id, "steps");
    AUTO_CLOSE int file =
        openat(store->fd, path, O_WRONLY | O_APPEND | O_CLOEXEC | (first ? O_CREAT : 0), 0600);
    if (file < 0 && errno == ENOENT)
        return 0;
    AUTO_FREE char *text = json_print(entry);
    /* The newline comes first, so that an entry that was cut short spoils no other. */
    AUTO_FREE char *line = string_format("\n%s", text);
    if (file < 0 || fstat(file, &status) < 0 ||
        (status.st_size < (off_t)FULL && fd_write_all(file, line, strlen(line)) < 0))
        return err_errno(err, NULL, "cannot add to the sandbox's log of steps");
    return 0;
}

cJSON *step_log_read(const struct store *store, const char *id, bool *whole, struct err *err)
{
    AUTO_FREE char *path = record_path(id, "steps");
    AUTO_BUF struct buf text = {0};
    AUTO_STRV struct strv lines = {0};
    if (file_read(store->fd, path, 2 * FULL, &text, err) < 0 && err->code != ERR_NOT_FOUND)
        return NULL;
    strv_split(&lines, buf_text(&text), "\n");
    *whole = lines.count > 0 && text.length < FULL && strlen(text.data) == text.length;
    cJSON *entries = json_array();
    STRV_FOREACH (line, &lines)
        if (!json_add(entries, NULL, json_parse_own(line, strlen(line), &(struct err){0})))
            *whole = false;
    return entries;
}
