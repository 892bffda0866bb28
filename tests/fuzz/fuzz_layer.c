/* Layers. Each part of the input is a script (script.h) for one, unpacked over those before it. The
 * kernel's overlayfs then says what a sandbox would see. An input that starts as gzip, zstd or xz
 * does goes to the decompressor instead. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/xattr.h>
#include <unistd.h>
#include <zlib.h>

#include "../../rootfs-tools/layer/pack.h"
#include "../../rootfs-tools/layer/tar.h"
#include "../../rootfs-tools/layer/unpack.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/file.h"
#include "cowfold/base/path.h"
#include "scratch.h"
#include "script.h"

#define LAYERS_MAX 4
#define BYTES_MAX (64 * KIB)

/* In place of the threads that decompress and hash. */
struct stream {
    struct input rest;
};

ssize_t __wrap_stream_next(struct stream *stream, const void **block, struct err *err);
int __wrap_fsetxattr(int fd, const char *name, const void *value, size_t size, int flags);
int __real_fsetxattr(int fd, const char *name, const void *value, size_t size, int flags);

ssize_t __wrap_stream_next(struct stream *stream, const void **block, struct err *err)
{
    size_t length = stream->rest.length < 1000 ? stream->rest.length : 1000;
    (void)err;
    *block = stream->rest.data;
    stream->rest = (struct input){stream->rest.data + length, stream->rest.length - length};
    return (ssize_t)length;
}

/* overlayfs takes orders from its own attributes, so only the unpacker may choose them. */
int __wrap_fsetxattr(int fd, const char *name, const void *value, size_t size, int flags)
{
    struct stat status;
    if (text_equal(name, "user.overlay.opaque"))
        REQUIRE(fstat(fd, &status) == 0 && S_ISDIR(status.st_mode));
    else if (text_after(name, "user.overlay."))
        REQUIRE(text_after(name, "user.overlay.cowfold."));
    else
        REQUIRE(text_after(name, "user.") || text_equal(name, "security.capability"));
    return __real_fsetxattr(fd, name, value, size, flags);
}

void fuzz_prepare(void)
{
    if (setxattr(SCRATCH, "user.probe", "", 0, 0) < 0)
        REQUIRE(!"tmpfs has extended attributes, as it does from Linux 6.6");
}

static void check_gzip(struct input input, const unsigned char *ours, size_t length)
{
    static unsigned char theirs[BYTES_MAX];
    z_stream zlib = {.next_in = (unsigned char *)input.data,
                     .avail_in = (unsigned)input.length,
                     .next_out = theirs,
                     .avail_out = sizeof theirs};
    REQUIRE(inflateInit2(&zlib, 16 + MAX_WBITS) == Z_OK);
    if (inflate(&zlib, Z_FINISH) == Z_STREAM_END)
        REQUIRE(zlib.total_out <= length && memcmp(ours, theirs, zlib.total_out) == 0);
    inflateEnd(&zlib);
}

static void decompress(struct input input)
{
    static unsigned char out[BYTES_MAX];
    AUTO_CLOSE int fd = fuzz_file(input.data, input.length);
    AUTO_DECOMPRESSOR struct decompressor *decompressor = decompressor_new(fd);
    struct err err;
    ssize_t got = decompressor_read(decompressor, out, sizeof out, &err);
    if (got < 0)
        fuzz_check_error(&err);
    else
        check_gzip(input, out, (size_t)got);
}

/* Returns the new directory, or -1 if the layer is refused. */
static int unpack(const struct buf *tar, const char *name, const int *lowers, size_t count,
                  struct lower_index *index, int64_t room)
{
    AUTO_FREE char *path = path_join(INSIDE, name);
    AUTO_CLOSE int root = scratch_directory(AT_FDCWD, path);
    struct unpack unpack = {lowers,        count, 1, 1, .bytes_left = room, .files_left = room / 64,
                            .index = index};
    struct err err;
    int result = unpack_layer(&unpack, &(struct stream){{tar->data, tar->length}}, root, &err);
    scratch_check_canary();
    if (result == 0)
        return fd_take(&root);
    fuzz_check_error(&err);
    return -1;
}

