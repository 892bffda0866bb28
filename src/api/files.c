/* Files and folders, anywhere in a sandbox. A helper inside it does the work: see init/init.h. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "cowfold/base/array.h"
#include "cowfold/base/text.h"
#include "flow.h"
#include "method.h"
#include "tree.h"

#define LISTING_MOST (32 * MIB)

struct file_args {
    char *path;
    char *user;
    int64_t mode;
    bool recursive;
};

#define PATH_ROWS                                                                                  \
    {ARG("path", ARG_STRING, struct file_args, path), .flags = ARG_REQUIRED,                       \
     .help = "Absolute, or relative to /workspace."},                                              \
    {                                                                                              \
        ARG("user", ARG_STRING, struct file_args, user), .help = "Act as this user."               \
    }

static const struct arg path_args[] = {PATH_ROWS, {0}};

static const struct arg write_args[] = {
    PATH_ROWS,
    {ARG("mode", ARG_INTEGER, struct file_args, mode), .max = 0777,
     .help = "The permission bits. Unless set, a file that exists keeps its own."},
    {0},
};

static const struct arg remove_args[] = {
    PATH_ROWS,
    {ARG("recursive", ARG_BOOL, struct file_args, recursive),
     .help = "Remove a directory with all that is in it."},
    {0},
};

static const struct field stat_result[] = {
    {"name", FIELD_STRING, false, NULL},        {"type", FIELD_STRING, false, NULL},
    {"size", FIELD_INTEGER, false, NULL},       {"mode", FIELD_INTEGER, false, NULL},
    {"modifiedMs", FIELD_INTEGER, false, NULL}, {0},
};
static const struct field readdir_result[] = {{"entries", FIELD_OBJECTS, false, stat_result}, {0}};
static const struct field download_result[] = {{"skipped", FIELD_STRINGS, false, NULL}, {0}};

/* One operation of the helper. */
struct operation {
    const char *name;
    const char *detail; /* its last argument, or NULL */
    int (*encode)(struct flow *flow, const struct piece *piece, struct buf *bytes, struct err *err);
    int (*take)(struct flow *flow, const char *data, size_t length, struct err *err);
    struct tree tree;
    struct buf listing;
    struct buf culprit; /* the path that it failed at, if it says */
};

#define AUTO_OPERATION AUTO(operation_done)

static void operation_done(struct operation *operation)
{
    tree_done(&operation->tree);
    buf_done(&operation->listing);
    buf_done(&operation->culprit);
}

static int decode(struct flow *flow, size_t stream, const char *data, size_t length,
                  struct err *err)
{
    struct operation *operation = flow->state;
    if (stream == 1 && operation->culprit.length < PATH_MAX)
        buf_add(&operation->culprit, data, length);
    return stream == 0 && operation->take ? operation->take(flow, data, length, err) : 0;
}

static int explain(int number, const char *verb, const char *path, struct err *err)
{
    static const struct {
        int number;
        enum err_code code;
        const char *hint;
        const char *cause; /* NULL for errno's own */
    } known[] = {
        {ENOENT, ERR_NOT_FOUND, "List the directory to see what is there.", NULL},
        {EISDIR, ERR_ARGUMENT, "Name a file in it.", NULL},
        {ENOTDIR, ERR_ARGUMENT, "A file is where a directory should be.", NULL},
        {ENOTEMPTY, ERR_ARGUMENT, "Pass recursive to remove all that is in it.", NULL},
        {ENAMETOOLONG, ERR_ARGUMENT, "Give a shorter path.", NULL},
        {ENXIO, ERR_ARGUMENT, "Name a file or a directory.", "it is a device, FIFO or socket"},
        {ELOOP, ERR_ARGUMENT, "Remove it, or name what it leads to.", "a link is in the way"},
        {EMLINK, ERR_ARGUMENT, "Take the deep part by itself.", "it has too many levels"},
        {EBADMSG, ERR_ARGUMENT, "Name a file in it.", "it is a directory"},
        {EACCES, ERR_POLICY, "Pass another user, such as root.", NULL},
        {EPERM, ERR_POLICY, "Pass another user, such as root.", NULL},
        {EROFS, ERR_POLICY, "Use a writable place, such as /workspace or /tmp.", NULL},
        {EBUSY, ERR_POLICY, "Name what is in it.", "it is a mount point"},
    };
    for (size_t i = 0; i < COUNT(known); i++)
        if (known[i].number == number)
            return err_set(err, known[i].code, known[i].hint, "cannot %s '%.300s': %s", verb, path,
                           known[i].cause ? known[i].cause : strerror(number));
    errno = number;
    return err_errno(err, "Check the file and the sandbox's limits.", "cannot %s '%.300s'", verb,
                     path);
}

