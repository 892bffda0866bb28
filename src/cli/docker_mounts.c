/* Docker's named and anonymous volumes, which are caches here, and its --mount. */
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cowfold/base/file.h"
#include "cowfold/base/log.h"
#include "cowfold/base/text.h"
#include "docker_options.h"

#define MOUNT_FORM                                                                                 \
    "Write --mount type=bind|volume|tmpfs,source=SOURCE,target=DEST, and perhaps ,readonly."

static void add_cache(struct strv *ours, const struct mount_spec *spec, bool seeded)
{
    strv_add(ours, "cache");
    strv_add_owned(ours, mount_spec_format_cache(spec, seeded));
}

void docker_volume_translate(const char *value, struct strv *ours)
{
    AUTO_MOUNT_SPEC struct mount_spec spec = {0};
    struct stat status;
    if (*value == '/' && !strchr(value, ':')) {
        add_cache(ours, &(struct mount_spec){(char[]){MOUNT_ANONYMOUS}, (char *)value, MODE_RW},
                  true);
        return;
    }
    bool named = mount_spec_parse_volume(value, &spec, &(struct err){0}) == 0 &&
                 spec.mode != MODE_OVERLAY && mount_source_is_name(spec.source) &&
                 mount_source_check(spec.source, &(struct err){0}) == 0;
    if (named && lstat(spec.source, &status) < 0 && errno == ENOENT) {
        add_cache(ours, &spec, !mount_spec_has_option(value, "nocopy"));
        return;
    }
    /* A bare name that is in the working directory has always meant that file. */
    if (named)
        log_line(LOG_WARNING,
                 "-v mounts ./%s, where Docker would use a named volume: write ./%s, or --mount "
                 "source=%s,target=DEST for the volume",
                 spec.source, spec.source, spec.source);
    STRV_ADD(ours, "volume", value);
}

struct mount_fields {
    char *type;
    char *source;
    char *target;
    bool read_only;
    bool no_copy;
    char *size;
    char *mode;
    char *propagation;
    char *unused;
};

#define FIELD(key, kind, field) ARG(key, kind, struct mount_fields, field)

static const struct arg mount_args[] = {
    {FIELD("type", ARG_STRING, type), .choices = CHOICES("bind", "volume", "tmpfs")},
    {FIELD("source", ARG_STRING, source)},
    {FIELD("src", ARG_STRING, source)},
    {FIELD("target", ARG_STRING, target)},
    {FIELD("destination", ARG_STRING, target)},
    {FIELD("dst", ARG_STRING, target)},
    {FIELD("readonly", ARG_BOOL, read_only)},
    {FIELD("ro", ARG_BOOL, read_only)},
    {FIELD("volume-nocopy", ARG_BOOL, no_copy)},
    {FIELD("tmpfs-size", ARG_STRING, size)},
    {FIELD("tmpfs-mode", ARG_STRING, mode)},
    {FIELD("bind-propagation", ARG_STRING, propagation), .choices = CHOICES("private", "rprivate")},
    {FIELD("consistency", ARG_STRING, unused)},
    {FIELD("relabel", ARG_STRING, unused)},
    {0},
};

static void mount_fields_done(struct mount_fields *fields)
{
    args_done(mount_args, fields);
}

/* Fields have commas between. One that has a comma in it is between double quotes. */
static cJSON *split_fields(const char *text, struct err *err)
{
    AUTO_JSON cJSON *object = json_object();
    while (*text) {
        bool quoted = *text == '"';
        size_t length = strcspn(text + quoted, quoted ? "\"" : ",");
        AUTO_FREE char *key = string_copy_n(text + quoted, length);
        text += quoted + length;
        if (quoted && (*text++ != '"' || (*text && *text != ','))) {
            err_set(err, ERR_ARGUMENT, "Put a whole field between quotes, as in \"source=a,b\".",
                    "a quote is out of place");
            return NULL;
        }
        text += *text == ',';
        char *value = key;
        strsep(&value, "=");
        if (value && !*value) {
            err_set(err, ERR_ARGUMENT, MOUNT_FORM, "'%.100s' is empty", key);
            return NULL;
        }
        cJSON_DeleteItemFromObjectCaseSensitive(object, key);
        json_add_string(object, key, value ? value : "true");
    }
    return TAKE(object);
}

static int translate_tmpfs(const struct mount_fields *fields, struct strv *ours, struct err *err)
{
    AUTO_BUF struct buf text = {0};
    if (fields->source || (fields->size && strchr(fields->size, ',')) ||
        (fields->mode && strchr(fields->mode, ',')))
        return err_set(err, ERR_ARGUMENT, "Give target, tmpfs-size and tmpfs-mode.",
                       "a tmpfs has no source, one size and one mode");
    buf_format(&text, "%s:%s", fields->target, fields->read_only ? "ro" : "rw");
    if (fields->size)
        buf_format(&text, ",size=%s", fields->size);
    if (fields->mode)
        buf_format(&text, ",mode=%s", fields->mode);
    STRV_ADD(ours, "tmpfs", text.data);
    return 0;
}

static int translate_fields(const struct mount_fields *fields, struct strv *ours, struct err *err)
{
    if (!fields->target || *fields->target != '/' || strchr(fields->target, ':'))
        return err_set(err, ERR_ARGUMENT, MOUNT_FORM,
                       "the target must be an absolute path with no colon");
    if (text_equal(fields->type, "tmpfs"))
        return translate_tmpfs(fields, ours, err);
    if (fields->size || fields->mode)
        return err_set(err, ERR_ARGUMENT, "Add type=tmpfs.", "only a tmpfs has a size or a mode");
    struct mount_spec spec = {fields->source, fields->target,
                              fields->read_only ? MODE_RO : MODE_RW};
    if (!text_equal(fields->type, "bind")) {
        if (spec.source && settings_check_name("volume", spec.source, err) < 0)
            return strchr(spec.source, '/') ? err_hint(err, "For a path, add type=bind.") : -1;
        char anonymous[] = MOUNT_ANONYMOUS;
        spec.source = spec.source ? spec.source : anonymous;
        add_cache(ours, &spec, !fields->no_copy);
        return 0;
    }
    if (!spec.source)
        return err_set(err, ERR_ARGUMENT, MOUNT_FORM, "a bind needs a source");
    if (mount_source_check(spec.source, err) < 0)
        return -1;
    if (access(spec.source, F_OK) < 0)
        return err_errno(err, "Make it first, or use -v, which makes a missing directory.",
                         "cannot mount '%s'", spec.source);
    AUTO_FREE char *absolute = file_absolute(spec.source, err);
    if (!(spec.source = absolute))
        return -1;
    strv_add(ours, "volume");
    strv_add_owned(ours, mount_spec_format(&spec));
    return 0;
}

int docker_mount_translate(const char *value, struct strv *ours, struct err *err)
{
    AUTO(mount_fields_done) struct mount_fields fields = {0};
    AUTO_JSON cJSON *object = split_fields(value, err);
    if (!object || args_parse(mount_args, object, &fields, err) < 0 ||
        translate_fields(&fields, ours, err) < 0)
        return err_prefix(err, "--mount '%.200s'", value);
    return 0;
}
