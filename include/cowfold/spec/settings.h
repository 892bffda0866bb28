/* What an operator can set, by flag or in the configuration file. 0 and NULL mean "not asked for",
 * so that defaults, which differ between the fronts, can be told from requests. */
#pragma once

#include "cowfold/spec/args.h"
#include "cowfold/spec/mount_settings.h"
#include "cowfold/spec/net_settings.h"
#include "cowfold/spec/pull_settings.h"
#include "cowfold/spec/service_settings.h"
#include "cowfold/spec/system_settings.h"

#define WORKSPACE "/workspace"
#define SETTINGS_SYSTEM_FILE "/etc/cowfold/config.json"

struct process_settings {
    struct strv env;
    struct strv call_env; /* those of them that a tool call set, and no operator */
    struct strv env_files;
    char *workdir;
    char *user;
    int64_t timeout;
};

struct terminal_settings {
    bool interactive;
    bool tty;
};

struct run_settings {
    char *entrypoint; /* "" clears the image's */
    bool remove;
    bool keep;
    char *id_file;
};

struct limit_settings {
    int64_t memory;
    double cpus;
    int64_t cpu_shares;
    int64_t pids;
    int64_t disk;
    char *size;
    char *rule;          /* strict, auto or best-effort */
    struct strv updated; /* the options that an update has set */
};

#define RUNTIME_NAMES CHOICES("native", "gvisor", "runsc")

struct hardening_settings {
    char *runtime; /* read it with settings_runtime */
    char *runsc;
    struct strv cap_drop;
    struct strv cap_add;
    struct strv groups;
    struct strv ulimits;
    bool read_only;
    bool allow_setuid;
    bool no_supervisor;
};

struct life_settings {
    char *name;
    struct strv labels;
    int64_t ttl;
    int64_t idle_timeout;
};

struct server_settings {
    char *default_image;
    struct strv allow_images;
    char *tools;
    bool allow_apply;
    bool ask;
    bool resume;
    int64_t max_memory;
    double max_cpus;
    int64_t max_sandboxes;
    int64_t max_snapshots;
    int64_t max_result;
    int64_t pool;
};

struct general_settings {
    char *store;
    char *config;
    char *log_level;
    char *log_file;
};

struct settings {
    struct process_settings process;
    struct terminal_settings terminal;
    struct run_settings run;
    struct service_settings service;
    struct limit_settings limits;
    struct hardening_settings hardening;
    struct mount_settings mounts;
    struct system_settings system;
    struct net_settings network;
    struct life_settings life;
    struct pull_settings pull;
    struct server_settings server;
    struct general_settings general;
};

/* One bit for each member of `struct settings`. */
enum settings_group_bit {
    GROUP_PROCESS = 1 << 0,
    GROUP_TERMINAL = 1 << 1,
    GROUP_RUN = 1 << 2,
    GROUP_LIMITS = 1 << 3,
    GROUP_HARDENING = 1 << 4,
    GROUP_MOUNTS = 1 << 5,
    GROUP_NETWORK = 1 << 6,
    GROUP_LIFE = 1 << 7,
    GROUP_PULL = 1 << 8,
    GROUP_SERVER = 1 << 9,
    GROUP_GENERAL = 1 << 10,
    GROUP_SYSTEM = 1 << 11,
    GROUP_SERVICE = 1 << 14,
    /* What a sandbox is made from, and its record keeps, beside its main process. */
    GROUPS_SANDBOX = GROUP_PROCESS | GROUP_LIMITS | GROUP_HARDENING | GROUP_MOUNTS | GROUP_SYSTEM |
                     GROUP_NETWORK | GROUP_LIFE,
};

struct settings_group {
    unsigned bit;
    const char *title;
    const struct arg *args;
    size_t offset;
};

extern const struct settings_group settings_groups[]; /* ends with a bit of 0 */

int settings_apply(struct settings *settings, unsigned groups, const cJSON *object,
                   enum arg_source source, struct err *err);
cJSON *settings_to_json(const struct settings *settings, unsigned groups);
void settings_copy(const struct settings *source, struct settings *target);
void settings_done(struct settings *settings);

/* What a front must know of a back end, before any keeper runs. */
struct runtime_traits {
    const char *name; /* the usual one */
    int isolation;    /* a rank */
    bool publishes_udp;
};

/* Both take any of RUNTIME_NAMES, or NULL. */
const struct runtime_traits *settings_runtime_traits(const char *name);
const char *settings_runtime(const char *name);
/* Whether `runtime` isolates no less than `floor` does. */
bool settings_runtime_reaches(const char *runtime, const char *floor);

/* Checks a name for a sandbox, snapshot, process or cache; `kind` says which. Names become file
 * names in the store. */
int settings_check_name(const char *kind, const char *name, struct err *err);
