/* view_image. */
#include "cowfold/layer/tree_stream.h"
#include "cowfold/tools/result.h"
#include "files.h"

#define FRAMING_ROOM 65536

struct view_args {
    char *sandbox;
    char *path;
};

static const struct arg view_args[] = {
    SANDBOX_ARG(struct view_args),
    {ARG("path", ARG_STRING, struct view_args, path), .flags = ARG_REQUIRED,
     .help = "Relative to /workspace, or any absolute path in the sandbox."},
    {0},
};

static const struct field view_result[] = {
    {"path", FIELD_STRING, false, NULL},    {"mimeType", FIELD_STRING, false, NULL},
    {"size", FIELD_INTEGER, false, NULL},   {"width", FIELD_INTEGER, false, NULL},
    {"height", FIELD_INTEGER, false, NULL}, {0},
};

/* Leaves the file's bytes in capture->out, or more than a result holds if it is too large. */
static int fetch(const struct tool_call *call, const char *id, const char *path,
                 struct capture *capture, struct err *err)
{
    AUTO_STRV struct strv follow = {0};
    strv_add(&follow, "follow");
    capture->limit = RESULT_IMAGE_BYTES + FRAMING_ROOM;
    if (files_run(call, id, "send", path, &follow, capture, err) < 0) {
        if (capture->result.failure.step != STEP_FILE)
            return -1;
        errno = (int)capture->result.failure.error;
        if (errno != ENXIO)
            return err_errno(err, "Check the file and its directory with `ls -l`.",
                             "cannot view '%.300s'", path);
    }
    ssize_t length = tree_stream_unpack_file(capture->out.data, capture->out.length);
    if (length < 0)
        return err_set(err, ERR_ARGUMENT, "Name an image file.", "'%.300s' is not a regular file",
                       path);
    if (!capture->truncated)
        buf_truncate(&capture->out, (size_t)length);
    return 0;
}

static int view_image(struct tool_call *call, void *opaque, struct err *err)
{
    const struct view_args *args = opaque;
    AUTO_CAPTURE struct capture capture = {0};
    struct picture picture;
    AUTO_FREE char *id = session_sandbox(call, args->sandbox, err);
    if (!id || fetch(call, id, args->path, &capture, err) < 0)
        return -1;
    if (result_add_image(call, capture.out.data, capture.out.length, &picture, err) < 0)
        return err_prefix(err, "cannot view '%.300s'", args->path);
    json_add_string(call->result, "path", args->path);
    json_add_string(call->result, "mimeType", picture.type);
    json_add_integer(call->result, "size", (int64_t)capture.out.length);
    json_add_integer(call->result, "width", picture.width);
    json_add_integer(call->result, "height", picture.height);
    return 0;
}

const struct tool image_tools[] = {
    {"view_image",
     "Look at a PNG, JPEG, GIF or WebP file, such as a plot or a screenshot, of up to 3.75 MiB and "
     "8000 pixels a side.",
     TOOL_READ_ONLY, view_args, sizeof(struct view_args), view_result, view_image},
    {0},
};
