#include "cowfold/spec/ulimit.h"

#include <string.h>
#include <sys/resource.h>

#include "cowfold/base/text.h"
#include "cowfold/spec/args.h"

static const struct {
    const char *name;
    int resource;
} resources[] = {
    {"as", RLIMIT_AS},           {"core", RLIMIT_CORE},         {"cpu", RLIMIT_CPU},
    {"data", RLIMIT_DATA},       {"fsize", RLIMIT_FSIZE},       {"locks", RLIMIT_LOCKS},
    {"memlock", RLIMIT_MEMLOCK}, {"msgqueue", RLIMIT_MSGQUEUE}, {"nice", RLIMIT_NICE},
    {"nofile", RLIMIT_NOFILE},   {"nproc", RLIMIT_NPROC},       {"rss", RLIMIT_RSS},
    {"rtprio", RLIMIT_RTPRIO},   {"rttime", RLIMIT_RTTIME},     {"sigpending", RLIMIT_SIGPENDING},
    {"stack", RLIMIT_STACK},
};

static bool parse_value(const char *text, uint64_t *value)
{
    int64_t number = -1;
    bool valid =
        text_equal(text, "unlimited") || (text_parse_integer(text, &number) && number >= -1);
    *value = (uint64_t)number;
    return valid;
}

int ulimit_parse(const char *text, struct ulimit *limit, struct err *err)
{
    AUTO_STRV struct strv known = {0};
    AUTO_FREE char *name = string_copy(text);
    char *hard = name;
    strsep(&hard, "=");
    const char *soft = strsep(&hard, ":");
    if (!soft || !parse_value(soft, &limit->soft) ||
        !parse_value(hard ? hard : soft, &limit->hard) || limit->soft > limit->hard)
        return err_set(err, ERR_ARGUMENT,
                       "Write NAME=SOFT or NAME=SOFT:HARD, with SOFT no higher than HARD. -1 is no "
                       "limit.",
                       "'%.100s' is not valid for --ulimit", text);
    for (size_t i = 0; i < COUNT(resources); i++) {
        limit->resource = resources[i].resource;
        if (text_equal(name, resources[i].name))
            return 0;
        strv_add(&known, resources[i].name);
    }
    return args_unknown("ulimit", name, &known, err);
}