static int operate(struct api_call *call, const struct file_args *args, struct operation *operation,
                   struct err *err)
{
    const char *verb = json_string(call->request, "method");
    AUTO_FLOW struct flow flow = {
        .call = call, .encode = operation->encode, .decode = decode, .state = operation};
    const struct job_failure *failure = &flow.result.failure;
    AUTO_JOB struct job job = {
        .file_helper = true, .user = string_copy(args->user), .workdir = string_copy(WORKSPACE)};
    STRV_ADD(&job.argv, operation->name, INIT_ANYWHERE, args->path, operation->detail);
    if (flow_run(&flow, &job, err) < 0)
        return -1;
    if (failure->step == STEP_PATH_LEAVES)
        return err_set(err, ERR_UNSUPPORTED, "Stop it with `cowfold stop`. Its files stay.",
                       "an older cowfold started this sandbox, and cannot %s for a library", verb);
    if (failure->step == STEP_FILE || failure->step == STEP_SPECIAL_FILE)
        return explain(failure->step == STEP_FILE ? (int)failure->error : ENXIO, verb,
                       operation->culprit.length ? operation->culprit.data : args->path, err);
    if (job_check(&job, &flow.result, err) < 0)
        return -1;
    if (flow.result.exit_code == 0)
        return 0;
    return err_set(err, ERR_SYSTEM, "Check the sandbox's limits, and what else runs in it.",
                   "cannot %s '%.300s': %s", verb, args->path,
                   flow.result.oom_killed      ? "the sandbox is out of memory"
                   : flow.result.disk_exceeded ? "the sandbox is over its disk limit"
                                               : "the helper was killed");
}

static int take_bytes(struct flow *flow, const char *data, size_t length, struct err *err)
{
    return api_call_output(flow->call, NULL, NULL, data, length, err);
}

static int read_file(struct api_call *call, void *args, struct err *err)
{
    AUTO_OPERATION struct operation operation = {"get", .take = take_bytes};
    return operate(call, args, &operation, err);
}

static int give_bytes(struct flow *flow, const struct piece *piece, struct buf *bytes,
                      struct err *err)
{
    (void)flow, (void)err;
    tree_encode_bytes(piece, bytes);
    return 0;
}

static int write_file(struct api_call *call, void *opaque, struct err *err)
{
    const struct file_args *args = opaque;
    bool has_mode =
        cJSON_IsNumber(json_get(json_get(call->request, "params"), "mode")) || args->mode > 0;
    AUTO_FREE char *mode = has_mode ? string_format("%d", (int)args->mode) : NULL;
    AUTO_OPERATION struct operation operation = {"put", mode, .encode = give_bytes};
    if (text_ends_with(args->path, "/"))
        return explain(EISDIR, "write", args->path, err);
    return operate(call, args, &operation, err);
}

static int take_listing(struct flow *flow, const char *data, size_t length, struct err *err)
{
    struct buf *listing = &((struct operation *)flow->state)->listing;
    buf_add(listing, data, length);
    if (listing->length <= LISTING_MOST)
        return 0;
    return err_set(err, ERR_UNSUPPORTED, "Run `find`, and read its output as a stream.",
                   "the directory's listing is over 32 MiB");
}

static int by_name(const void *left, const void *right)
{
    return strcmp(json_string(*(cJSON *const *)left, "name"),
                  json_string(*(cJSON *const *)right, "name"));
}

