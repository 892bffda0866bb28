#include "docker_options.h"

#include <string.h>
#include <strings.h>

#include "cowfold/base/log.h"
#include "cowfold/base/text.h"

#define ANY CHOICES("*")
#define SWITCH(key)                                                                                \
    {                                                                                              \
        .name = (key), .type = ARG_BOOL                                                            \
    }
#define VALUED(key)                                                                                \
    {                                                                                              \
        .name = (key), .type = ARG_STRING                                                          \
    }

#define PRIVATE_NETWORK                                                                            \
    "Put both sandboxes on one network: `cowfold network create NAME`, then --network NAME. They " \
    "reach each other by name."
#define BY_NAME_ONLY .reason = "cowfold gives each sandbox its addresses", .remedy = PRIVATE_NETWORK
#define OWN_RESOLVER                                                                               \
    .reason = "lookups go through the gateway, which asks the host's resolver",                    \
    .remedy = "Use --add-host NAME:ADDRESS for a name that the host does not know."
#define NO_DEVICES                                                                                 \
    .reason = "a sandbox gets no device of the host, since a driver is a way into the kernel",     \
    .remedy = "Run that step on the host, or in a virtual machine."
#define BY_CPUS .reason = "CPU time is limited in one way only", .remedy = "Use --cpus N."
#define NO_TIMES                                                                                   \
    .command = "logs", .reason = "a log holds no times", .remedy = "Use --tail N for its end."

struct docker_option {
    struct arg arg;
    const char *renamed;
    int (*translate)(const char *value, struct strv *ours, struct err *err);
    const char *const *harmless; /* the values that change nothing here; "*" is any */
    /* For any other value. Without a remedy, the option is ignored with a warning. */
    const char *reason;
    const char *remedy;
    bool on_exec;
    const char *command; /* the only one that knows it, in place of those that make a sandbox */
};

static int translate_security(const char *value, struct strv *ours, struct err *err)
{
    AUTO_FREE char *key = string_copy_n(value, strcspn(value, "=:"));
    const char *setting = value[strlen(key)] ? value + strlen(key) + 1 : "true";
    bool privileges = text_equal(key, "no-new-privileges");
    if (privileges && text_equal(setting, "true")) {
        STRV_ADD(ours, "allow-setuid", "false");
        return 0;
    }
    if ((privileges && text_equal(setting, "false")) ||
        (text_equal(key, "label") && text_equal(setting, "disable")) ||
        (text_equal(key, "apparmor") && text_equal(setting, "unconfined")) ||
        (text_equal(key, "seccomp") && text_equal(setting, "builtin")))
        return 0;
    return err_set(err, ERR_POLICY,
                   "Leave it out: debuggers and sanitizers work under cowfold's filter. Start a "
                   "web browser with --no-sandbox.",
                   "--security-opt '%.100s' is refused: a sandbox's seccomp filter, labels and "
                   "masked paths cannot be replaced or turned off",
                   value);
}

static int translate_attach(const char *value, struct strv *ours, struct err *err)
{
    if (text_equal(value, "stdin") || text_equal(value, "STDIN"))
        STRV_ADD(ours, "interactive", "true");
    else if (strcasecmp(value, "stdout") != 0 && strcasecmp(value, "stderr") != 0)
        return err_set(err, ERR_ARGUMENT, "Give stdin, stdout or stderr.",
                       "--attach cannot be '%.100s'", value);
    return 0;
}

