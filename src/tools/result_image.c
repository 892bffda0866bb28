/* The images of a result. A model's API refuses a whole conversation for one that is mislabelled
 * or too large, so each is judged by its own header first. */
#include <inttypes.h>
#include <string.h>

#include "cowfold/base/text.h"
#include "cowfold/tools/result.h"

#define SIDE_MOST 8000
#define IMAGES_MOST 20
#define HEADER_SIZE 30 /* all that is read of any format but JPEG */

static int64_t big_endian(const unsigned char *at, int bytes)
{
    int64_t value = 0;
    for (int i = 0; i < bytes; i++)
        value = value << 8 | at[i];
    return value;
}

static int64_t little_endian(const unsigned char *at, int bytes)
{
    int64_t value = 0;
    while (bytes-- > 0)
        value = value << 8 | at[bytes];
    return value;
}

/* The size is in the segment that starts a frame: C0 to CF, less three that are tables. */
static struct picture read_jpeg(const unsigned char *data, size_t length)
{
    for (size_t at = 2; at + 9 <= length && data[at] == 0xff;) {
        unsigned char kind = data[at + 1];
        if (kind >> 4 == 0xc && kind != 0xc4 && kind != 0xc8 && kind != 0xcc)
            return (struct picture){"image/jpeg", big_endian(data + at + 7, 2),
                                    big_endian(data + at + 5, 2)};
        at += kind == 0xff ? 1 : 2 + (size_t)big_endian(data + at + 2, 2);
    }
    return (struct picture){0};
}

static struct picture read_webp(const unsigned char header[HEADER_SIZE])
{
    int64_t bits = little_endian(header + 21, 4);
    if (header[15] == 'L')
        return (struct picture){"image/webp", (bits & 0x3fff) + 1, (bits >> 14 & 0x3fff) + 1};
    if (header[15] == 'X')
        return (struct picture){"image/webp", little_endian(header + 24, 3) + 1,
                                little_endian(header + 27, 3) + 1};
    return (struct picture){"image/webp", little_endian(header + 26, 2) & 0x3fff,
                            little_endian(header + 28, 2) & 0x3fff};
}

static struct picture read_picture(const char *data, size_t length)
{
    unsigned char header[HEADER_SIZE] = {0};
    if (length > 0)
        memcpy(header, data, length < sizeof header ? length : sizeof header);
    if (memcmp(header, "\x89PNG\r\n\x1a\n\0\0\0\rIHDR", 16) == 0)
        return (struct picture){"image/png", big_endian(header + 16, 4),
                                big_endian(header + 20, 4)};
    if (memcmp(header, "GIF87a", 6) == 0 || memcmp(header, "GIF89a", 6) == 0)
        return (struct picture){"image/gif", little_endian(header + 6, 2),
                                little_endian(header + 8, 2)};
    if (memcmp(header, "RIFF", 4) == 0 && memcmp(header + 8, "WEBPVP8", 7) == 0)
        return read_webp(header);
    if (memcmp(header, "\xff\xd8", 2) == 0)
        return read_jpeg((const unsigned char *)data, length);
    return (struct picture){0};
}

int result_add_image(struct tool_call *call, const char *data, size_t length,
                     struct picture *picture, struct err *err)
{
    const struct picture found = read_picture(data, length);
    AUTO_BUF struct buf encoded = {0};
    if (!found.width || !found.height)
        return err_set(err, ERR_ARGUMENT, "Convert it to one of them, or read it with read_file.",
                       "it is not a PNG, JPEG, GIF or WebP image");
    if (found.width > SIDE_MOST || found.height > SIDE_MOST)
        return err_set(err, ERR_ARGUMENT, "Scale it down, or crop it.",
                       "it is %" PRId64 " by %" PRId64 " pixels, and clients take %d by %d",
                       found.width, found.height, SIDE_MOST, SIDE_MOST);
    if (length > RESULT_IMAGE_BYTES)
        return err_set(err, ERR_ARGUMENT, "Scale it down, or save it as a JPEG.",
                       "it is over the 3.75 MiB that clients take");
    if (call->images.bytes + length > RESULT_IMAGE_BYTES || call->images.count == IMAGES_MOST)
        return err_set(err, ERR_ARGUMENT, "Save it to a file, and call view_image.",
                       "one result holds %d images, of 3.75 MiB in all", IMAGES_MOST);
    text_base64_encode(&encoded, data, length);
    cJSON *block = json_add(call->images.blocks, NULL, json_object());
    json_add_string(block, "type", "image");
    json_add_string(block, "mimeType", found.type);
    json_add_string(block, "data", encoded.data);
    call->images.bytes += length;
    call->images.count++;
    if (picture)
        *picture = found;
    return 0;
}