/* Returns an array, sorted by name. */
static cJSON *parse_listing(const struct buf *listing)
{
    AUTO_BUF struct buf found = {0};
    struct init_entry header;
    for (size_t at = 0; listing->length - at >= sizeof header; at += header.name_length) {
        memcpy(&header, listing->data + at, sizeof header);
        at += sizeof header;
        if (header.name_length > listing->length - at)
            break;
        cJSON *entry = json_object();
        json_add_owned(entry, "name", string_copy_n(listing->data + at, header.name_length));
        json_add_string(entry, "type", tree_type_name(header.mode));
        json_add_integer(entry, "size", header.size);
        json_add_integer(entry, "mode", header.mode & 07777);
        json_add_integer(entry, "modifiedMs", header.modified);
        buf_add(&found, &entry, sizeof(void *));
    }
    cJSON **entries = (cJSON **)found.data;
    size_t count = found.length / sizeof(void *);
    cJSON *sorted = json_array();
    array_sort(entries, count, sizeof(void *), by_name);
    for (size_t i = 0; i < count; i++)
        json_add(sorted, NULL, entries[i]);
    return sorted;
}

static int stat_file(struct api_call *call, void *args, struct err *err)
{
    AUTO_OPERATION struct operation operation = {"stat", .take = take_listing};
    if (operate(call, args, &operation, err) < 0)
        return -1;
    AUTO_JSON cJSON *entries = parse_listing(&operation.listing);
    if (!entries->child)
        return err_set(err, ERR_SYSTEM, "Try again.", "the sandbox gave no answer");
    json_release(&call->result);
    call->result = cJSON_DetachItemFromArray(entries, 0);
    return 0;
}

static int read_directory(struct api_call *call, void *args, struct err *err)
{
    AUTO_OPERATION struct operation operation = {"entries", .take = take_listing};
    if (operate(call, args, &operation, err) < 0)
        return -1;
    json_add(call->result, "entries", parse_listing(&operation.listing));
    return 0;
}

static int make_directory(struct api_call *call, void *args, struct err *err)
{
    AUTO_OPERATION struct operation operation = {.name = "mkdir"};
    return operate(call, args, &operation, err);
}

static int remove_file(struct api_call *call, void *opaque, struct err *err)
{
    const struct file_args *args = opaque;
    AUTO_OPERATION struct operation operation = {"remove",
                                                 .detail = args->recursive ? "recursive" : NULL};
    return operate(call, args, &operation, err);
}

static int give_tree(struct flow *flow, const struct piece *piece, struct buf *bytes,
                     struct err *err)
{
    return tree_encode(&((struct operation *)flow->state)->tree, piece, bytes, err);
}

static int upload(struct api_call *call, void *args, struct err *err)
{
    AUTO_OPERATION struct operation operation = {"unpack", .encode = give_tree};
    return operate(call, args, &operation, err);
}

static int take_tree(struct flow *flow, const char *data, size_t length, struct err *err)
{
    return tree_decode(&((struct operation *)flow->state)->tree, flow->call, data, length, err);
}

static int download(struct api_call *call, void *args, struct err *err)
{
    AUTO_OPERATION struct operation operation = {"pack", .take = take_tree};
    if (operate(call, args, &operation, err) < 0 || tree_check_whole(&operation.tree, err) < 0)
        return -1;
    json_add_strings(call->result, "skipped", &operation.tree.skipped);
    return 0;
}

#define ON_FILE(table) METHOD_ON_SANDBOX, TAKES(table, struct file_args)

const struct method file_methods[] = {
    {"read", read_file, ON_FILE(path_args)},
    {"write", write_file, ON_FILE(write_args)},
    {"stat", stat_file, ON_FILE(path_args), .result = stat_result},
    {"readdir", read_directory, ON_FILE(path_args), .result = readdir_result},
    {"mkdir", make_directory, ON_FILE(path_args)},
    {"remove", remove_file, ON_FILE(remove_args)},
    {"upload", upload, ON_FILE(path_args)},
    {"download", download, ON_FILE(path_args), .result = download_result},
    {0},
};
