/* A build under way: what all of its steps share. */
#pragma once

#include "cowfold/build/build.h"
#include "cowfold/build/plan.h"
#include "hash.h"

/* A stage's files after some of its steps. */
struct state {
    struct strv layers;  /* paths in the store, lowest first */
    struct key identity; /* of those, and of how they came about */
    cJSON *history;      /* a row for each step, as an image has it */
    bool has_new_layer;  /* one that this build has made */
};

struct builder {
    struct task *task;
    struct runtime *runtime;
    const struct store *store;
    const struct build_request *request;
    struct plan plan;
    struct state *states; /* one for each stage */
    struct strv ignore;
    struct build_progress progress;
    bool announced;
    int hold;    /* on the store's layers */
    int scratch; /* our directory in the store's tmp/, once something has needed it */
    char *scratch_path;
    size_t drafts;
    struct strv unsynced; /* KEY=RESULT of what we have used that may not be on the disk */
    struct strv made;     /* layers */
    struct strv warned;
};

/* Shows the present step, unless that has been done. */
void builder_announce(struct builder *builder, bool cached);

/* Logs those that have not been logged yet. */
void builder_warn(struct builder *builder, const struct strv *warnings);

/* A path in the store where nothing is, and which goes at the end of the build. */
char *builder_draft(struct builder *builder, struct err *err);

/* What follows the scratch directory in such a path. */
const char *builder_draft_name(const struct builder *builder, const char *draft);

/* Removes a draft now, whichever ids own its files. */
int builder_discard(struct builder *builder, const char *draft, struct err *err);

/* Waits until no other build claims these names, and claims them until the result is closed. */
int builder_claim(struct builder *builder, const struct strv *names, struct err *err);

/* The cache's result for a key, or NULL. */
char *builder_recall(struct builder *builder, const struct key *key);

/* The same. On a miss, *claim keeps other builds from doing that step too, until it is closed. */
int builder_recall_or_claim(struct builder *builder, const struct key *key, char **result,
                            int *claim, struct err *err);

int builder_remember(struct builder *builder, const struct key *key, const char *result,
                     struct err *err);

/* Makes a finished draft a layer, and returns its path or BUILD_CACHE_NOTHING. */
char *builder_keep(struct builder *builder, const char *draft, struct err *err);
