#include "cowfold/git/git_patch.h"

#include <openssl/sha.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "cowfold/base/libcrypto.h"
#include "cowfold/base/text.h"
#include "line_diff.h"

#define STORED_BLOCK_MAX 65535
#define LINE_BYTES 52

static const struct git_blob nothing = {0};

static void add_name(struct buf *out, const char *prefix, const char *path)
{
    bool plain = true;
    for (const char *at = path; *at; at++)
        plain &= (unsigned char)*at > ' ' && (unsigned char)*at < 0x7f && !strchr("\"\\", *at);
    buf_add_string(out, plain ? "" : "\"");
    buf_add_string(out, prefix);
    for (const char *at = path; *at; at++) {
        unsigned char byte = (unsigned char)*at;
        if (byte == '"' || byte == '\\')
            buf_add_char(out, '\\');
        if (byte < ' ' || byte >= 0x7f)
            buf_format(out, "\\%03o", byte);
        else
            buf_add_char(out, *at);
    }
    buf_add_string(out, plain ? "" : "\"");
}

static void add_header(struct buf *out, const char *path, mode_t before, mode_t after)
{
    buf_add_string(out, "diff --git ");
    add_name(out, "a/", path);
    buf_add_char(out, ' ');
    add_name(out, "b/", path);
    buf_add_char(out, '\n');
    if (!before)
        buf_format(out, "new file mode %06o\n", after);
    else if (!after)
        buf_format(out, "deleted file mode %06o\n", before);
    else if (before != after)
        buf_format(out, "old mode %06o\nnew mode %06o\n", before, after);
}

static void add_side(struct buf *out, const char *marker, const char *prefix, const char *path,
                     const struct git_blob *blob)
{
    buf_add_string(out, marker);
    add_name(out, blob->mode ? prefix : "", blob->mode ? path : "/dev/null");
    buf_add_char(out, '\n');
}

/* The one hunk that adds or removes a whole text, which needs no comparison. */
static void add_whole(struct buf *out, char sign, const struct buf *text)
{
    AUTO_BUF struct buf lines = {0};
    size_t count = 0;
    for (const char *line = text->data; *line; count++) {
        size_t length = strcspn(line, "\n");
        buf_add_char(&lines, sign);
        buf_add(&lines, line, length);
        buf_add_string(&lines, line[length] ? "\n" : "\n\\ No newline at end of file\n");
        line += length + (line[length] != '\0');
    }
    buf_format(out, sign == '+' ? "@@ -0,0 +1,%zu @@\n" : "@@ -1,%zu +0,0 @@\n", count);
    buf_add(out, lines.data, lines.length);
}

/* A zlib stream of stored blocks (RFC 1950 and 1951), which needs no compressor. */
static void wrap_in_zlib(struct buf *out, const struct buf *content)
{
    const unsigned char *data = (const unsigned char *)buf_text(content);
    uint32_t low = 1, high = 0;
    buf_add(out, "\x78\x01", 2);
    size_t at = 0;
    do {
        size_t size = content->length - at;
        bool last = size <= STORED_BLOCK_MAX;
        size = last ? size : STORED_BLOCK_MAX;
        uint8_t header[] = {last, (uint8_t)size, (uint8_t)(size >> 8), (uint8_t)~size,
                            (uint8_t)(~size >> 8)};
        buf_add(out, header, sizeof header);
        buf_add(out, data + at, size);
        at += size;
    } while (at < content->length);
    for (size_t i = 0; i < content->length; i++) {
        low = (low + data[i]) % 65521;
        high = (high + low) % 65521;
    }
    uint8_t adler[] = {(uint8_t)(high >> 8), (uint8_t)high, (uint8_t)(low >> 8), (uint8_t)low};
    buf_add(out, adler, sizeof adler);
}

