#include "tree.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "cowfold/base/text.h"
#include "cowfold/layer/tree_stream.h"

#define SKIPPED_MOST 4096

_Static_assert(API_CHUNK == TREE_STREAM_CHUNK, "a piece is passed on as one chunk");

void tree_done(struct tree *tree)
{
    strv_done(&tree->open);
    buf_done(&tree->unread);
    strv_done(&tree->skipped);
}

const char *tree_type_name(unsigned mode)
{
    return S_ISREG(mode) ? "file" : S_ISDIR(mode) ? "directory" : S_ISLNK(mode) ? "link" : "other";
}

static const char *innermost(const struct tree *tree)
{
    return tree->open.count ? tree->open.items[tree->open.count - 1] : NULL;
}

static bool is_plain(const char *name)
{
    return *name && strlen(name) <= NAME_MAX && !strchr(name, '/') && !text_equal(name, ".") &&
           !text_equal(name, "..") && !strstr(name, JSON_NUL);
}

/* From a client */

static void add_chunk(struct buf *stream, const char *data, size_t length)
{
    buf_add(stream, &(uint32_t){(uint32_t)length}, sizeof(uint32_t));
    buf_add(stream, data, length);
}

void tree_encode_bytes(const struct piece *piece, struct buf *stream)
{
    if (piece->bytes.length)
        add_chunk(stream, piece->bytes.data, piece->bytes.length);
    if (piece->end)
        add_chunk(stream, "", 0);
}

/* Ends all that is open inside `parent`; with NULL, everything. */
static void leave(struct tree *tree, const char *parent, struct buf *stream)
{
    if (tree->in_file)
        add_chunk(stream, "", 0);
    tree->in_file = false;
    while (tree->open.count && !text_equal(innermost(tree), parent)) {
        free(strv_pop(&tree->open));
        buf_add(stream, &(struct tree_stream_header){0}, sizeof(struct tree_stream_header));
    }
}

static int refuse_entry(const char *path, const char *why, struct err *err)
{
    return err_set(err, ERR_ARGUMENT, "See FOLDERS in cowfold-api(7).", "the entry '%.300s' %s",
                   path ? path : "", why);
}

static int encode_entry(struct tree *tree, const cJSON *entry, struct buf *stream, struct err *err)
{
    const char *path = json_string(entry, "path");
    const char *type = json_string(entry, "type");
    const char *target = json_string(entry, "target");
    uint32_t kind = text_equal(type, "file")        ? S_IFREG
                    : text_equal(type, "directory") ? S_IFDIR
                    : text_equal(type, "link")      ? S_IFLNK
                                                    : 0;
    if (!path || !kind ||
        (kind == S_IFLNK && (!target || strlen(target) >= PATH_MAX || strstr(target, JSON_NUL))))
        return refuse_entry(path, "lacks a valid path, type or target", err);
    const char *slash = strrchr(path, '/');
    const char *name = !tree->begun ? "top" : slash ? slash + 1 : path;
    AUTO_FREE char *parent = string_copy_n(path, slash ? (size_t)(slash - path) : 0);
    if (tree->begun ? slash == path || !is_plain(name) || !strv_contains(&tree->open, parent)
                    : *path != '\0')
        return refuse_entry(path, "is not a name in a directory that came before it", err);
    leave(tree, parent, stream);
    const struct tree_stream_header header = {
        kind | (uint32_t)(json_integer(entry, "mode", kind == S_IFDIR ? 0755 : 0644) & 0777),
        (uint32_t)strlen(name), 0, UTIME_NOW};
    buf_add(stream, &header, sizeof header);
    buf_add_string(stream, name);
    if (kind == S_IFLNK)
        add_chunk(stream, target, strlen(target));
    if (kind == S_IFDIR)
        strv_add(&tree->open, path);
    tree->in_file = kind == S_IFREG;
    tree->begun = true;
    return 0;
}

int tree_encode(struct tree *tree, const struct piece *piece, struct buf *stream, struct err *err)
{
    if (piece->entry && encode_entry(tree, piece->entry, stream, err) < 0)
        return -1;
    if (!tree->begun || (piece->bytes.length && !tree->in_file))
        return refuse_entry("", "of a file must come before its bytes", err);
    if (piece->bytes.length)
        add_chunk(stream, piece->bytes.data, piece->bytes.length);
    if (piece->end)
        leave(tree, NULL, stream);
    return 0;
}

