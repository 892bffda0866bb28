#include "cowfold/spec/system_settings.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cowfold/base/path.h"
#include "cowfold/base/text.h"
#include "cowfold/spec/address.h"
#include "cowfold/spec/gateway_address.h"
#include "cowfold/spec/settings.h"

#define HOSTNAME_MOST 64 /* the kernel's limit */
#define NAME_MOST 253
#define TMPFS_MOST 64

const struct arg system_settings_args[] = {
    {ARG("hostname", ARG_STRING, struct system_settings, hostname), .letter = 'h', .value = "NAME",
     .help = "The sandbox's host name; the start of its id unless set."},
    {ARG("add-host", ARG_LIST, struct system_settings, hosts), .value = "NAME:ADDRESS",
     .flags = ARG_ADDS,
     .help = "Add a line to /etc/hosts. The address host-gateway is the host's. The network rules "
             "still decide what can be reached."},
    {ARG("tmpfs", ARG_LIST, struct system_settings, tmpfs), .value = "DEST[:OPTION,...]",
     .flags = ARG_ADDS,
     .help = "Mount an empty filesystem in memory. The options are size, mode, uid, gid, "
             "nr_inodes, exec and ro."},
    {ARG("shm-size", ARG_SIZE, struct system_settings, shm_size), .value = "SIZE", .min = 4 * KIB,
     .max = 65536 * GIB, .help = "The size of /dev/shm; 64 MiB unless set."},
    {0},
};

static int check_host_name(const char *name, size_t most, struct err *err)
{
    bool valid = *name && strlen(name) <= most && *name != '-' && *name != '.';
    for (const char *at = name; valid && *at; at++)
        valid = isalnum((unsigned char)*at) || strchr("_.-", *at);
    if (valid)
        return 0;
    err_set(err, ERR_ARGUMENT, NULL, "'%.300s' is not a valid host name", name);
    return err_hint(err, "Use up to %zu letters, digits, '_', '.' and '-'.", most);
}

static bool parse_host_address(const char *text, struct address *address)
{
    if (text_equal(text, "host-gateway"))
        return address_parse(GATEWAY_HOST_ADDRESS, address);
    bool bracketed = *text == '[' && text_ends_with(text, "]");
    AUTO_FREE char *bare =
        bracketed ? string_copy_n(text + 1, strlen(text) - 2) : string_copy(text);
    return address_parse(bare, address);
}

int system_settings_hosts(const struct system_settings *settings, struct buf *lines,
                          struct err *err)
{
    STRV_FOREACH (host, &settings->hosts) {
        struct address address;
        size_t length = strcspn(host, ":=");
        AUTO_FREE char *name = string_copy_n(host, length);
        if (!host[length] || !parse_host_address(host + length + 1, &address))
            return err_set(err, ERR_ARGUMENT,
                           "Write NAME:ADDRESS, with an IP address or host-gateway.",
                           "'%.300s' is not valid for --add-host", host);
        if (check_host_name(name, NAME_MOST, err) < 0)
            return -1;
        buf_format(lines, "%s\t%s\n", address_format(&address, (char[ADDRESS_TEXT_SIZE]){0}), name);
    }
    return 0;
}

void tmpfs_spec_done(struct tmpfs_spec *spec)
{
    free(spec->target);
    strv_done(&spec->options);
}

static bool parse_digits(const char *text, int base, const char *suffix, int64_t most,
                         int64_t *value)
{
    char *end;
    *value = strtoll(text, &end, base);
    return isdigit((unsigned char)*text) && text_equal(end, suffix) && *value <= most;
}

/* The value as the kernel is to read it, or NULL. */
static char *tmpfs_value(const char *key, const char *text)
{
    int64_t value;
    bool is_size = text_equal(key, "size");
    if (is_size && parse_digits(text, 10, "%", 100, &value))
        return string_format("%" PRId64 "%%", value);
    if (text_equal(key, "mode") && parse_digits(text, 8, "", 07777, &value))
        return string_format("%" PRIo64, value);
    if (is_size || text_equal(key, "nr_inodes")
            ? text_parse_size(text, &value)
            : (text_equal(key, "uid") || text_equal(key, "gid")) &&
                  parse_digits(text, 10, "", UINT32_MAX - 1, &value))
        return string_format("%" PRId64, value);
    return NULL;
}