static void add_base85_line(struct buf *out, const unsigned char *data, size_t size)
{
    static const char digits[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
                                 "!#$%&()*+-;<=>?@^_`{|}~";
    buf_add_char(out, digits[9 + size]); /* A to Z, then a to z */
    for (size_t at = 0; at < size; at += 4) {
        uint32_t value = 0;
        char group[5];
        for (size_t i = at; i < at + 4; i++)
            value = value << 8 | (i < size ? data[i] : 0);
        for (size_t i = sizeof group; i-- > 0; value /= 85)
            group[i] = digits[value % 85];
        buf_add(out, group, sizeof group);
    }
    buf_add_char(out, '\n');
}

static char *object_name(const struct git_blob *blob, size_t digits, struct err *err)
{
    if (!blob->mode)
        return string_format("%0*d", (int)digits, 0);
    bool is_sha1 = digits == SHA1_HEX_LENGTH;
    int (*begin)(void *state) = libcrypto_find(is_sha1 ? "SHA1_Init" : "SHA256_Init", err);
    int (*add)(void *state, const void *data, size_t length) =
        libcrypto_find(is_sha1 ? "SHA1_Update" : "SHA256_Update", err);
    int (*end)(unsigned char *digest, void *state) =
        libcrypto_find(is_sha1 ? "SHA1_Final" : "SHA256_Final", err);
    if (!begin || !add || !end)
        return NULL;
    union {
        SHA_CTX sha1;
        SHA256_CTX sha256;
    } state;
    unsigned char digest[SHA256_DIGEST_LENGTH];
    AUTO_FREE char *header = string_format("blob %zu", blob->content.length);
    begin(&state);
    add(&state, header, strlen(header) + 1);
    add(&state, buf_text(&blob->content), blob->content.length);
    end(digest, &state);
    char *name = memory_new(digits + 1);
    for (size_t i = 0; i < digits / 2; i++)
        snprintf(name + 2 * i, 3, "%02x", digest[i]);
    return name;
}

static int add_binary(struct buf *out, const struct git_blob *before, const struct git_blob *after,
                      size_t digits, struct err *err)
{
    AUTO_FREE char *old_name = object_name(before, digits, err);
    AUTO_FREE char *new_name = old_name ? object_name(after, digits, err) : NULL;
    if (!new_name)
        return -1;
    buf_format(out, "index %s..%s\nGIT binary patch\nliteral %zu\n", old_name, new_name,
               after->content.length);
    AUTO_BUF struct buf stream = {0};
    wrap_in_zlib(&stream, &after->content);
    for (size_t at = 0; at < stream.length; at += LINE_BYTES)
        add_base85_line(out, (const unsigned char *)stream.data + at,
                        stream.length - at < LINE_BYTES ? stream.length - at : LINE_BYTES);
    buf_add_char(out, '\n');
    return 0;
}

static bool is_text(const struct buf *content)
{
    return strlen(buf_text(content)) == content->length &&
           text_is_utf8(buf_text(content), content->length);
}

bool git_patch_is_binary(const struct git_blob *before, const struct git_blob *after)
{
    return !is_text(&before->content) || !is_text(&after->content);
}

int git_patch_add(struct buf *out, const char *path, const struct git_blob *before,
                  const struct git_blob *after, size_t digits, struct err *err)
{
    const struct buf *old = &before->content;
    const struct buf *new = &after->content;
    bool same = old->length == new->length &&memcmp(buf_text(old), buf_text(new), old->length) == 0;
    if (same && before->mode == after->mode)
        return 0;
    /* Git writes a change of type as a removal and an addition, and that suits any link. */
    if (before->mode && after->mode && (S_ISLNK(before->mode) || S_ISLNK(after->mode))) {
        if (git_patch_add(out, path, before, &nothing, digits, err) < 0)
            return -1;
        return git_patch_add(out, path, &nothing, after, digits, err);
    }
    add_header(out, path, before->mode, after->mode);
    if (same)
        return 0;
    if (git_patch_is_binary(before, after))
        return add_binary(out, before, after, digits, err);
    add_side(out, "--- ", "a/", path, before);
    add_side(out, "+++ ", "b/", path, after);
    if (old->length > 0 && new->length > 0)
        line_diff(old, new, out);
    else
        add_whole(out, old->length ? '-' : '+', old->length ? old : new);
    return 0;
}
