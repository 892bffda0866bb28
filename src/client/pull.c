/* The helper gets its order as JSON on descriptor 3 and any archive as its stdin, and answers in
 * lines of JSON: see rootfs-tools/events.h. */
#include "cowfold/client/pull.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/log.h"
#include "cowfold/base/spawn.h"
#include "cowfold/base/text.h"
#include "cowfold/spec/platform.h"
#include "cowfold/spec/reference.h"

/* Not in argv, where other users could read a proxy's password. */
static int write_order(const cJSON *order, struct err *err)
{
    AUTO_FREE char *text = json_print(order);
    AUTO_CLOSE int fd = memfd_create("order", MFD_CLOEXEC);
    if (fd < 0 || fd_write_all(fd, text, strlen(text)) < 0 || lseek(fd, 0, SEEK_SET) < 0)
        return err_errno(err, NULL, "cannot instruct cowfold-image");
    return fd_take(&fd);
}

static cJSON *make_order(const struct store *store, const char *action,
                         const struct pull_request *request)
{
    cJSON *order = json_object();
    json_add_string(order, "action", action);
    json_add_string(order, "store", store ? store->path : NULL);
    json_add_string(order, "reference", request->reference);
    json_add_integer(order, "parent", getpid());
    json_add_integer(order, "patience", request->patience);
    json_add_bool(order, "publicOnly", request->public_only);
    args_to_json(pull_settings_args, request->settings, json_add(order, "settings", json_object()));
    return order;
}

static void tell(const struct pull_request *request, const struct pull_progress *progress)
{
    if (request->progress)
        request->progress(request->listener, progress);
}

static void show_event(const struct pull_request *request, const cJSON *event)
{
    const char *step = json_string(event, "step");
    const struct pull_progress progress = {.title = step ? step : json_string(event, "progress"),
                                           .fetched = json_integer(event, "fetched", 0),
                                           .unpacked = json_integer(event, "unpacked", 0),
                                           .total = json_integer(event, "total", 0),
                                           .verb = json_string(event, "verb"),
                                           .is_step = step};
    tell(request, progress.title ? &progress : NULL);
    if (json_string(event, "log"))
        log_line((enum log_level)json_integer(event, "level", LOG_WARNING), "%s",
                 json_string(event, "log"));
}

/* Returns the helper's last event, which is its outcome. */
static cJSON *follow(struct task *task, int events, const struct pull_request *request,
                     struct err *err)
{
    AUTO_BUF struct buf input = {0};

    for (;;) {
        const char *end = input.length ? memchr(input.data, '\n', input.length) : NULL;
        if (end) {
            AUTO_JSON cJSON *event = json_parse_own(input.data, (size_t)(end - input.data), err);
            if (!event || json_get(event, "error") || json_get(event, "images"))
                return TAKE(event);
            show_event(request, event);
            buf_drop_front(&input, (size_t)(end - input.data) + 1);
            continue;
        }
        ssize_t got = task_read(task, events, buf_reserve(&input, 65536), 65536, NO_DEADLINE);
        if (got < 0)
            err_errno(err, "Ask again: the pull goes on.", "stopped waiting for the image");
        else if (got == 0)
            err_set(err, ERR_SYSTEM, "Try again.", "cowfold-image was killed before it finished");
        if (got <= 0)
            return NULL;
        buf_commit(&input, (size_t)got);
    }
}

static cJSON *run_order(struct task *task, const cJSON *order, const struct pull_request *request,
                        int file, struct err *err)
{
    AUTO_CLOSE int events = -1;
    AUTO_CLOSE int helper_end = -1;
    AUTO_FREE char *helper = spawn_helper_path("cowfold-image", err);
    AUTO_CLOSE int order_fd = helper ? write_order(order, err) : -1;
    if (order_fd < 0)
        return NULL;
    if (fd_pipe(&events, &helper_end) < 0 || fd_set_nonblocking(events) < 0) {
        err_errno(err, NULL, "cannot make a pipe");
        return NULL;
    }
    pid_t pid = spawn_program((const char *const[]){helper, "--order", NULL}, NULL,
                              (int[]){file, helper_end, -1, order_fd}, 4, err);
    fd_close(&helper_end);
    AUTO_JSON cJSON *outcome = pid < 0 ? NULL : follow(task, events, request, err);
    tell(request, NULL);
    fd_close(&events);
    /* A loop reaps its own stray children. */
    if (pid >= 0 && !task)
        spawn_wait(pid);
    if (json_get(outcome, "error"))
        json_to_err(json_get(outcome, "error"), err);
    return json_copy(json_get(outcome, "images"));
}

cJSON *pull_run_helper(struct task *task, const struct store *store, const char *action,
                       const struct pull_request *request, int file, const char *name,
                       struct err *err)
{
    AUTO_JSON cJSON *order = make_order(store, action, request);
    json_add_string(order, "name", name);
    return run_order(task, order, request, file, err);
}

