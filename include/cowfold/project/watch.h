#pragma once
/* One sandbox's inotify watches, on the host's directories and on those of the project's upper
 * layer. Workers add them and the keeper reads their events.
 *
 * The kernel counts watches and instances for each user, whose editor needs its own. So a quarter
 * of both is cut into slots, which all of that user's keepers claim. A sandbox that cannot have
 * every watch that it needs has none, and looks for itself. */

#include "cowfold/base/json.h"

#define WATCH_NEVER INT64_MAX

struct watch {
    int fd;     /* inotify, or -1 */
    int claims; /* holds the slots, as locks */
    int64_t slots, slot_size, next_slot;
    int64_t room;      /* in the slots that are held */
    int64_t wanted;    /* how many watches there are, or would be; or WATCH_NEVER */
    int highest;       /* of the watch descriptors, which count up whichever process adds one */
    struct strv *tags; /* by watch descriptor */
    size_t size;
    struct strv added; /* by this worker */
};

#define WATCH_NONE                                                                                 \
    {                                                                                              \
        .fd = -1, .claims = -1                                                                     \
    }

/* Leaves it closed unless there is room for as many as it last wanted. */
void watch_open(struct watch *watch);
void watch_close(struct watch *watch);

/* In a worker: watches the open `file`. Its events will name `owner`, and paths beneath `path`.
 * Closes the watch if it cannot. */
void watch_add(struct watch *watch, int file, uint32_t events, int owner, const char *path);
/* The same for the directory `name` in the open `parent`. Returns false if it is not watched. One
 * that is missing, a link or unreadable does not close the watch. */
bool watch_add_directory(struct watch *watch, int parent, const char *name, uint32_t events,
                         int owner, const char *path);

/* What a worker has done, for the keeper to take over. With NULL, that is unknown. */
cJSON *watch_to_json(const struct watch *watch);
void watch_adopt(struct watch *watch, const cJSON *report);
/* In a worker: takes in the report of a child that has added watches beside it. */
void watch_merge(struct watch *watch, const cJSON *report);

typedef void watch_listener(int owner, const char *path, uint32_t events, void *context);

/* Tells of the events so far. Returns false if some were lost. */
bool watch_read(struct watch *watch, watch_listener *listen, void *context);
