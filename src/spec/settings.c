#include "cowfold/spec/settings.h"

#include <string.h>

#include "cowfold/base/text.h"

#define YEAR (365 * 86400e3)

static const struct arg process_args[] = {
    {ARG("env", ARG_MAP, struct process_settings, env), .letter = 'e', .value = "KEY[=VALUE]",
     .flags = ARG_INHERITS,
     .help = "Set a variable. A bare KEY takes its value from the caller, and PREFIX* takes all "
             "that begin so."},
    {ARG("call-env", ARG_MAP, struct process_settings, call_env), .flags = ARG_INTERNAL},
    {ARG("env-file", ARG_LIST, struct process_settings, env_files), .value = "FILE",
     .flags = ARG_ADDS, .help = "Read variables from a file of KEY=VALUE lines; --env wins."},
    {ARG("workdir", ARG_STRING, struct process_settings, workdir), .letter = 'w', .value = "DIR",
     .help = "The directory that commands start in."},
    {ARG("user", ARG_STRING, struct process_settings, user), .letter = 'u', .value = "USER[:GROUP]",
     .help = "Run as this user of the image, by name or number."},
    {ARG("timeout", ARG_DURATION, struct process_settings, timeout), .value = "DURATION",
     .max = YEAR, .help = "Kill a command, and all that it started, after this long."},
    {0},
};

static const struct arg terminal_args[] = {
    {ARG("interactive", ARG_BOOL, struct terminal_settings, interactive), .letter = 'i',
     .help = "Pass standard input to the command. Otherwise it reads end of file."},
    {ARG("tty", ARG_BOOL, struct terminal_settings, tty), .letter = 't',
     .help = "Give the command a terminal of its own."},
    {0},
};

static const struct arg run_args[] = {
    {ARG("entrypoint", ARG_STRING, struct run_settings, entrypoint), .value = "PROGRAM",
     .flags = ARG_KEEP_EMPTY, .help = "Replace the image's Entrypoint, and drop its Cmd."},
    {ARG("rm", ARG_BOOL, struct run_settings, remove),
     .help = "With --detach, remove the sandbox when it stops. Without, run does so anyway."},
    {ARG("keep", ARG_BOOL, struct run_settings, keep),
     .help = "Keep the sandbox's files after run, for diff, apply or exec, until it is removed."},
    {ARG("cidfile", ARG_STRING, struct run_settings, id_file), .value = "FILE",
     .help = "Write the sandbox's id to this file, which must not exist."},
    {0},
};

static const struct arg limit_args[] = {
    {ARG("memory", ARG_SIZE, struct limit_settings, memory), .letter = 'm', .value = "SIZE",
     .min = 6 * MIB, .max = 65536 * GIB, .help = "Limit memory, swap included."},
    {ARG("cpus", ARG_NUMBER, struct limit_settings, cpus), .value = "N", .min = 0.01, .max = 4096,
     .help = "Limit CPU time to this many processors' worth."},
    {ARG("cpu-shares", ARG_INTEGER, struct limit_settings, cpu_shares), .value = "N", .min = 2,
     .max = 262144, .help = "The weight when processors are contended; 1024 is usual."},
    {ARG("pids-limit", ARG_INTEGER, struct limit_settings, pids), .value = "N", .min = 1,
     .max = 4194304, .help = "Limit processes and threads."},
    {ARG("disk", ARG_SIZE, struct limit_settings, disk), .value = "SIZE", .min = MIB,
     .max = 65536 * GIB,
     .help = "Kill the sandbox's processes when it has written more than this."},
    {ARG("size", ARG_STRING, struct limit_settings, size),
     .choices = CHOICES("small", "medium", "large"),
     .help = "1 CPU and 1 GiB, 2 and 4, or 4 and 8; --memory and --cpus win."},
    {ARG("limits", ARG_STRING, struct limit_settings, rule),
     .choices = CHOICES("strict", "auto", "best-effort"),
     .help = "When the host cannot enforce a limit: refuse, refuse only if it was asked for (the "
             "default), or warn."},
    {ARG("updated-limits", ARG_LIST, struct limit_settings, updated), .flags = ARG_INTERNAL},
    {0},
};

