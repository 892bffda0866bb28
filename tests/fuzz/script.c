#include "script.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../../rootfs-tools/layer/digest.h"

#define BLOCK 512
#define NAME_SIZE 100

enum field {
    FIELD_MODE = 100,
    FIELD_SIZE = 124,
    FIELD_CHECKSUM = 148,
    FIELD_TYPE = 156,
    FIELD_LINK = 157,
    FIELD_MAGIC = 257,
};

struct writer {
    struct buf *tar;
    size_t header; /* where the latest starts */
    size_t count;
    struct {
        size_t start;
        size_t length;
    } contents[10];
};

static void expand(const struct writer *writer, struct input text, struct buf *out)
{
    buf_reserve(out, 0);
    while (text.length) {
        char letter = (char)input_byte(&text);
        char digest[DIGEST_SIZE];
        if ((letter != '$' && letter != '#') || !text.length ||
            !isdigit((unsigned char)*text.data)) {
            buf_add_char(out, (char)(letter == '|' ? '\n' : letter));
            continue;
        }
        size_t member = (size_t)input_byte(&text) - '0';
        size_t length = writer->contents[member].length;
        if (letter == '#') {
            buf_format(out, "%zu", length);
            continue;
        }
        digest_of(writer->tar->data + writer->contents[member].start, length, digest);
        buf_add_string(out, digest + strlen(DIGEST_PREFIX));
    }
}

static void count_records(struct buf *text)
{
    AUTO_BUF struct buf records = *text;
    *text = (struct buf){0};
    for (struct input rest = {records.data, records.length}; rest.length;) {
        struct input record = input_until(&rest, "\n");
        buf_format(text, "%06zu ", record.length + strlen("000000 \n"));
        buf_add(text, record.data, record.length);
        buf_add_char(text, '\n');
    }
}

static void seal(char *header)
{
    unsigned sum = 0;
    memset(header + FIELD_CHECKSUM, ' ', 8);
    for (size_t i = 0; i < BLOCK; i++)
        sum += (unsigned char)header[i];
    snprintf(header + FIELD_CHECKSUM, 7, "%06o", sum);
}

static void add_zeros(struct buf *tar, size_t length)
{
    memset(buf_reserve(tar, length), 0, length);
    buf_commit(tar, length);
}

static void add_member(struct writer *writer, char type, struct input name, struct input line)
{
    AUTO_BUF struct buf path = {0};
    AUTO_BUF struct buf text = {0};
    bool is_link = type == '1' || type == '2';
    expand(writer, line, &text);
    if (type == 'x' || type == 'g')
        count_records(&text);
    size_t length = is_link ? 0 : text.length;
    writer->header = writer->tar->length;
    add_zeros(writer->tar, BLOCK);
    if (writer->count < COUNT(writer->contents)) {
        writer->contents[writer->count].start = writer->tar->length;
        writer->contents[writer->count++].length = length;
    }
    buf_add(writer->tar, text.data, length);
    add_zeros(writer->tar, -length % BLOCK);
    expand(writer, name, &path);

    char *header = writer->tar->data + writer->header;
    snprintf(header, NAME_SIZE, "%s", path.data);
    snprintf(header + FIELD_MODE, 8, "%07o", type == '5' ? 0750 : 0640);
    snprintf(header + FIELD_SIZE, 12, "%011o", (unsigned)length);
    header[FIELD_TYPE] = type;
    snprintf(header + FIELD_LINK, NAME_SIZE, "%s", is_link ? text.data : "");
    memcpy(header + FIELD_MAGIC, "ustar\00000", 9);
    seal(header);
}

static void overwrite(const struct writer *writer, struct input offset, struct input bytes)
{
    AUTO_FREE char *digits = input_text(&offset, " ");
    size_t at = strtoul(digits, NULL, 10) % BLOCK;
    char *header = writer->tar->data + writer->header;
    memcpy(header + at, bytes.data, bytes.length < BLOCK - at ? bytes.length : BLOCK - at);
    seal(header);
}

void script_to_tar(struct input script, struct buf *tar)
{
    struct writer writer = {.tar = tar};
    buf_reserve(tar, 0);
    while (script.length) {
        struct input line = input_until(&script, "\n");
        char type = (char)input_byte(&line);
        input_byte(&line);
        struct input name = input_until(&line, " ");
        if (type != '@')
            add_member(&writer, type, name, line);
        else if (writer.count)
            overwrite(&writer, name, line);
    }
    add_zeros(tar, (size_t)2 * BLOCK);
}