/* From a sandbox. Each of these returns the size of the record at the start of `data`, having sent
 * it on, or 0 if that is not all there yet. */

static int garbled(struct err *err)
{
    return err_set(err, ERR_SYSTEM, "Try again when the sandbox is idle.",
                   "the copy was cut short or garbled");
}

static ssize_t measure_chunk(const char *data, size_t length, struct err *err)
{
    uint32_t count;
    if (length < sizeof count)
        return 0;
    memcpy(&count, data, sizeof count);
    if (count > TREE_STREAM_CHUNK)
        return garbled(err);
    return length < sizeof count + count ? 0 : (ssize_t)(sizeof count + count);
}

static ssize_t decode_bytes(struct tree *tree, struct api_call *call, const char *data,
                            size_t length, struct err *err)
{
    ssize_t size = measure_chunk(data, length, err);
    if (size <= 0)
        return size;
    size_t count = (size_t)size - sizeof(uint32_t);
    tree->in_file = count > 0;
    return count && api_call_output(call, NULL, NULL, data + sizeof(uint32_t), count, err) < 0
               ? -1
               : size;
}

static int send_entry(struct tree *tree, struct api_call *call, const char *name, uint32_t mode,
                      const char *target, struct err *err)
{
    const char *parent = innermost(tree);
    AUTO_FREE char *path =
        parent ? string_format("%s%s%s", parent, *parent ? "/" : "", name) : string_copy("");
    if (!text_is_utf8(path, strlen(path)) || (target && !text_is_utf8(target, strlen(target))))
        return err_set(err, ERR_UNSUPPORTED, "Rename it, or copy an archive of the folder.",
                       "the name or target of '%.300s' is not UTF-8", path);
    if (!is_plain(name) || (tree->begun && !parent) || tree->open.count > TREE_STREAM_DEPTH_MAX)
        return garbled(err);
    tree->begun = true;
    tree->in_file = S_ISREG(mode);
    if (S_ISDIR(mode))
        strv_add(&tree->open, path);
    if (!S_ISREG(mode) && !S_ISDIR(mode) && !S_ISLNK(mode)) {
        if (tree->skipped.count < SKIPPED_MOST)
            strv_add(&tree->skipped, path);
        return 0;
    }
    AUTO_JSON cJSON *entry = json_object();
    json_add_string(entry, "path", path);
    json_add_string(entry, "type", tree_type_name(mode));
    json_add_integer(entry, "mode", mode & 0777);
    json_add_string(entry, "target", target);
    return api_call_output(call, NULL, entry, "", 0, err);
}

static ssize_t decode_entry(struct tree *tree, struct api_call *call, const char *data,
                            size_t length, struct err *err)
{
    struct tree_stream_header header;
    if (length < sizeof header)
        return 0;
    memcpy(&header, data, sizeof header);
    if (header.name_length > NAME_MAX || (!header.mode && !tree->open.count))
        return garbled(err);
    size_t size = sizeof header + header.name_length;
    if (length < size)
        return 0;
    if (!header.mode) {
        free(strv_pop(&tree->open));
        return (ssize_t)size;
    }
    ssize_t link = S_ISLNK(header.mode) ? measure_chunk(data + size, length - size, err) : 0;
    if (S_ISLNK(header.mode) && link <= 0)
        return link;
    AUTO_FREE char *name = string_copy_n(data + sizeof header, header.name_length);
    AUTO_FREE char *target =
        link ? string_copy_n(data + size + sizeof(uint32_t), (size_t)link - sizeof(uint32_t))
             : NULL;
    return send_entry(tree, call, name, header.mode, target, err) < 0 ? -1 : (ssize_t)size + link;
}

int tree_decode(struct tree *tree, struct api_call *call, const char *data, size_t length,
                struct err *err)
{
    struct buf *unread = &tree->unread;
    size_t used = 0;
    ssize_t size;
    buf_add(unread, data, length);
    while ((size = (tree->in_file ? decode_bytes : decode_entry)(tree, call, unread->data + used,
                                                                 unread->length - used, err)) > 0)
        used += (size_t)size;
    buf_drop_front(unread, used);
    return (int)size;
}

int tree_check_whole(const struct tree *tree, struct err *err)
{
    return !tree->begun || tree->in_file || tree->open.count || tree->unread.length ? garbled(err)
                                                                                    : 0;
}
