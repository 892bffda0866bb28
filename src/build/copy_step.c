/* A copy has two keys. One is from what the files hold. The other is quick to work out, from their
 * status or from the identity of their stage, and spares an unchanged build from reading them. */
#include "copy_step.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "accounts.h"
#include "cowfold/base/fd.h"
#include "download.h"
#include "placer.h"
#include "workshop.h"

struct copy {
    struct builder *builder;
    const struct copy_order *order;
    const struct state *base;
    const struct buf *secret;
    struct selection selection; /* from a stage, it is made only in the workshop */
    struct download *downloads;
    size_t download_count;
    char **unpacked; /* for each item of the selection that is an archive, a draft */
    int feed;
    bool repeats; /* a linked copy that the base has already */
};

#define AUTO_COPY AUTO(copy_done)

static void copy_done(struct copy *copy)
{
    for (size_t i = 0; copy->unpacked && i < copy->selection.count; i++)
        free(copy->unpacked[i]);
    free(copy->unpacked);
    while (copy->download_count > 0)
        download_done(&copy->downloads[--copy->download_count]);
    free(copy->downloads);
    selection_done(&copy->selection);
}

static int select_sources(struct copy *copy, struct err *err)
{
    STRV_FOREACH (source, &copy->order->sources) {
        if (copy->order->adds && plan_is_url(source))
            continue;
        if (copy->selection.root < 0)
            return err_set(err, ERR_NOT_FOUND, "Give a directory as the context, and -f -.",
                           "there is no context to take '%.400s' from", source);
        if (selection_add(&copy->selection, source, !copy->order->whole, err) < 0)
            return -1;
    }
    return 0;
}

static int select_context(struct copy *copy, struct err *err)
{
    const struct builder *builder = copy->builder;
    if (copy->order->from)
        return 0;
    copy->selection = (struct selection){
        .root = builder->request->context, .ignore = &builder->ignore, .task = builder->task};
    if (fstat(builder->store->fd, &copy->selection.barred) < 0)
        return err_errno(err, NULL, "cannot examine the store");
    return select_sources(copy, err);
}

static int select_stage(struct workshop *workshop, struct err *err)
{
    struct copy *copy = workshop->argument;
    if (!copy->order->from)
        return 0;
    copy->selection.root = workshop->source_root;
    return select_sources(copy, err);
}

static int fetch_all(struct copy *copy, struct err *err)
{
    const struct copy_order *order = copy->order;
    if (copy->downloads)
        return 0;
    copy->downloads = memory_new((order->sources.count + 1) * sizeof(struct download));
    STRV_FOREACH (source, &order->sources)
        if (order->adds && plan_is_url(source) &&
            download_fetch(copy->builder, source, order->checksum,
                           &copy->downloads[copy->download_count++], err) < 0)
            return -1;
    return 0;
}

/* An archive is known by its content. This only spares most other files the start of a helper. */
static bool may_be_archive(int fd, const char *name)
{
    static const char *const magics[] = {"\x1f\x8b", "BZh", "\xfd\x37zXZ", "\x28\xb5\x2f\xfd"};
    char start[512] = "";
    if (pread(fd, start, sizeof start - 1, 0) < 0)
        return true;
    for (size_t i = 0; i < COUNT(magics); i++)
        if (text_after(start, magics[i]))
            return true;
    return text_after(start + 257, "ustar") || text_ends_with(name, ".tar");
}

static int unpack(struct copy *copy, size_t index, struct err *err)
{
    struct builder *builder = copy->builder;
    const struct selected *item = &copy->selection.items[index];
    const struct pull_request request = {item->path, .settings = &builder->request->settings->pull};
    AUTO_CLOSE int file = selection_open(&copy->selection, item, err);
    if (file < 0 || !may_be_archive(file, item->name))
        return file < 0 ? -1 : 0;
    AUTO_FREE char *draft = builder_draft(builder, err);
    AUTO_JSON cJSON *made =
        draft ? pull_run_helper(builder->task, builder->store, "unpack", &request, file, draft, err)
              : NULL;
    if (!made)
        return err_prefix(err, "cannot unpack '%.300s'", item->path);
    if (made->child)
        copy->unpacked[index] = TAKE(draft);
    return selection_check(item, file, err);
}

static int unpack_all(struct copy *copy, struct err *err)
{
    if (!copy->order->adds || copy->unpacked)
        return 0;
    copy->unpacked = memory_new((copy->selection.count + 1) * sizeof(char *));
    for (size_t i = 0; i < copy->selection.count; i++) {
        struct selected *item = &copy->selection.items[i];
        if (item->name && S_ISREG(item->status.st_mode) && unpack(copy, i, err) < 0)
            return -1;
        /* An archive is not there to be linked to. */
        if (copy->unpacked[item->twin])
            item->twin = i;
    }
    return 0;
}