static const struct docker_option options[] = {
    {VALUED("net"), .renamed = "network"},
    {VALUED("net-alias"), .renamed = "network-alias"},
    {{.name = "cpu-shares", .type = ARG_STRING, .letter = 'c'}, .renamed = "cpu-shares"},
    {VALUED("mount"), .translate = docker_mount_translate},
    {VALUED("security-opt"), .translate = translate_security},
    {{.name = "attach", .type = ARG_STRING, .letter = 'a'}, .translate = translate_attach},

    {SWITCH("init"), .harmless = ANY},
    {{.name = "quiet", .type = ARG_BOOL, .letter = 'q'}, .harmless = ANY},
    {SWITCH("disable-content-trust"), .harmless = CHOICES("true"),
     .reason = "cowfold verifies digests, and no signatures",
     .remedy = "Name the image by its digest, as IMAGE@sha256:HEX."},
    {SWITCH("sig-proxy"), .harmless = CHOICES("true"), .reason = "signals are always passed on"},
    {VALUED("log-driver"), .harmless = CHOICES("json-file", "local", "none"),
     .reason = "output is kept only for `cowfold logs`"},
    {VALUED("log-opt"), .harmless = ANY},
    {VALUED("memory-swap"), .harmless = ANY},
    {VALUED("memory-swappiness"), .harmless = ANY},
    {VALUED("memory-reservation"), .harmless = ANY},
    {VALUED("restart"), .harmless = CHOICES("no"),
     .reason = "there is no daemon to start a sandbox again"},
    {SWITCH("oom-kill-disable"), .harmless = CHOICES("false"),
     .reason = "a process that passes --memory is killed"},

    {SWITCH("privileged"), .harmless = CHOICES("false"), .on_exec = true,
     .reason = "root in a sandbox is never root on the host",
     .remedy = "Leave it out: installing packages, changing users and debugging work without it. "
               "Run a step that mounts, or that runs containers, in a virtual machine."},
    {VALUED("device"), NO_DEVICES},
    {VALUED("gpus"), NO_DEVICES},
    {VALUED("ipc"), .harmless = CHOICES("private", "shareable"),
     .reason = "a sandbox shares no memory with the host or with another",
     .remedy = "For a browser or PyTorch, give it more of its own: --shm-size 2g."},
    {VALUED("pid"), .reason = "a sandbox sees only its own processes",
     .remedy = "Use `cowfold exec` to run a command beside another."},
    {VALUED("uts"), .reason = "a sandbox has a host name of its own",
     .remedy = "Set it with --hostname."},
    {VALUED("userns"), .reason = "a sandbox always has a user namespace of its own",
     .remedy = "Leave it out: what root writes to a volume is yours already. To have your own id "
               "inside, use -u \"$(id -u):$(id -g)\"."},
    {VALUED("cgroupns"), .harmless = CHOICES("private"),
     .reason = "a sandbox sees only its own cgroup",
     .remedy = "Leave it out. `cowfold stats` shows what sandboxes use."},
    {VALUED("cgroup-parent"), .reason = "a sandbox's cgroup is made beneath the caller's",
     .remedy = "Start cowfold in that cgroup, as with `systemd-run --slice`."},
    {VALUED("sysctl"), .harmless = CHOICES("net.ipv4.ip_unprivileged_port_start=0"),
     .reason = "a sandbox cannot change the kernel's settings",
     .remedy = "Leave it out. Every user can already listen on a low port."},
    {VALUED("link"), .reason = "links are Docker's older way to join containers",
     .remedy = PRIVATE_NETWORK},
    {VALUED("ip"), BY_NAME_ONLY},
    {VALUED("ip6"), BY_NAME_ONLY},
    {VALUED("mac-address"), BY_NAME_ONLY},
    {VALUED("dns"), OWN_RESOLVER},
    {VALUED("dns-option"), OWN_RESOLVER},
    {VALUED("dns-search"), OWN_RESOLVER},
    {VALUED("volumes-from"), .reason = "a sandbox has only the mounts that it is given",
     .remedy = "Give both sandboxes the same -v NAME:DEST."},
    {VALUED("volume-driver"), .harmless = CHOICES("local"),
     .reason = "a volume is a directory of the store",
     .remedy = "Mount the filesystem on the host, and use -v HOST:DEST."},
    {VALUED("storage-opt"), .reason = "there are no storage drivers",
     .remedy = "Limit what a sandbox writes with --disk SIZE."},
    {VALUED("cpu-period"), BY_CPUS},
    {VALUED("cpu-quota"), BY_CPUS},
    {VALUED("cpuset-cpus"), .reason = "a sandbox has the processors of its caller",
     .remedy = "Use --cpus N, or start cowfold under `taskset -c LIST`."},
    {SWITCH("rm"), .command = "build", .harmless = ANY},
    {SWITCH("force-rm"), .command = "build", .harmless = ANY},
    {SWITCH("load"), .command = "build", .harmless = ANY},
    {VALUED("progress"), .command = "build", .harmless = CHOICES("auto", "plain"),
     .reason = "progress is always plain lines, which -q turns off"},
    {VALUED("cache-from"), .command = "build", .reason = "the only cache is the store's"},
    {SWITCH("push"), .command = "build", .harmless = CHOICES("false"),
     .reason = "a build only stores its image", .remedy = "Follow it with `cowfold push NAME`."},
    {VALUED("ssh"), .command = "build", .reason = "no socket of the host is given to a step",
     .remedy = "Give a key with --secret, or a token with --inject-header."},
    {VALUED("since"), NO_TIMES},
    {VALUED("until"), NO_TIMES},
};

