#include "decompress.h"

#include <lzma.h>
#include <stdlib.h>
#include <string.h>
#include <zstd.h>
#include <zstd_errors.h>
#ifdef HAVE_ISAL
#include <isa-l/igzip_lib.h>
#else
#include <zlib.h>
#endif

#include "cowfold/base/fd.h"
#include "cowfold/base/text.h"

#define INPUT_SIZE (128 * KIB)
#define WINDOW_LOG_MAX 27 /* zstd's own default, which also covers xz -9 */
#define XZ_MEMORY_MAX ((1U << WINDOW_LOG_MAX) + MIB)

static const char window_too_large[] = "its window is larger than the limit of 128 MiB";

struct span {
    unsigned char *data;
    size_t length;
};

/* Moves what it can from the input to `out`, and notes whether the stream may end here. Returns
 * what is wrong, or NULL. */
typedef const char *step_function(struct decompressor *self, struct span *out);

struct decompressor {
    int fd;
    step_function *step;
    struct span in;
    int64_t consumed;
    bool drained; /* the descriptor has no more */
    bool whole;   /* at the end of a member or frame */
#ifdef HAVE_ISAL
    struct inflate_state gzip;
    struct isal_gzip_header header;
#else
    z_stream gzip;
#endif
    ZSTD_DCtx *zstd;
    lzma_stream xz;
    unsigned char buffer[INPUT_SIZE];
};

static void keep_last(struct span *span, size_t left)
{
    span->data += span->length - left;
    span->length = left;
}

static const char *step_plain(struct decompressor *self, struct span *out)
{
    size_t length = self->in.length < out->length ? self->in.length : out->length;
    memcpy(out->data, self->in.data, length);
    keep_last(&self->in, self->in.length - length);
    keep_last(out, out->length - length);
    return NULL;
}

/* These two return 1 at the end of a member, and -1 for damage. */
#ifdef HAVE_ISAL
static int inflate_some(struct decompressor *self)
{
    struct inflate_state *state = &self->gzip;
    if (self->whole) {
        isal_inflate_reset(state);
        state->crc_flag = ISAL_DEFLATE;
        isal_gzip_header_init(&self->header);
    }
    /* Left to itself, isal_inflate forgets a header that two reads divide. */
    if (state->crc_flag != ISAL_GZIP_NO_HDR_VER) {
        int outcome = isal_read_gzip_header(state, &self->header);
        if (outcome != ISAL_DECOMP_OK)
            return outcome == ISAL_END_INPUT ? 0 : -1;
        state->crc_flag = ISAL_GZIP_NO_HDR_VER;
    }
    if (isal_inflate(state) != ISAL_DECOMP_OK)
        return -1;
    return state->block_state == ISAL_BLOCK_FINISH;
}
#else
static int inflate_some(struct decompressor *self)
{
    z_stream *state = &self->gzip;
    if (self->whole &&
        (state->state ? inflateReset(state) : inflateInit2(state, 16 + MAX_WBITS)) != Z_OK)
        return -1;
    int outcome = inflate(state, Z_NO_FLUSH);
    return outcome == Z_STREAM_END ? 1 : outcome == Z_OK || outcome == Z_BUF_ERROR ? 0 : -1;
}
#endif

static const char *step_gzip(struct decompressor *self, struct span *out)
{
    /* tar pads what it compresses into a pipe with zeros. */
    while (self->whole && self->in.length > 0 && self->in.data[0] == 0)
        keep_last(&self->in, self->in.length - 1);
    if (self->whole && self->in.length == 0)
        return NULL;
    self->gzip.next_in = self->in.data;
    self->gzip.avail_in = (uint32_t)self->in.length;
    self->gzip.next_out = out->data;
    self->gzip.avail_out = (uint32_t)out->length;
    int outcome = inflate_some(self);
    /* After damage, ISA-L's count of the input that is left may be anything. */
    if (outcome < 0)
        return "the gzip data or its checksum is wrong";
    keep_last(&self->in, self->gzip.avail_in);
    keep_last(out, self->gzip.avail_out);
    self->whole = outcome == 1;
    return NULL;
}