static const struct arg hardening_args[] = {
    {ARG("runtime", ARG_STRING, struct hardening_settings, runtime), .choices = RUNTIME_NAMES,
     .help = "The kernel that commands run on: the host's (the default), or gVisor's, which is "
             "slower and keeps them further from the host."},
    {ARG("runsc", ARG_STRING, struct hardening_settings, runsc), .value = "PROGRAM",
     .help = "Where gVisor's runsc is, if not on PATH."},
    {ARG("cap-drop", ARG_LIST, struct hardening_settings, cap_drop), .value = "CAP|ALL",
     .flags = ARG_ADDS, .help = "Take a capability away from root in the sandbox."},
    {ARG("cap-add", ARG_LIST, struct hardening_settings, cap_add), .value = "CAP",
     .flags = ARG_ADDS, .help = "Give back one that was taken. No other can be added."},
    {ARG("group-add", ARG_LIST, struct hardening_settings, groups), .value = "GROUP",
     .flags = ARG_ADDS, .help = "Put commands in this group of the image too, by name or number."},
    {ARG("ulimit", ARG_LIST, struct hardening_settings, ulimits), .value = "NAME=SOFT[:HARD]",
     .flags = ARG_ADDS,
     .help =
         "Set a resource limit of each command, such as nofile=4096, up to your own hard limit."},
    {ARG("read-only", ARG_BOOL, struct hardening_settings, read_only),
     .help = "Make the root read-only, apart from /tmp and /workspace."},
    {ARG("allow-setuid", ARG_BOOL, struct hardening_settings, allow_setuid),
     .help = "Let the image's setuid programs, such as sudo, make a user the sandbox's root."},
    {ARG("no-supervisor", ARG_BOOL, struct hardening_settings, no_supervisor),
     .help = "Leave the seccomp listener to the sandbox's programs. Renaming a directory of the "
             "image or the project then fails."},
    {0},
};

static const struct arg life_args[] = {
    {ARG("name", ARG_STRING, struct life_settings, name), .value = "NAME",
     .help = "A name to use in place of the id."},
    {ARG("label", ARG_MAP, struct life_settings, labels), .letter = 'l', .value = "KEY=VALUE",
     .help = "Attach a label."},
    {ARG("ttl", ARG_DURATION, struct life_settings, ttl), .value = "DURATION", .max = YEAR,
     .help = "Remove the sandbox this long after it was made."},
    {ARG("idle-timeout", ARG_DURATION, struct life_settings, idle_timeout), .value = "DURATION",
     .max = YEAR, .help = "Remove the sandbox after this long with no process and no call."},
    {0},
};

static const struct arg server_args[] = {
    {ARG("default-image", ARG_STRING, struct server_settings, default_image), .value = "IMAGE",
     .help = "The image of a call that names none; node:20-alpine unless set."},
    {ARG("allow-image", ARG_LIST, struct server_settings, allow_images), .value = "PREFIX",
     .help =
         "Let calls use, and pull, images under this name. Once given, this is the whole list."},
    {ARG("tools", ARG_STRING, struct server_settings, tools), .value = "all|coding|core|bash|LIST",
     .help = "Which tools to serve; LIST is names with commas between."},
    {ARG("allow-apply", ARG_BOOL, struct server_settings, allow_apply),
     .help = "Serve apply_changes, which writes to the project on the host."},
    {ARG("ask", ARG_BOOL, struct server_settings, ask),
     .help = "Serve request_access, with which an agent asks you for a network rule or memory."},
    {ARG("resume", ARG_BOOL, struct server_settings, resume),
     .help = "Go on in the unapplied work that an earlier server left on this project."},
    {ARG("max-memory", ARG_SIZE, struct server_settings, max_memory), .value = "SIZE",
     .min = 6 * MIB, .max = 65536 * GIB,
     .help = "The most memory that a call may ask for; 8 GiB unless set."},
    {ARG("max-cpus", ARG_NUMBER, struct server_settings, max_cpus), .value = "N", .min = 0.01,
     .max = 4096, .help = "The most CPUs that a call may ask for; 4 unless set."},
    {ARG("max-sandboxes", ARG_INTEGER, struct server_settings, max_sandboxes), .value = "N",
     .min = 1, .max = 65536,
     .help = "The most sandboxes that this server has made or reconnected to at once; 1024 unless "
             "set."},
    {ARG("max-snapshots", ARG_INTEGER, struct server_settings, max_snapshots), .value = "N",
     .min = 1, .max = 1000000,
     .help = "Calls take no snapshot while the store holds this many; 1024 unless set."},
    {ARG("max-result", ARG_SIZE, struct server_settings, max_result), .value = "SIZE",
     .min = 4 * KIB, .max = 3 * MIB,
     .help = "The most text in one result, which is cut to fit; 3 MiB unless set."},
    {ARG("pool", ARG_INTEGER, struct server_settings, pool), .value = "N", .max = 256,
     .help =
         "Keep this many default sandboxes ready, until no call has made one for five minutes."},
    {0},
};

