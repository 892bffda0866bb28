/* write_file and read_file. */
#include <errno.h>
#include <string.h>

#include "cowfold/base/text.h"
#include "cowfold/tools/result.h"
#include "files.h"
#include "host_edits.h"

#define READ_MOST ((size_t)64 << 10)

struct write_args {
    char *sandbox;
    char *path;
    struct buf content;
    char *encoding;
    bool append;
};

static const struct arg write_args[] = {
    SANDBOX_ARG(struct write_args),
    PATH_ARG(struct write_args),
    {ARG("content", ARG_BYTES, struct write_args, content), .flags = ARG_REQUIRED | ARG_KEEP_EMPTY,
     .help = "What to write."},
    {ARG("encoding", ARG_STRING, struct write_args, encoding), .choices = CHOICES("utf8", "base64"),
     .fallback = "utf8", .help = "Of content."},
    {ARG("append", ARG_BOOL, struct write_args, append),
     .help = "Add to the end instead of replacing."},
    {0},
};

static const struct field write_result[] = {{"success", FIELD_BOOL, false, NULL},
                                            {"bytesWritten", FIELD_INTEGER, false, NULL},
                                            {"path", FIELD_STRING, false, NULL},
                                            {0}};

static int write_file(struct tool_call *call, void *opaque, struct err *err)
{
    const struct write_args *args = opaque;
    AUTO_BUF struct buf decoded = {0};
    bool base64 = text_equal(args->encoding, "base64");
    const struct buf *bytes = base64 ? &decoded : &args->content;
    if (base64 && !text_base64_decode(&decoded, args->content.data, args->content.length))
        return err_set(err, ERR_ARGUMENT, "Encode it again, or leave out encoding for text.",
                       "content is not valid base64");
    if (text_ends_with(args->path, "/"))
        return err_set(err, ERR_ARGUMENT, "Name a file in it.",
                       "the path '%.300s' names a directory", args->path);
    AUTO_FREE char *path = files_check_path(args->path, err);
    AUTO_FREE char *id = path ? session_sandbox(call, args->sandbox, err) : NULL;
    AUTO_FILES_TURN(turn);
    if (!id || files_await_turn(call, id, &turn, err) < 0 ||
        (!args->append && host_edits_check(call->session, path, err) < 0) ||
        files_write(&turn, path, bytes, args->append, NULL, err) < 0)
        return -1;
    json_add_bool(call->result, "success", true);
    json_add_integer(call->result, "bytesWritten", (int64_t)bytes->length);
    json_add_string(call->result, "path", path);
    return 0;
}

struct read_args {
    char *sandbox;
    char *path;
    int64_t offset;
    int64_t limit;
    int64_t byte_offset;
    char *encoding;
};

static const struct arg read_args[] = {
    SANDBOX_ARG(struct read_args),
    PATH_ARG(struct read_args),
    {ARG("offset", ARG_INTEGER, struct read_args, offset), .max = 1e15,
     .help = "The first line, counting from 0."},
    {ARG("limit", ARG_INTEGER, struct read_args, limit), .min = 1, .max = 1e15,
     .help = "The most lines."},
    {ARG("byteOffset", ARG_INTEGER, struct read_args, byte_offset), .max = 1e15,
     .help = "The first byte, instead of offset."},
    {ARG("encoding", ARG_STRING, struct read_args, encoding), .choices = CHOICES("utf8", "base64"),
     .help = "base64 forces that encoding."},
    {0},
};

static const struct field read_result[] = {
    {"path", FIELD_STRING, false, NULL},           {"size", FIELD_INTEGER, false, NULL},
    {"content", FIELD_PAGE, false, NULL},          {"encoding", FIELD_STRING, false, NULL},
    {"truncated", FIELD_BOOL, false, NULL},        {"nextOffset", FIELD_INTEGER, true, NULL},
    {"nextByteOffset", FIELD_INTEGER, true, NULL}, {0},
};

/* The length of at most `most` whole lines (0 is any number), and how many they are. */
static size_t measure_lines(const struct buf *data, int64_t most, int64_t *count)
{
    size_t length = 0;
    const char *newline;
    for (*count = 0; (!most || *count < most) &&
                     (newline = memchr(data->data + length, '\n', data->length - length));
         ++*count)
        length = (size_t)(newline - data->data) + 1;
    return length;
}

static void add_page(const struct tool_call *call, const struct read_args *args,
                     const struct init_read_header *header, struct buf *data)
{
    cJSON *result = call->result;
    size_t most_encoded = result_room(call) / 4 * 3;
    buf_truncate(data, result_page_length(call, data->data, data->length));
    int64_t lines;
    size_t whole_lines = measure_lines(data, args->limit, &lines);
    size_t length = args->limit && lines == args->limit ? whole_lines : data->length;
    bool cut = length == data->length && header->start + (int64_t)length < header->size;
    /* A page of text ends with a line if it can, and otherwise with a character. */
    size_t text_length = !cut    ? length
                         : lines ? whole_lines
                                 : text_whole_length(data->data, length);
    bool text = !text_equal(args->encoding, "base64") && text_is_utf8(data->data, text_length);
    AUTO_BUF struct buf encoded = {0};
    length = text ? text_length : length < most_encoded ? length : most_encoded;
    if (!text)
        text_base64_encode(&encoded, data->data, length);
    json_add_bytes(result, "content", text ? data->data : encoded.data,
                   text ? length : encoded.length);
    json_add_string(result, "encoding", text ? "utf8" : "base64");
    bool more = header->start + (int64_t)length < header->size;
    json_add_bool(result, "truncated", more);
    if (more && lines && length == whole_lines && !args->byte_offset)
        json_add_integer(result, "nextOffset", args->offset + lines);
    if (more)
        json_add_integer(result, "nextByteOffset", header->start + (int64_t)length);
}

static int read_file(struct tool_call *call, void *opaque, struct err *err)
{
    const struct read_args *args = opaque;
    struct init_read_header header = {0};
    AUTO_BUF struct buf data = {0};
    if (args->offset && args->byte_offset)
        return err_set(err, ERR_ARGUMENT, "Pass only one of them.",
                       "offset and byteOffset both say where to start");
    AUTO_FREE char *path = files_check_path(args->path, err);
    AUTO_FREE char *id = path ? session_sandbox(call, args->sandbox, err) : NULL;
    if (!id)
        return -1;
    /* First, so that an edit during the read counts as one after it. */
    struct host_version version = host_edits_peek(call->session, path);
    int result =
        files_read(call, id, path, args->byte_offset, args->offset, READ_MOST, &header, &data, err);
    /* A file that is not there cannot be read again. */
    if (result == 0 || err->number == ENOENT)
        host_edits_note_read(call->session, path, version);
    if (result < 0)
        return -1;
    json_add_string(call->result, "path", path);
    json_add_integer(call->result, "size", header.size);
    add_page(call, args, &header, &data);
    return 0;
}

const struct tool file_tools[] = {
    {"write_file",
     "Create or replace a file in /workspace, atomically, making its directories. To change part "
     "of a file, use edit_file. Fails if the user changed the file after you read it.",
     TOOL_CORE | TOOL_DESTRUCTIVE | TOOL_WRITES_ONE_FILE, write_args, sizeof(struct write_args),
     write_result, write_file},
    {"read_file",
     "Read up to 64 KiB of a file in /workspace: text, or base64 if it is not UTF-8. If truncated, "
     "go on from nextOffset or nextByteOffset.",
     TOOL_CORE | TOOL_READ_ONLY, read_args, sizeof(struct read_args), read_result, read_file},
    {0},
};
