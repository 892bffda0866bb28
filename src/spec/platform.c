#include "cowfold/spec/platform.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "cowfold/base/strv.h"
#include "cowfold/base/text.h"

#if defined(__x86_64__)
#define NATIVE "linux/amd64"
#elif defined(__aarch64__)
#define NATIVE "linux/arm64"
#elif defined(__arm__)
#define NATIVE "linux/arm/v7"
#elif defined(__i386__)
#define NATIVE "linux/386"
#elif defined(__powerpc64__)
#define NATIVE "linux/ppc64le"
#elif defined(__s390x__)
#define NATIVE "linux/s390x"
#elif defined(__riscv)
#define NATIVE "linux/riscv64"
#elif defined(__loongarch64)
#define NATIVE "linux/loong64"
#else
#error "name this architecture as OCI does"
#endif

#define BEST_FIT 1000

char *platform_make(const char *os, const char *architecture, const char *variant)
{
    static const char *const aliases[][2] = {
        {"x86_64", "amd64"},   {"x86-64", "amd64"},  {"amd64/v1", "amd64"},   {"aarch64", "arm64"},
        {"arm64/v8", "arm64"}, {"arm64/8", "arm64"}, {"aarch64/v8", "arm64"}, {"i386", "386"},
        {"arm", "arm/v7"},     {"armhf", "arm/v7"},  {"armel", "arm/v6"},
    };
    bool has_variant = variant && *variant;
    /* Some builders leave the fields empty. Docker runs such images, taking them for native. */
    if (!architecture || !*architecture)
        architecture = strchr(NATIVE, '/') + 1;
    AUTO_FREE char *machine = string_format("%.32s%s%.32s", architecture, has_variant ? "/" : "",
                                            has_variant ? variant : "");
    for (size_t i = 0; i < COUNT(aliases); i++)
        if (text_equal(machine, aliases[i][0]))
            string_set(&machine, aliases[i][1]);
    return string_format("%.32s/%s", os && *os ? os : "linux", machine);
}

char *platform_parse(const char *text, struct err *err)
{
    if (!text)
        return string_copy(NATIVE);
    AUTO_STRV struct strv parts = {0};
    AUTO_FREE char *lower = string_format("%s%s", strchr(text, '/') ? "" : "linux/", text);
    for (char *at = lower; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    strv_split(&parts, lower, "/");
    if (parts.count < 2 || parts.count > 3 ||
        lower[strspn(lower, "abcdefghijklmnopqrstuvwxyz0123456789/._-")]) {
        err_set(err, ERR_ARGUMENT, "Write --platform as OS/ARCH[/VARIANT], such as linux/arm64.",
                "'%.100s' is not a platform", text);
        return NULL;
    }
    return platform_make(parts.items[0], parts.items[1], parts.items[2]);
}

/* "" or "/VARIANT". */
static const char *variant_of(const char *platform)
{
    const char *slash = strchr(platform, '/');
    return strchrnul(slash ? slash + 1 : platform, '/');
}

static bool same_architecture(const char *one, const char *other)
{
    size_t length = (size_t)(variant_of(one) - one);
    return variant_of(other) == other + length && strncmp(one, other, length) == 0;
}

static int generation(const char *platform)
{
    const char *number = text_after(variant_of(platform), "/v");
    unsigned long value = number ? strtoul(number, NULL, 10) : 0;
    return value < BEST_FIT / 2 ? (int)value : BEST_FIT / 2;
}

int platform_fit(const char *wanted, const char *offered)
{
    if (text_equal(wanted, offered))
        return BEST_FIT;
    /* A processor runs what was built for an earlier variant. */
    bool earlier = generation(offered) < generation(wanted);
    return same_architecture(wanted, offered) && earlier ? 1 + generation(offered) : 0;
}

bool platform_is_native(const char *platform)
{
    return platform && same_architecture(NATIVE, platform);
}
