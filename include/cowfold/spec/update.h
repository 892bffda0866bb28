/* What `cowfold update` changes in a sandbox that exists. Its settings remember which parts came
 * from an update, so that a server's policy can be compared with the sandbox as it was made. */
#pragma once

#include "cowfold/spec/settings.h"

/* A limit of 0 stays as it is. */
struct update {
    struct strv allow;
    int64_t memory;
    double cpus;
    int64_t pids;
    int64_t disk;
    bool trial; /* only find out whether it would be refused */
};

/* The command's options, and the request to a keeper. */
extern const struct arg update_fields[];

static inline void update_done(struct update *update)
{
    args_done(update_fields, update);
}

bool update_is_empty(const struct update *update);

/* After a failure, `settings` may hold a part of it. */
int update_apply(const struct update *update, struct settings *settings, struct err *err);

/* Drops the rules that updates added, and gives each limit that they set its value in `usual`. */
void update_undo(struct settings *settings, const struct limit_settings *usual);