static bool add_tmpfs_option(struct tmpfs_spec *spec, const char *option)
{
    static const char *const usual[] = {"defaults", "nosuid", "nodev", "relatime", "noatime"};
    AUTO_FREE char *key = string_copy_n(option, strcspn(option, "="));
    const char *text = text_after(option + strlen(key), "=");
    AUTO_FREE char *value = text ? tmpfs_value(key, text) : NULL;
    if (value)
        STRV_ADD(&spec->options, key, value);
    else if (text_equal(option, "ro") || text_equal(option, "rw"))
        spec->read_only = text_equal(option, "ro");
    else if (text_equal(option, "exec") || text_equal(option, "noexec"))
        spec->executable = text_equal(option, "exec");
    else
        for (size_t i = 0; !text_equal(option, usual[i]);)
            if (++i == COUNT(usual))
                return false;
    return true;
}

static bool is_reserved(const char *target)
{
    return text_equal(target, "/") || path_within(target, "/proc") || path_within(target, "/sys") ||
           (path_within(target, "/dev") && !text_equal(target, TMPFS_SHARED_MEMORY));
}

int tmpfs_spec_parse(const char *text, struct tmpfs_spec *spec, struct err *err)
{
    AUTO_STRV struct strv options = {0};
    AUTO_FREE char *target = string_copy_n(text, strcspn(text, ":"));
    if (*target != '/')
        return err_set(err, ERR_ARGUMENT, "Write --tmpfs DEST[:OPTION,...], with an absolute DEST.",
                       "'%.300s' is not a valid tmpfs", text);
    spec->target = path_tidy(target);
    if (is_reserved(spec->target))
        return err_set(err, ERR_POLICY, "Choose another destination.",
                       "no tmpfs may be mounted at '%.300s'", spec->target);
    if (text[strlen(target)])
        strv_split(&options, text + strlen(target) + 1, ",");
    STRV_FOREACH (option, &options)
        if (!add_tmpfs_option(spec, option))
            return err_set(err, ERR_ARGUMENT,
                           "Use size=64m, mode=1777, uid=N, gid=N, nr_inodes=N, exec or ro.",
                           "'%.100s' is not a valid option of --tmpfs", option);
    return 0;
}

static void list_destinations(const struct mount_settings *mounts, struct strv *targets)
{
    AUTO_JSON cJSON *described = json_object();
    const char *const kinds[] = {"mounts", "caches"};
    const cJSON *mount;
    mount_settings_describe(mounts, described);
    for (size_t i = 0; i < COUNT(kinds); i++)
        cJSON_ArrayForEach (mount, json_get(described, kinds[i]))
            strv_add(targets, json_string(mount, "path"));
    if (mounts->project)
        strv_add(targets, WORKSPACE);
}

static int check_tmpfs(const struct strv *texts, const struct mount_settings *mounts,
                       struct err *err)
{
    AUTO_STRV struct strv covers = {0};
    AUTO_STRV struct strv taken = {0};
    if (texts->count > TMPFS_MOST)
        return err_set(err, ERR_ARGUMENT, "Mount one that holds several of them.",
                       "--tmpfs is given more than %d times", TMPFS_MOST);
    list_destinations(mounts, &covers);
    STRV_FOREACH (text, texts) {
        AUTO_TMPFS_SPEC struct tmpfs_spec spec = {0};
        if (tmpfs_spec_parse(text, &spec, err) < 0)
            return -1;
        if (strv_contains(&taken, spec.target))
            return err_set(err, ERR_ARGUMENT, "Give --tmpfs once for each destination.",
                           "there is already a tmpfs at '%.300s'", spec.target);
        strv_add(&taken, spec.target);
        STRV_FOREACH (cover, &covers)
            if (path_within(spec.target, cover))
                return err_set(err, ERR_ARGUMENT, "Choose another destination, or use --cache.",
                               "the tmpfs at '%.300s' would lie under the mount at '%.300s'",
                               spec.target, cover);
    }
    return 0;
}

int system_settings_check(const struct system_settings *settings,
                          const struct mount_settings *mounts, struct err *err)
{
    AUTO_BUF struct buf lines = {0};
    if ((settings->hostname && check_host_name(settings->hostname, HOSTNAME_MOST, err) < 0) ||
        system_settings_hosts(settings, &lines, err) < 0)
        return -1;
    return settings->tmpfs.count ? check_tmpfs(&settings->tmpfs, mounts, err) : 0;
}
