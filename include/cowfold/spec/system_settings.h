/* The System options: the sandbox's names, and its filesystems in memory. What is made of them is
 * always written anew from parsed values, so no user's text reaches /etc/hosts or a mount. */
#pragma once

#include "cowfold/spec/args.h"
#include "cowfold/spec/mount_settings.h"

struct system_settings {
    char *hostname;
    struct strv hosts;
    struct strv tmpfs;
    int64_t shm_size;
};

extern const struct arg system_settings_args[];

/* Refuses what is malformed, and a tmpfs that one of `mounts` would cover. */
int system_settings_check(const struct system_settings *settings,
                          const struct mount_settings *mounts, struct err *err);

/* Appends a line of /etc/hosts for each --add-host. */
int system_settings_hosts(const struct system_settings *settings, struct buf *lines,
                          struct err *err);

/* One --tmpfs. */
struct tmpfs_spec {
    char *target;        /* absolute and tidy */
    struct strv options; /* for the kernel: key, value, ... */
    bool read_only;
    bool executable;
};

#define AUTO_TMPFS_SPEC AUTO(tmpfs_spec_done)
#define TMPFS_SHARED_MEMORY "/dev/shm"

/* The caller frees *spec after a failure too. */
int tmpfs_spec_parse(const char *text, struct tmpfs_spec *spec, struct err *err);
void tmpfs_spec_done(struct tmpfs_spec *spec);