static const char *step_zstd(struct decompressor *self, struct span *out)
{
    if (self->whole && self->in.length == 0)
        return NULL;
    if (!self->zstd) {
        self->zstd = memory_check(ZSTD_createDCtx());
        ZSTD_DCtx_setParameter(self->zstd, ZSTD_d_windowLogMax, WINDOW_LOG_MAX);
    }
    ZSTD_inBuffer from = {self->in.data, self->in.length, 0};
    ZSTD_outBuffer to = {out->data, out->length, 0};
    size_t outcome = ZSTD_decompressStream(self->zstd, &to, &from);
    keep_last(&self->in, from.size - from.pos);
    keep_last(out, to.size - to.pos);
    self->whole = outcome == 0;
    if (ZSTD_getErrorCode(outcome) == ZSTD_error_frameParameter_windowTooLarge)
        return window_too_large;
    return ZSTD_isError(outcome) ? ZSTD_getErrorName(outcome) : NULL;
}

static const char *step_xz(struct decompressor *self, struct span *out)
{
    if (self->whole && self->in.length == 0)
        return NULL;
    if (!self->xz.internal &&
        lzma_stream_decoder(&self->xz, XZ_MEMORY_MAX, LZMA_CONCATENATED) != LZMA_OK)
        return "xz is short of memory";
    self->xz.next_in = self->in.data;
    self->xz.avail_in = self->in.length;
    self->xz.next_out = out->data;
    self->xz.avail_out = out->length;
    lzma_ret outcome = lzma_code(&self->xz, self->drained ? LZMA_FINISH : LZMA_RUN);
    keep_last(&self->in, self->xz.avail_in);
    keep_last(out, self->xz.avail_out);
    self->whole = outcome == LZMA_STREAM_END;
    if (outcome == LZMA_MEMLIMIT_ERROR)
        return window_too_large;
    return self->whole || outcome == LZMA_OK || outcome == LZMA_BUF_ERROR
               ? NULL
               : "the xz data or its checksum is wrong";
}

static step_function *choose_step(const unsigned char magic[DECOMPRESS_MAGIC_SIZE])
{
    bool skippable_frame = (magic[0] & 0xf0) == 0x50 && memcmp(magic + 1, "\x2a\x4d\x18", 3) == 0;
    if (memcmp(magic, "\x1f\x8b\x08", 3) == 0)
        return step_gzip;
    if (memcmp(magic, "\x28\xb5\x2f\xfd", 4) == 0 || skippable_frame)
        return step_zstd;
    return memcmp(magic, "\3757zXZ", 6) == 0 ? step_xz : step_plain;
}

bool decompress_is_needed(const unsigned char magic[DECOMPRESS_MAGIC_SIZE])
{
    return choose_step(magic) != step_plain;
}

struct decompressor *decompressor_new(int fd)
{
    struct decompressor *self = memory_new(sizeof *self);
    self->fd = fd;
    self->whole = true;
    return self;
}

void decompressor_release(struct decompressor **decompressor)
{
    struct decompressor *self = TAKE(*decompressor);
    if (!self)
        return;
#ifndef HAVE_ISAL
    inflateEnd(&self->gzip);
#endif
    ZSTD_freeDCtx(self->zstd);
    lzma_end(&self->xz);
    free(self);
}

int64_t decompressor_consumed(const struct decompressor *self)
{
    return self->consumed;
}

int64_t decompressor_window(const struct decompressor *self)
{
    return (int64_t)(self->zstd ? ZSTD_sizeof_DCtx(self->zstd) : lzma_memusage(&self->xz));
}

static int refill(struct decompressor *self, struct err *err)
{
    ssize_t got = fd_read_full(self->fd, self->buffer, sizeof self->buffer);
    if (got < 0)
        return err_errno(err, NULL, "cannot read the archive");
    self->in = (struct span){self->buffer, (size_t)got};
    self->consumed += got;
    self->drained = got == 0;
    if (!self->step)
        self->step = choose_step(self->buffer);
    return 0;
}

ssize_t decompressor_read(struct decompressor *self, void *out, size_t size, struct err *err)
{
    struct span room = {out, size};
    while (room.length > 0) {
        if (self->in.length == 0 && !self->drained && refill(self, err) < 0)
            return -1;
        size_t before = room.length + self->in.length;
        const char *problem = self->step(self, &room);
        bool stalled = room.length + self->in.length == before;
        if (!problem && stalled && !self->whole)
            problem = "the compressed data is truncated";
        if (problem == window_too_large)
            return err_set(err, ERR_POLICY, "Compress it again, at a standard level.",
                           "cannot decompress: %s", problem);
        if (problem)
            return err_set(err, ERR_ARGUMENT, DAMAGED_HINT, "cannot decompress: %s", problem);
        if (stalled && self->drained)
            break;
    }
    return (ssize_t)(size - room.length);
}