static bool is_unpacked(const struct copy *copy, size_t index)
{
    return copy->unpacked && copy->unpacked[index];
}

/* A process that keeps the caller's ids, and opens the context's files as the placer needs them. It
 * ends when they have all been sent, or nobody is left to take one. */
static int start_feeder(struct workshop *workshop, struct err *err)
{
    struct copy *copy = workshop->argument;
    const struct selection *selection = &copy->selection;
    AUTO_CLOSE int theirs = -1;
    if (selection->count == 0)
        return 0;
    pid_t pid = fd_pair(SOCK_SEQPACKET, &copy->feed, &theirs) < 0 ? -1 : fork();
    if (pid != 0)
        return pid < 0 ? err_errno(err, NULL, "cannot start a process to read the context") : 0;
    fd_close_others((int[]){theirs, selection->root}, 2);
    for (size_t i = 0; i < selection->count; i++) {
        const struct selected *item = &selection->items[i];
        if (!S_ISREG(item->status.st_mode) || item->twin != i || is_unpacked(copy, i))
            continue;
        AUTO_CLOSE int file = selection_open(selection, item, err);
        if (file < 0 || fd_send(theirs, "", 1, &file, 1) < 0)
            break;
    }
    _exit(0);
}

static int open_draft(const struct copy *copy, const char *draft, struct err *err)
{
    const struct builder *builder = copy->builder;
    int fd = fd_open_beneath(builder->scratch, builder_draft_name(builder, draft), O_RDONLY, 0);
    return fd < 0 ? err_errno(err, NULL, "cannot open '%s' in the store", draft) : fd;
}

static void free_all(char **texts, size_t count)
{
    while (count > 0)
        free(texts[--count]);
    free(texts);
}

static int place_archive(const struct copy *copy, const struct placer *placer, const char *draft,
                         struct err *err)
{
    AUTO_CLOSE int root = open_draft(copy, draft, err);
    AUTO_SELECTION struct selection files = {.root = root};
    if (root < 0 || selection_add(&files, "/", false, err) < 0)
        return -1;
    char **placed = memory_new(files.count * sizeof(char *));
    int result = placer_copy(placer, &files, &(size_t){0}, placed, err);
    free_all(placed, files.count);
    return result;
}

static int place_selection(const struct copy *copy, const struct placer *placer, struct err *err)
{
    const struct selection *selection = &copy->selection;
    char **placed = memory_new((selection->count + 1) * sizeof(char *));
    int result = 0;
    for (size_t i = 0; i < selection->count && result == 0;)
        result = is_unpacked(copy, i) ? place_archive(copy, placer, copy->unpacked[i++], err)
                                      : placer_copy(placer, selection, &i, placed, err);
    free_all(placed, selection->count);
    return result;
}

static int place_files(const struct copy *copy, const struct placer *placer, struct err *err)
{
    const struct strv *documents = &copy->order->documents;
    const struct timespec now = {.tv_nsec = UTIME_NOW};
    for (size_t i = 0; i < copy->download_count; i++) {
        const struct download *download = &copy->downloads[i];
        AUTO_CLOSE int fd = open_draft(copy, download->draft, err);
        const struct placed_file file = {download->name, 0600, {download->modified, 0}, .fd = fd};
        if (fd < 0 || placer_write(placer, &file, err) < 0)
            return -1;
    }
    for (size_t i = 0; i < documents->count; i += 2) {
        const char *text = documents->items[i + 1];
        const struct placed_file file = {documents->items[i], 0644, now, -1, text, strlen(text)};
        if (placer_write(placer, &file, err) < 0)
            return -1;
    }
    if (!copy->secret)
        return 0;
    const struct placed_file file = {"", 0400, now, -1, copy->secret->data, copy->secret->length};
    return placer_write(placer, &file, err);
}

/* Directories and archives merge into their destination, whatever its name ends with. */
static bool has_several_files(const struct copy *copy)
{
    size_t files = copy->download_count + copy->order->documents.count / 2;
    size_t trees = 0;
    for (size_t i = 0; i < copy->selection.count; i++) {
        const struct selected *item = &copy->selection.items[i];
        if (item->name && (S_ISDIR(item->status.st_mode) || is_unpacked(copy, i)))
            trees++;
        else if (item->name)
            files++;
    }
    return files > 0 && files + trees > 1;
}

static int place_all(struct workshop *workshop, struct err *err)
{
    struct copy *copy = workshop->argument;
    AUTO(placer_done)
    struct placer placer = {copy->order, &copy->builder->store->map, workshop->output,
                            workshop->base_root, .feed = copy->feed};
    if (copy->order->directories.count || copy->order->files.count)
        return placer_make_missing(&placer, err);
    if (select_stage(workshop, err) < 0 ||
        placer_begin(&placer, has_several_files(copy), err) < 0 ||
        place_selection(copy, &placer, err) < 0)
        return -1;
    return place_files(copy, &placer, err);
}