const struct arg *docker_option_find(const struct command *command, const char *name, char letter)
{
    for (const struct docker_option *each = options; each < options + COUNT(options); each++)
        if ((name ? text_equal(name, each->arg.name) : letter == each->arg.letter) &&
            (each->command
                 ? text_equal(each->command, command->name)
                 : (command->groups & (each->on_exec ? GROUP_PROCESS : GROUP_HARDENING)) != 0))
            return &each->arg;
    return NULL;
}

int docker_option_translate(const struct arg *arg, const char *value, struct strv *ours,
                            struct err *err)
{
    const struct docker_option *option = (const struct docker_option *)arg;
    if (option->translate)
        return option->translate(value, ours, err);
    if (option->renamed) {
        STRV_ADD(ours, option->renamed, value);
        return 0;
    }
    for (const char *const *harmless = option->harmless; harmless && *harmless; harmless++)
        if (text_equal(*harmless, "*") || text_equal(*harmless, value))
            return 0;
    AUTO_FREE char *typed = arg->type == ARG_BOOL && text_equal(value, "true")
                                ? string_format("--%s", arg->name)
                                : string_format("--%s=%.100s", arg->name, value);
    if (option->remedy)
        return err_set(err, ERR_POLICY, option->remedy, "%s is refused: %s", typed, option->reason);
    log_line(LOG_WARNING, "%s has no effect: %s", typed, option->reason);
    return 0;
}

static const struct {
    const char *names;
    const char *reason;
    const char *remedy;
} commands[] = {
    {"compose", "it takes no settings from a project's files",
     "Make a network with `cowfold network create NAME`, and start each service with `cowfold run "
     "-d --wait --network NAME --name SERVICE`: see cowfold-ci(7)."},
    {"swarm service stack node context", "it has no daemon, here or elsewhere",
     "Run cowfold on other machines through SSH or Slurm: see cowfold-fleet(7)."},
    {"connect disconnect", "a sandbox's network is chosen when it is made",
     "Give --network NAME to `cowfold run` or `cowfold create`."},
    {"events", "it has no daemon to send them",
     "Use `cowfold wait`, `cowfold logs -f`, or `run -d --wait`."},
    {"attach", "a detached command's output goes to its log",
     "Follow that with `cowfold logs -f`, or start a shell with `cowfold exec -it`."},
    {"commit", "it saves a sandbox's files as a snapshot",
     "Use `cowfold snapshot create SANDBOX NAME`, and run the image snapshot:NAME."},
    {"buildx", "it has one builder, for this machine's platform", "Use `cowfold build`."},
    {"history", "an image's steps are part of its description",
     "Read \"history\" in the output of `cowfold image inspect IMAGE`."},
    {"import export", "it takes and gives whole images, and no tar of a root filesystem",
     "Use `cowfold image import` or `cowfold image export`. For a sandbox's files, use `cowfold "
     "cp` or `cowfold snapshot create`."},
    {"pause unpause", "it does not freeze sandboxes on request",
     "Use `cowfold kill -s STOP` and `-s CONT`, or `cowfold stop`."},
    {"top", "a sandbox's processes are seen from inside it",
     "Use `cowfold exec SANDBOX ps`, or `cowfold stats`."},
};

int docker_command_check(const char *name, struct err *err)
{
    const char *subcommand = text_after(name, "container ");
    subcommand = subcommand ? subcommand : text_after(name, "network ");
    subcommand = subcommand ? subcommand : text_after(name, "image ");
    AUTO_FREE char *word = string_copy_n(name, strcspn(name, " "));
    for (size_t i = 0; i < COUNT(commands); i++) {
        AUTO_STRV struct strv names = {0};
        strv_split(&names, commands[i].names, " ");
        if (strv_contains(&names, subcommand ? subcommand : word))
            return err_set(err, ERR_UNSUPPORTED, commands[i].remedy, "cowfold has no `%s`: %s",
                           subcommand ? subcommand : word, commands[i].reason);
    }
    return 0;
}
