/* What a store holds, and which of it a prune takes. df and every prune work from this one plan. */
#pragma once

#include "cowfold/store/record.h"

/* In the order of their removal, since each kind may keep the later ones in use. */
enum holding_kind {
    HOLDING_SANDBOX,
    HOLDING_SNAPSHOT,
    HOLDING_IMAGE,
    HOLDING_BUILD_STEP,
    HOLDING_CACHE,
    HOLDING_NETWORK,
    HOLDING_KINDS
};

struct holding {
    enum holding_kind kind;
    char *name;        /* or its id, if it has none */
    char *id;          /* of a sandbox, or the key of a build step */
    cJSON *entry;      /* of an image */
    struct strv trees; /* the store paths that it stands on, its own last */
    bool active;       /* it runs, or something uses it */
    bool doomed;
};

struct holdings {
    struct holding *items;
    size_t count;
};

struct prune_choice {
    bool kinds[HOLDING_KINDS];
    bool named_images;
    struct strv filters; /* until and label */
};

int holdings_plan(const struct store *store, const struct prune_choice *choice,
                  struct holdings *holdings, struct err *err);
void holdings_done(struct holdings *holdings);

/* 1 if it was removed, and 0 if it has come into use or gone meanwhile. An image's layers stay
 * until image_sweep, and a snapshot's files until snapshot_reclaim. */
int holdings_remove(const struct store *store, const struct holding *holding, struct err *err);
