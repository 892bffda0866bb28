/* cp. */
#include <string.h>

#include "command.h"
#include "copy.h"
#include "cowfold/base/log.h"
#include "cowfold/base/text.h"

#define USAGE "Write one side as SANDBOX:PATH. Put ./ before a host path that has a colon."

struct copy_flags {
    bool follow;
    char *user;
    int64_t timeout;
};

static const struct arg copy_args[] = {
    {ARG("follow-link", ARG_BOOL, struct copy_flags, follow), .letter = 'L',
     .help = "If SRC is a link, copy what it leads to."},
    {ARG("user", ARG_STRING, struct copy_flags, user), .letter = 'u', .value = "USER[:GROUP]",
     .help = "Read or write as this user of the sandbox."},
    {ARG("timeout", ARG_DURATION, struct copy_flags, timeout), .value = "DURATION", .max = 1e12,
     .help = "Give up after this long."},
    {0},
};

/* The PATH of SANDBOX:PATH, or NULL for a path of the host. */
static const char *path_inside(const char *operand)
{
    const char *end = operand + strcspn(operand, ":/");
    return *end != ':' || end == operand || operand[0] == '.' ? NULL : end[1] ? end + 1 : ".";
}

static int read_operands(const char *source, const char *destination, struct copy *copy,
                         struct err *err)
{
    const char *from = path_inside(source);
    const char *to = path_inside(destination);
    if (!from == !to)
        return err_set(err, ERR_ARGUMENT, USAGE, "%s of the paths is in a sandbox",
                       from ? "each" : "neither");
    if (text_equal(source, "-") || text_equal(destination, "-"))
        return err_set(err, ERR_ARGUMENT,
                       "Pipe through `cowfold exec -i SANDBOX tar`, or write ./-",
                       "cp does not read or write archives");
    if (strlen(source) >= PATH_MAX || strlen(destination) >= PATH_MAX)
        return err_set(err, ERR_ARGUMENT, "Give a shorter one.", "a path is too long");
    const char *named = from ? source : destination;
    copy->sandbox = string_copy_n(named, strcspn(named, ":"));
    copy->outward = from != NULL;
    copy->source = from ? from : source;
    copy->destination = to ? to : destination;
    return 0;
}

/* With the slashes around it. The sandbox needs no more of a host's path than that. */
static const char *last_name(const char *path)
{
    size_t length = strlen(path);
    while (length > 0 && path[length - 1] == '/')
        length--;
    const char *slash = memrchr(path, '/', length);
    return slash ? slash : path;
}

static int cp(struct invocation *invocation, struct err *err)
{
    const struct copy_flags *flags = invocation->flags;
    char *const *operands = invocation->operands.items;
    AUTO_RUNTIME(runtime);
    AUTO_RECORD struct record record = {0};
    AUTO(copy_done)
    struct copy copy = {.job = {.file_helper = true,
                                .user = string_copy(flags->user),
                                .workdir = string_copy(WORKSPACE),
                                .timeout = flags->timeout}};
    if (read_operands(operands[0], operands[1], &copy, err) < 0) {
        log_fatal(err);
        return EXIT_USAGE;
    }
    /* The stream below would wait for ever for a helper that never starts. */
    if (cli_find_sandbox(invocation, copy.sandbox, &runtime, &record, err) < 0 ||
        ask_to_wake(NULL, &runtime, record.id, err) < 0)
        return -1;
    if (copy.outward) {
        STRV_ADD(&copy.job.argv, "send", copy.source, flags->follow ? "follow" : NULL);
        return copy_out(&copy, &runtime, record.id, err);
    }
    STRV_ADD(&copy.job.argv, "receive", last_name(operands[0]), copy.destination);
    copy.stream.follow = flags->follow;
    return copy_in(&copy, &runtime, record.id, err);
}

const struct command copy_commands[] = {
    {.name = "cp",
     .operands = "SRC DEST",
     .summary = "Copy a file or a directory to or from a sandbox. One side is SANDBOX:PATH.",
     .flags = copy_args,
     .flags_size = sizeof(struct copy_flags),
     .min_operands = 2,
     .max_operands = 2,
     .run = cp},
    {0},
};