/* Mounts `top` over the first `count` layers, and returns its root. */
static int stack(const char *top, size_t count)
{
    AUTO_BUF struct buf lowers = {0};
    buf_format(&lowers, INSIDE "/%s", top);
    while (count > 0)
        buf_format(&lowers, ":" INSIDE "/%zu", --count);
    buf_add_string(&lowers, ":" OUTSIDE "/dir");
    AUTO_CLOSE int context = fsopen("overlay", FSOPEN_CLOEXEC);
    REQUIRE(fsconfig(context, FSCONFIG_SET_FLAG, "userxattr", NULL, 0) == 0);
    REQUIRE(fsconfig(context, FSCONFIG_SET_STRING, "lowerdir", lowers.data, 0) == 0);
    REQUIRE(fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0) == 0);
    return fsmount(context, FSMOUNT_CLOEXEC, MOUNT_ATTR_RDONLY);
}

/* Nothing undoes a layer's last entry: a file is there, and a whiteout among its like has worked.
 */
static void check_last_entry(int merged, struct input script)
{
    struct input line = {"", 0};
    struct stat status;
    bool only_whiteouts = true;
    while (script.length) {
        line = input_until(&script, "\n");
        if (line.length < 2 || line.data[0] < '0' || line.data[0] > '6' || line.length > 90)
            return;
        AUTO_FREE char *name = input_text(&(struct input){line.data + 2, line.length - 2}, " ");
        only_whiteouts &= text_after(path_name(name), TAR_WHITEOUT) != NULL;
    }
    char type = (char)input_byte(&line);
    input_byte(&line);
    AUTO_FREE char *given = input_text(&line, " ");
    AUTO_FREE char *path = tar_clean_path(given);
    char *mark = path ? strstr(path, TAR_WHITEOUT) : NULL;
    if (type != '0' || !path || !*path || strpbrk(given, "$#|") || text_ends_with(given, "/"))
        return;
    if (!mark) {
        REQUIRE(path_status(merged, path, &status) == 0 ? S_ISREG(status.st_mode)
                                                        : errno != ENOENT);
    } else if (only_whiteouts && mark == path_name(path)) {
        memmove(mark, mark + strlen(TAR_WHITEOUT), strlen(mark) - strlen(TAR_WHITEOUT) + 1);
        REQUIRE(path_status(merged, path, &status) < 0);
    }
}

/* An exported layer, imported again over the same layers, shows the same. */
static void check_export(const int *layers, size_t top, const struct buf *shown)
{
    AUTO_CLOSE int packed = fuzz_file("", 0);
    AUTO_BUF struct buf tar = {0};
    AUTO_BUF struct buf again = {0};
    struct err err;
    /* Through a link, a directory can get a name that no layer may hold. */
    if (strstr(buf_text(shown), TAR_WHITEOUT))
        return;
    const struct pack pack = {layers, top + 1, 1, &(struct pack_counts){0}, NULL};
    REQUIRE(pack_layer(&pack, packed, &err) == 0);
    REQUIRE(lseek(packed, 0, SEEK_SET) == 0 && file_read_fd(packed, "", GIB, &tar, &err) == 0);
    AUTO_LOWER_INDEX struct lower_index *index = lower_index_new();
    AUTO_CLOSE int root = unpack(&tar, "again", layers, top, index, GIB);
    REQUIRE(root >= 0);
    AUTO_CLOSE int merged = stack("again", top);
    scratch_describe(merged, &again);
    REQUIRE(text_equal(again.data, shown->data));
}

static void check_layers(const int *layers, size_t top, struct input script)
{
    AUTO_BUF struct buf shown = {0};
    AUTO_CLOSE int merged = stack((char[]){(char)('0' + top), '\0'}, top);
    scratch_describe(merged, &shown);
    check_last_entry(merged, script);
    check_export(layers, top, &shown);
}

void fuzz_one(struct input *input)
{
    int layers[LAYERS_MAX];
    size_t count = 0;
    if (input->length >= DECOMPRESS_MAGIC_SIZE &&
        decompress_is_needed((const unsigned char *)input->data))
        return decompress(*input);
    AUTO_LOWER_INDEX struct lower_index *index = lower_index_new();
    scratch_reset();
    while (input->length && count < LAYERS_MAX) {
        AUTO_BUF struct buf tar = {0};
        struct input script = input_part(input);
        script_to_tar(script, &tar);
        layers[count] =
            unpack(&tar, (char[]){(char)('0' + count), '\0'}, layers, count, index, BYTES_MAX);
        if (layers[count] < 0)
            break;
        if (!input->length)
            check_layers(layers, count, script);
        count++;
    }
    while (count > 0)
        close(layers[--count]);
}