int pull_export(const struct store *store, const struct pull_request *request, const cJSON *images,
                int file, struct err *err)
{
    AUTO_JSON cJSON *order = make_order(store, "export", request);
    json_add(order, "images", json_copy(images));
    AUTO_JSON cJSON *outcome = run_order(NULL, order, request, file, err);
    return outcome ? 0 : -1;
}

cJSON *pull_push(const struct store *store, const struct pull_request *request, const cJSON *image,
                 struct err *err)
{
    AUTO_JSON cJSON *order = make_order(store, "push", request);
    json_add(order, "image", json_copy(image));
    return run_order(NULL, order, request, -1, err);
}

cJSON *pull_login(const struct pull_request *request, const char *user, const char *password,
                  struct err *err)
{
    AUTO_JSON cJSON *order = make_order(NULL, user ? "login" : "logout", request);
    json_add_string(order, "user", user);
    json_add_string(order, "password", password);
    return run_order(NULL, order, request, -1, err);
}

cJSON *pull_commit(struct task *task, const struct store *store,
                   const struct commit_request *request, struct err *err)
{
    const struct pull_request plain = {.settings = &(struct pull_settings){0}};
    AUTO_JSON cJSON *order = make_order(store, "commit", &plain);
    json_add(order, "config", json_copy(request->config));
    json_add_strings(order, "layers", request->layers);
    json_add_strings(order, "names", request->names);
    json_add_integer(order, "epoch", request->epoch);
    return run_order(task, order, &plain, -1, err);
}

/* PATH[:WHICH], where WHICH picks one image of several. A path that exists is taken whole. */
static cJSON *load_path(struct task *task, const struct store *store,
                        const struct pull_request *request, struct err *err)
{
    AUTO_FREE char *path = string_copy(reference_path(request->reference));
    size_t length = strlen(path);
    AUTO_CLOSE int file = -1;
    for (char *colon; (file = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY)) < 0; *colon = '\0')
        if (errno != ENOENT || !(colon = strrchr(path, ':'))) {
            err_errno(err, NULL, "cannot open '%s'", reference_path(request->reference));
            return NULL;
        }
    AUTO_JSON cJSON *order = make_order(store, "load", request);
    if (strlen(path) < length)
        json_add_string(order, "name", reference_path(request->reference) + strlen(path) + 1);
    AUTO_JSON cJSON *entries = run_order(task, order, request, file, err);
    return json_copy(cJSON_GetArrayItem(entries, 0));
}

static cJSON *find_or_pull(struct task *task, const struct store *store,
                           const struct pull_request *request, const char *platform,
                           struct err *err)
{
    const struct pull_settings *settings = request->settings;
    bool never = text_equal(settings->policy, "never");
    bool may_pull = !request->stored_only && !never && !reference_id(request->reference);
    AUTO_JSON cJSON *entry = image_find(store, request->reference, err);
    if (!entry && err->code != ERR_NOT_FOUND)
        return NULL;
    if (!entry && never)
        err_hint(err, "Pull or import it first, or leave out --pull never.");
    else if (!entry && request->stored_only)
        err_hint(err, "This server may not pull it. Use a stored image, or ask the user to "
                      "pull it or pass --allow-image.");
    bool fits =
        entry && (!settings->platform || platform_fit(platform, json_string(entry, "platform")));
    if (!may_pull || (fits && !text_equal(settings->policy, "always")))
        return TAKE(entry);
    AUTO_JSON cJSON *entries = pull_run_helper(task, store, "pull", request, -1, NULL, err);
    return json_copy(cJSON_GetArrayItem(entries, 0));
}

static int check_native(const char *reference, const char *platform, struct err *err)
{
    if (platform_is_native(platform))
        return 0;
    AUTO_FREE char *native = platform_parse(NULL, err);
    err_set(err, ERR_ARGUMENT, NULL, "cannot run '%.400s': it is for %s, a foreign architecture",
            reference, platform);
    return err_hint(err, "Use an image for %s. `--platform %s` pulls one, if there is one.", native,
                    native);
}

int pull_obtain(struct task *task, const struct store *store, const struct pull_request *request,
                struct image *image, struct err *err)
{
    AUTO_FREE char *platform = platform_parse(request->settings->platform, err);
    if (!platform || check_native(request->reference, platform, err) < 0)
        return -1;
    AUTO_JSON cJSON *entry = reference_path(request->reference)
                                 ? load_path(task, store, request, err)
                                 : find_or_pull(task, store, request, platform, err);
    if (!entry || check_native(request->reference, json_string(entry, "platform"), err) < 0 ||
        args_apply(image_fields, entry, ARGS_FROM_RECORD, image, err) < 0)
        return -1;
    string_set(&image->name, request->reference);
    return 0;
}