static const struct strv *source_layers(const struct copy *copy)
{
    return copy->order->from ? &copy->builder->states[copy->order->from->index].layers : NULL;
}

static bool needs_base(const struct copy *copy)
{
    return copy->base && (!copy->order->links || accounts_are_needed(copy->order->owner));
}

static char *write_draft(struct copy *copy, struct err *err)
{
    AUTO_FREE char *draft = builder_draft(copy->builder, err);
    struct workshop workshop = {.source = source_layers(copy),
                                .base = needs_base(copy) ? &copy->base->layers : NULL,
                                .draft = draft,
                                .apart = copy->order->links,
                                .keep = copy->builder->request->context,
                                .prepare = start_feeder,
                                .run = place_all,
                                .argument = copy};
    builder_announce(copy->builder, false);
    if (!draft || unpack_all(copy, err) < 0 || workshop_call(copy->builder, &workshop, err) < 0)
        return NULL;
    return TAKE(draft);
}

char *copy_step_draft(struct builder *builder, const struct copy_order *order,
                      const struct state *base, const struct buf *secret, struct err *err)
{
    AUTO_COPY struct copy copy = {builder, order, base, secret, .feed = -1};
    return select_context(&copy, err) < 0 ? NULL : write_draft(&copy, err);
}

static struct hash begin_key(const struct copy *copy, const char *purpose)
{
    struct hash hash = hash_begin(purpose);
    AUTO_JSON cJSON *description = plan_describe_copy(copy->order);
    hash_json(&hash, description);
    hash_text(&hash, needs_base(copy) || copy->repeats ? copy->base->identity.hex : NULL);
    hash_number(&hash, copy->builder->request->epoch);
    for (size_t i = 0; i < copy->download_count && !copy->order->checksum; i++)
        hash_text(&hash, copy->downloads[i].digest.hex);
    return hash;
}

static int hash_content(struct workshop *workshop, struct err *err)
{
    struct copy *copy = workshop->argument;
    struct hash hash = begin_key(copy, "copy of content");
    if (select_stage(workshop, err) < 0 ||
        selection_hash_content(&copy->selection, copy->builder->request->epoch, &hash, err) < 0)
        return -1;
    workshop->answer = hash_end(&hash);
    return 0;
}

static char *copy_by_content(struct copy *copy, struct err *err)
{
    struct builder *builder = copy->builder;
    struct workshop reading = {
        .source = source_layers(copy), .keep = -1, .run = hash_content, .argument = copy};
    AUTO_FREE char *layer = NULL;
    AUTO_CLOSE int claim = -1;
    if ((copy->order->from ? workshop_call(builder, &reading, err) : hash_content(&reading, err)) <
            0 ||
        builder_recall_or_claim(builder, &reading.answer, &layer, &claim, err) < 0)
        return NULL;
    if (layer)
        return TAKE(layer);
    AUTO_FREE char *draft = fetch_all(copy, err) < 0 ? NULL : write_draft(copy, err);
    layer = draft ? builder_keep(builder, draft, err) : NULL;
    return layer && builder_remember(builder, &reading.answer, layer, err) == 0 ? TAKE(layer)
                                                                                : NULL;
}

static char *copy_by_status(struct copy *copy, struct err *err)
{
    struct builder *builder = copy->builder;
    const struct stage *from = copy->order->from;
    if (!from && copy->selection.count == 0)
        return copy_by_content(copy, err);
    struct hash hash = begin_key(copy, "copy of status");
    hash_text(&hash, from ? builder->states[from->index].identity.hex : NULL);
    bool is_sure = selection_hash_status(&copy->selection, &hash);
    const struct key quick = hash_end(&hash);
    AUTO_FREE char *layer = is_sure ? builder_recall(builder, &quick) : NULL;
    if (layer)
        return TAKE(layer);
    layer = copy_by_content(copy, err);
    return layer && (!is_sure || builder_remember(builder, &quick, layer, err) == 0) ? TAKE(layer)
                                                                                     : NULL;
}

char *copy_step(struct builder *builder, const struct copy_order *order, const struct state *base,
                struct err *err)
{
    AUTO_COPY struct copy copy = {builder, order, base, .feed = -1};
    /* Without a checksum, only the server knows what a URL holds now. */
    if (select_context(&copy, err) < 0 || (!order->checksum && fetch_all(&copy, err) < 0))
        return NULL;
    AUTO_FREE char *layer = copy_by_status(&copy, err);
    /* overlayfs stacks no directory twice. */
    copy.repeats = layer && base && strv_contains(&base->layers, layer);
    return copy.repeats ? copy_by_status(&copy, err) : TAKE(layer);
}
