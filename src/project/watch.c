#include "cowfold/project/watch.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>

#include "cowfold/base/fd.h"
#include "cowfold/base/path.h"

#define SLOTS_MOST 256
#define READS_MOST 256 /* the host may never stop */

/* Slots are bytes of this file, which every keeper can open whatever its store. Their locks go
 * with the keeper, however it ends. */
#define CLAIMS "/proc/sys/fs/inotify/max_user_watches"

static int64_t read_limit(const char *path)
{
    char text[32];
    return fd_read_attribute(AT_FDCWD, path, text, sizeof text) > 0 ? strtoll(text, NULL, 10) : 0;
}

/* A user namespace may have a lower limit than the host. */
static int64_t quarter(const char *of_host, const char *of_namespace)
{
    int64_t host = read_limit(of_host), own = read_limit(of_namespace);
    return (own < host ? own : host) / 4;
}

/* The file can be opened only for reading, and such locks are shared. So a slot is locked first,
 * and kept only if nobody else has locked it too. */
static bool claim_slot(int claims, int64_t slot)
{
    struct flock lock = {.l_type = F_RDLCK, .l_start = slot, .l_len = 1};
    struct flock rival = {.l_type = F_WRLCK, .l_start = slot, .l_len = 1};
    if (fcntl(claims, F_OFD_SETLK, &lock) == 0 && fcntl(claims, F_OFD_GETLK, &rival) == 0 &&
        rival.l_type == F_UNLCK)
        return true;
    lock.l_type = F_UNLCK;
    fcntl(claims, F_OFD_SETLK, &lock);
    return false;
}

static bool make_room(struct watch *watch, int64_t count)
{
    for (; watch->room < count && watch->slots > 0; watch->slots--)
        if (claim_slot(watch->claims, watch->next_slot++))
            watch->room += watch->slot_size;
    return watch->room >= count;
}

void watch_open(struct watch *watch)
{
    if (watch->fd >= 0 || watch->wanted == WATCH_NEVER)
        return;
    int64_t watches = quarter(CLAIMS, "/proc/sys/user/max_inotify_watches");
    int64_t instances =
        quarter("/proc/sys/fs/inotify/max_user_instances", "/proc/sys/user/max_inotify_instances");
    watch->slots = instances < SLOTS_MOST ? instances : SLOTS_MOST;
    watch->slots = watches < watch->slots ? watches : watch->slots;
    if (watch->slots == 0 || watch->wanted > watches)
        return;
    watch->slot_size = watches / watch->slots;
    watch->next_slot = (int64_t)geteuid() * SLOTS_MOST;
    watch->room = watch->highest = 0;
    watch->claims = open(CLAIMS, O_RDONLY | O_CLOEXEC);
    if (make_room(watch, watch->wanted ? watch->wanted : 1) &&
        (watch->fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC)) >= 0)
        watch->wanted = 0;
    else
        fd_close(&watch->claims);
}

void watch_close(struct watch *watch)
{
    fd_close(&watch->fd);
    fd_close(&watch->claims);
    while (watch->size > 0)
        strv_done(&watch->tags[--watch->size]);
}

static struct strv *tags_of(struct watch *watch, int number)
{
    if ((size_t)number >= watch->size) {
        size_t size = 2 * (size_t)number + 1;
        watch->tags = memory_resize(watch->tags, size, sizeof *watch->tags);
        memset(watch->tags + watch->size, 0, (size - watch->size) * sizeof *watch->tags);
        watch->size = size;
    }
    return &watch->tags[number];
}

static void note_number(struct watch *watch, int number)
{
    if (number <= watch->highest)
        return;
    watch->wanted += number - watch->highest;
    watch->highest = number;
}

static void give_up(struct watch *watch)
{
    watch->wanted *= 2; /* a guess, which keeps it from trying again in vain */
    watch_close(watch);
}

static bool add(struct watch *watch, const char *place, uint32_t events, int owner,
                const char *path)
{
    if (watch->fd < 0)
        return false;
    bool has_room = make_room(watch, watch->wanted + 1);
    int number = has_room ? inotify_add_watch(watch->fd, place, events | IN_MASK_ADD) : -1;
    if (number < 0 && !(has_room && events & IN_ONLYDIR && path_is_absent(errno)))
        give_up(watch);
    if (number < 0)
        return false;
    note_number(watch, number);
    AUTO_FREE char *tag = string_format("%d/%s", owner, path);
    struct strv *tags = tags_of(watch, number);
    if (strv_contains(tags, tag))
        return true;
    strv_format(&watch->added, "%d/%s", number, tag);
    strv_add_owned(tags, TAKE(tag));
    return true;
}