static const struct arg general_args[] = {
    {ARG("store", ARG_STRING, struct general_settings, store), .value = "DIR",
     .help = "Where images and sandboxes are kept."},
    {ARG("config", ARG_STRING, struct general_settings, config), .value = "FILE",
     .help = "Read this configuration file instead of the user's own."},
    {ARG("log-level", ARG_STRING, struct general_settings, log_level),
     .choices = CHOICES("error", "warn", "info", "debug"),
     .help = "How much to log; warn unless set."},
    {ARG("log-file", ARG_STRING, struct general_settings, log_file), .value = "FILE",
     .help = "Append the log to this file instead of standard error."},
    {0},
};

const struct settings_group settings_groups[] = {
    {GROUP_PROCESS, "Process", process_args, offsetof(struct settings, process)},
    {GROUP_TERMINAL, "Terminal", terminal_args, offsetof(struct settings, terminal)},
    {GROUP_RUN, "Run", run_args, offsetof(struct settings, run)},
    {GROUP_SERVICE, "Service", service_settings_args, offsetof(struct settings, service)},
    {GROUP_LIMITS, "Limits", limit_args, offsetof(struct settings, limits)},
    {GROUP_HARDENING, "Hardening", hardening_args, offsetof(struct settings, hardening)},
    {GROUP_MOUNTS, "Files", mount_settings_args, offsetof(struct settings, mounts)},
    {GROUP_SYSTEM, "System", system_settings_args, offsetof(struct settings, system)},
    {GROUP_NETWORK, "Network", net_settings_args, offsetof(struct settings, network)},
    {GROUP_LIFE, "Life", life_args, offsetof(struct settings, life)},
    {GROUP_PULL, "Images", pull_settings_args, offsetof(struct settings, pull)},
    {GROUP_SERVER, "Server", server_args, offsetof(struct settings, server)},
    {GROUP_GENERAL, "General", general_args, offsetof(struct settings, general)},
    {0},
};

const struct runtime_traits *settings_runtime_traits(const char *name)
{
    static const struct runtime_traits native = {"native", .isolation = 0, .publishes_udp = true};
    static const struct runtime_traits gvisor = {"gvisor", .isolation = 1};
    return !name || text_equal(name, native.name) ? &native : &gvisor;
}

const char *settings_runtime(const char *name)
{
    return settings_runtime_traits(name)->name;
}

bool settings_runtime_reaches(const char *runtime, const char *floor)
{
    return settings_runtime_traits(runtime)->isolation >= settings_runtime_traits(floor)->isolation;
}

int settings_apply(struct settings *settings, unsigned groups, const cJSON *object,
                   enum arg_source source, struct err *err)
{
    for (const struct settings_group *group = settings_groups; group->bit; group++)
        if ((groups & group->bit) &&
            args_apply(group->args, object, source, (char *)settings + group->offset, err) < 0)
            return -1;
    return 0;
}

cJSON *settings_to_json(const struct settings *settings, unsigned groups)
{
    cJSON *object = json_object();
    for (const struct settings_group *group = settings_groups; group->bit; group++)
        if (groups & group->bit)
            args_to_json(group->args, (const char *)settings + group->offset, object);
    return object;
}

void settings_copy(const struct settings *source, struct settings *target)
{
    for (const struct settings_group *group = settings_groups; group->bit; group++)
        args_copy(group->args, (const char *)source + group->offset,
                  (char *)target + group->offset);
}

void settings_done(struct settings *settings)
{
    for (const struct settings_group *group = settings_groups; group->bit; group++)
        args_done(group->args, (char *)settings + group->offset);
}
