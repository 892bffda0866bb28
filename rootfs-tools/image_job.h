/* One run of cowfold-image: what it was asked, and what it works with. */
#pragma once

#include "cowfold/spec/pull_settings.h"
#include "cowfold/store/store.h"
#include "events.h"

struct errand {
    struct store store;
    struct pull_settings settings; /* with the limits filled in */
    char *platform;                /* the one asked for, or this machine's */
    int64_t deadline; /* or 0: for a first answer, and for pauses until the layers are reached */
    bool public_only;
    struct report report;
    int staging; /* our locked directory under tmp/, where layers are until they are whole */
    char *staging_path;
    int unpacker; /* a socket: see unpacker.h */
    pid_t unpacker_pid;
    int claims; /* see errand_claim */
    int layers; /* the store's layers/, locked against sweeping */
};

/* Prepares to store images. This forks, so it comes before any thread, and before any secret is
 * read. errand_done then removes all that was not stored. */
int errand_prepare(struct errand *errand, struct err *err);
void errand_done(struct errand *errand);

/* Waits until no other errand claims `key`, showing that one's progress, and claims it for as long
 * as this errand lasts. */
int errand_claim(struct errand *errand, const char *key, struct err *err);
void errand_release(struct errand *errand, const char *key);

/* Fails unless an image for this platform is what was asked for. */
int errand_check_platform(const struct errand *errand, const char *platform, struct err *err);

/* A file on the store's disk that has no name. */
int errand_spool(const struct errand *errand, struct err *err);