void watch_add(struct watch *watch, int file, uint32_t events, int owner, const char *path)
{
    char place[32];
    snprintf(place, sizeof place, "/proc/self/fd/%d", file);
    add(watch, place, events, owner, path);
}

bool watch_add_directory(struct watch *watch, int parent, const char *name, uint32_t events,
                         int owner, const char *path)
{
    char place[32 + NAME_MAX];
    snprintf(place, sizeof place, "/proc/self/fd/%d/%s", parent, name);
    return add(watch, place, events | IN_ONLYDIR | IN_DONT_FOLLOW, owner, path);
}

cJSON *watch_to_json(const struct watch *watch)
{
    cJSON *report = json_object();
    json_add_bool(report, "open", watch->fd >= 0);
    json_add_integer(report, "wanted", watch->wanted == WATCH_NEVER ? -1 : watch->wanted);
    json_add_integer(report, "slots", watch->slots);
    json_add_integer(report, "room", watch->room);
    json_add_integer(report, "highest", watch->highest);
    json_add_strings(report, "added", &watch->added);
    return report;
}

static void take_tag(struct watch *watch, const char *added)
{
    char *tag;
    int number = (int)strtol(added, &tag, 10);
    strv_add(tags_of(watch, number), tag + 1);
}

void watch_adopt(struct watch *watch, const cJSON *report)
{
    int64_t wanted = json_integer(report, "wanted", watch->wanted);
    watch->wanted = wanted < 0 ? WATCH_NEVER : wanted;
    if (!json_bool(report, "open")) {
        watch_close(watch);
        return;
    }
    int64_t slots = json_integer(report, "slots", 0);
    watch->next_slot += watch->slots - slots;
    watch->slots = slots;
    watch->room = json_integer(report, "room", 0);
    watch->highest = (int)json_integer(report, "highest", 0);
    const cJSON *item;
    cJSON_ArrayForEach (item, json_get(report, "added"))
        take_tag(watch, item->valuestring);
}

/* The child has claimed the same slots in the same order, and through the same open file. */
void watch_merge(struct watch *watch, const cJSON *report)
{
    if (json_integer(report, "wanted", 0) < 0)
        watch->wanted = WATCH_NEVER;
    if (!json_bool(report, "open"))
        watch_close(watch);
    if (watch->fd < 0)
        return;
    note_number(watch, (int)json_integer(report, "highest", 0));
    const cJSON *item;
    cJSON_ArrayForEach (item, json_get(report, "added")) {
        take_tag(watch, item->valuestring);
        strv_add(&watch->added, item->valuestring);
    }
    if (!make_room(watch, watch->wanted))
        give_up(watch);
}

static void tell(struct watch *watch, const struct inotify_event *event, watch_listener *listen,
                 void *context)
{
    struct strv *tags = tags_of(watch, event->wd);
    if (event->mask & IN_IGNORED) {
        watch->wanted -= tags->count > 0;
        strv_done(tags);
    }
    STRV_FOREACH (tag, tags) {
        char *rest;
        int owner = (int)strtol(tag, &rest, 10);
        AUTO_FREE char *path =
            event->len ? path_join(rest + 1, event->name) : string_copy(rest + 1);
        listen(owner, path, event->mask, context);
    }
}

bool watch_read(struct watch *watch, watch_listener *listen, void *context)
{
    UNZEROED _Alignas(struct inotify_event) char events[16384];
    bool whole = true;
    for (int reads = 0; reads < READS_MOST; reads++) {
        ssize_t got = watch->fd < 0 ? 0 : read(watch->fd, events, sizeof events);
        if (got <= 0)
            return whole;
        for (ssize_t at = 0; at < got;) {
            const struct inotify_event *event = (const struct inotify_event *)(events + at);
            at += (ssize_t)(sizeof *event + event->len);
            whole &= event->wd >= 0;
            if (event->wd >= 0)
                tell(watch, event, listen, context);
        }
    }
    return false;
}
