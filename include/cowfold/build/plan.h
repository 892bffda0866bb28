/* What a Dockerfile asks for: the stages that its target needs, with every variable expanded and
 * every configuration settled. The only I/O is the caller's, when it finds an image. */
#pragma once

#include "cowfold/build/dockerfile.h"
#include "cowfold/store/image.h"

#define PLAN_STAGES_MAX 256

struct stage;

/* Files that go into a layer: COPY, ADD, WORKDIR, and what a mount shows. */
struct copy_order {
    const struct stage *from; /* NULL for the context */
    struct strv sources;      /* paths or patterns; for ADD, URLs too */
    struct strv documents;    /* a name and a content in turn */
    struct strv directories;  /* to be made if nothing is there */
    struct strv files;        /* the same, as empty files */
    char *destination;        /* absolute; with a slash at the end if it must be a directory */
    char *owner;              /* USER[:GROUP] */
    char *mode;               /* as chmod takes it */
    char *checksum;
    bool adds;  /* URLs are fetched, and archives unpacked */
    bool links; /* the layer does not depend on those beneath it */
    bool whole; /* the source is no pattern, and becomes the destination even if a directory */
};

enum run_mount_type {
    RUN_MOUNT_BIND,
    RUN_MOUNT_CACHE,
    RUN_MOUNT_SECRET,
    RUN_MOUNT_TMPFS,
};

#define RUN_MOUNT_CONTENT "content"

struct run_mount {
    enum run_mount_type type;
    char *target;   /* absolute and tidy; NULL for a secret that is only a variable */
    char *id;       /* of a cache or a secret. A secret without one is the step's own script */
    char *variable; /* that holds the secret */
    int64_t size;   /* of a tmpfs, or 0 */
    bool writable;
    bool required;             /* a secret */
    bool exclusive;            /* a cache: one step at a time has it */
    struct copy_order content; /* makes RUN_MOUNT_CONTENT; a secret's bytes are still missing */
};

struct run_order {
    struct strv argv;
    struct strv env;
    char *user;
    char *workdir;
    bool no_network;
    struct run_mount *mounts;
    size_t mount_count;
};

enum step_kind {
    STEP_KIND_SETTING, /* changes only the configuration */
    STEP_KIND_COPY,
    STEP_KIND_RUN,
};

struct step {
    enum step_kind kind;
    size_t line;
    char *text;
    struct copy_order copy;
    struct run_order run;
};

struct stage {
    size_t index; /* in the plan */
    char *name;   /* for people; NULL for an image that is only copied from */
    size_t line;
    char *text;                 /* of its FROM */
    const struct stage *parent; /* if it starts from a stage */
    struct image base;          /* if it starts from an image */
    cJSON *config;              /* at its end, with the history and the rootfs of its base */
    struct step *steps;
    size_t step_count;
    struct strv arguments; /* in force at its end, as KEY=VALUE */
};

struct plan {
    struct stage **stages; /* each after those that it needs, and so the target last */
    size_t count;
    struct strv proxies; /* variables of every RUN, which count for no cache */
    struct strv warnings;
};

struct plan_request {
    const struct dockerfile *dockerfile;
    const char *target;           /* NULL for the last stage */
    const struct strv *arguments; /* KEY=VALUE */
    const struct strv *labels;
    const struct strv *secrets; /* the ids of those that are given */
    /* Fills `image`, and returns its configuration. */
    cJSON *(*find_image)(void *finder, const char *reference, struct image *image, struct err *err);
    void *finder;
};

#define AUTO_PLAN AUTO(plan_done)

/* An error begins with FILE:LINE where it has a place. The caller frees *plan in any case. */
int plan_make(const struct plan_request *request, struct plan *plan, struct err *err);
void plan_done(struct plan *plan);

/* All of an order that can change its outcome, but for the files that it reads. */
cJSON *plan_describe_copy(const struct copy_order *copy);
cJSON *plan_describe_run(const struct run_order *run);

bool plan_is_url(const char *source);

/* For a message: without the login and the query, which a variable may have put a secret in. */
char *plan_show_url(const char *url);
