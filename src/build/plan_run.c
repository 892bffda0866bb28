/* RUN and its mounts. */
#include <stdlib.h>
#include <string.h>

#include "cowfold/base/path.h"
#include "instruction.h"
#include "planner.h"

#define MOUNTS_MAX 64
#define SCRIPT "/.cowfold-script"

static const struct arg run_fields[] = {
    {ARG("argv", ARG_LIST, struct run_order, argv)},
    {ARG("env", ARG_LIST, struct run_order, env)},
    {ARG("user", ARG_STRING, struct run_order, user)},
    {ARG("workdir", ARG_STRING, struct run_order, workdir)},
    {ARG("no-network", ARG_BOOL, struct run_order, no_network)},
    {0},
};

static const struct arg mount_fields[] = {
    {ARG("target", ARG_STRING, struct run_mount, target)},
    {ARG("id", ARG_STRING, struct run_mount, id)},
    {ARG("variable", ARG_STRING, struct run_mount, variable)},
    {ARG("size", ARG_SIZE, struct run_mount, size)},
    {ARG("writable", ARG_BOOL, struct run_mount, writable)},
    {ARG("content", ARG_STRUCT, struct run_mount, content), .members = copy_order_fields},
    {0},
};

/* The options of one --mount, under their usual names. */
struct mount_options {
    char *type, *target, *source, *from, *id, *sharing, *mode, *uid, *gid, *size, *env;
    char *required, *rw, *ro;
};

#define OPTION(key, field) ARG(key, ARG_STRING, struct mount_options, field)

static const struct arg option_fields[] = {
    {OPTION("type", type)},
    {OPTION("target", target)},
    {OPTION("dst", target)},
    {OPTION("destination", target)},
    {OPTION("source", source)},
    {OPTION("src", source)},
    {OPTION("from", from)},
    {OPTION("id", id)},
    {OPTION("sharing", sharing)},
    {OPTION("mode", mode)},
    {OPTION("uid", uid)},
    {OPTION("gid", gid)},
    {OPTION("size", size)},
    {OPTION("env", env)},
    {OPTION("rw", rw)},
    {OPTION("readwrite", rw)},
    {OPTION("ro", ro)},
    {OPTION("readonly", ro)},
    {OPTION("required", required)},
    {0},
};

static void options_done(struct mount_options *options)
{
    args_done(option_fields, options);
}

void plan_run_done(struct run_order *run)
{
    while (run->mount_count > 0)
        args_done(mount_fields, &run->mounts[--run->mount_count]);
    free(run->mounts);
    args_done(run_fields, run);
}

cJSON *plan_describe_run(const struct run_order *run)
{
    cJSON *object = json_object();
    args_to_json(run_fields, run, object);
    cJSON *mounts = json_add(object, "mounts", json_array());
    for (size_t i = 0; i < run->mount_count; i++) {
        cJSON *mount = json_add(mounts, NULL, json_object());
        json_add_integer(mount, "type", run->mounts[i].type);
        args_to_json(mount_fields, &run->mounts[i], mount);
    }
    return object;
}

static int read_options(const struct planner *planner, const char *text,
                        struct mount_options *options, struct err *err)
{
    AUTO_STRV struct strv fields = {0};
    AUTO_STRV struct strv pairs = {0};
    AUTO_STRV struct strv switches = {0};
    STRV_ADD(&switches, "rw", "readwrite", "ro", "readonly", "required");
    instruction_split_fields(text, &fields);
    STRV_FOREACH (field, &fields) {
        if (!strchr(field, '=') && !strv_contains(&switches, field))
            return err_set(err, ERR_ARGUMENT, "Write it as NAME=VALUE.",
                           "the mount's option '%.100s' needs a value", field);
        strv_format(&pairs, "%s%s", field, strchr(field, '=') ? "" : "=true");
    }
    for (const struct arg *field = option_fields; field->name; field++)
        if (plan_option(planner, &pairs, field->name, (char **)((char *)options + field->offset),
                        err) < 0)
            return -1;
    return 0;
}

static int set_attributes(const struct mount_options *options, const char *usual_mode,
                          struct copy_order *content, struct err *err)
{
    content->owner = string_format("%s:%s", options->uid ? options->uid : "0",
                                   options->gid ? options->gid : "0");
    content->mode = string_copy(options->mode ? options->mode : usual_mode);
    if (content->owner[strspn(content->owner, "0123456789:")])
        return err_set(err, ERR_ARGUMENT, "Give numbers.", "a mount's uid:gid cannot be '%.100s'",
                       content->owner);
    return plan_check_mode(content->mode, err);
}

static int set_source(const struct planner *planner, const struct mount_options *options,
                      struct copy_order *content, struct err *err)
{
    strv_add(&content->sources, options->source ? options->source : "/");
    if (options->from)
        content->from = planner->find_source(planner->finder, options->from, err);
    return options->from && !content->from ? -1 : 0;
}

static int plan_cache(const struct planner *planner, const struct mount_options *options,
                      struct run_mount *mount, struct err *err)
{
    const char *sharing = options->sharing ? options->sharing : "shared";
    mount->id = string_copy(options->id ? options->id : mount->target);
    mount->exclusive = text_equal(sharing, "locked") || text_equal(sharing, "private");
    if (!mount->exclusive && !text_equal(sharing, "shared"))
        return err_set(err, ERR_ARGUMENT, "Give shared, private or locked.",
                       "sharing cannot be '%.100s'", sharing);
    if (options->from)
        return set_source(planner, options, &mount->content, err);
    strv_add(&mount->content.directories, "/" RUN_MOUNT_CONTENT);
    return set_attributes(options, "755", &mount->content, err);
}

static int plan_secret(const struct planner *planner, const struct mount_options *options,
                       struct run_mount *mount, struct err *err)
{
    const char *id = options->id ? options->id : options->source;
    if (!id && !mount->target)
        return err_set(err, ERR_ARGUMENT, "Give it id=NAME.", "the secret has no id");
    mount->id = string_copy(id ? id : path_name(mount->target));
    mount->variable = string_copy(options->env);
    if (!mount->target && !mount->variable) {
        AUTO_FREE char *usual = string_format("/run/secrets/%s", path_name(mount->id));
        mount->target = path_tidy(usual);
    }
    if (plan_switch("required", options->required, &mount->required, err) < 0)
        return -1;
    if (mount->required && !strv_contains(planner->request->secrets, mount->id))
        return err_set(err, ERR_NOT_FOUND, "Give it with --secret id=NAME,src=FILE.",
                       "the secret '%.100s' is required", mount->id);
    return set_attributes(options, "400", &mount->content, err);
}

static int check_target(const struct run_order *run, const struct run_mount *mount, struct err *err)
{
    const char *target = mount->target;
    if (!target)
        return err_set(err, ERR_ARGUMENT, "Give it target=PATH.", "the mount has no target");
    if (!target[1] || strchr(target, ':') || path_within(target, "/proc") ||
        path_within(target, "/sys") || path_within(target, "/dev"))
        return err_set(err, ERR_ARGUMENT,
                       "Choose a target with no colon, outside /dev, /proc and /sys.",
                       "nothing can be mounted at '%.200s'", target);
    for (const struct run_mount *other = run->mounts; other < mount; other++)
        if (text_equal(other->target, target))
            return err_set(err, ERR_ARGUMENT, "Keep one.", "two mounts have the target '%.200s'",
                           target);
    return 0;
}

static struct run_mount *new_mount(struct run_order *run)
{
    run->mounts = memory_resize(run->mounts, run->mount_count + 1, sizeof(struct run_mount));
    run->mounts[run->mount_count] = (struct run_mount){
        .content = {.destination = string_copy("/" RUN_MOUNT_CONTENT), .whole = true}};
    return &run->mounts[run->mount_count++];
}

static int add_mount(const struct planner *planner, const char *text, struct run_order *run,
                     struct err *err)
{
    AUTO(options_done) struct mount_options options = {0};
    if (run->mount_count == MOUNTS_MAX)
        return err_set(err, ERR_ARGUMENT, "Mount a directory that holds several of them.",
                       "a RUN has at most %d mounts", MOUNTS_MAX);
    if (read_options(planner, text, &options, err) < 0)
        return -1;
    struct run_mount *mount = new_mount(run);
    mount->target = options.target ? plan_path(planner, options.target) : NULL;
    if (text_equal(options.type, "secret")) {
        mount->type = RUN_MOUNT_SECRET;
        if (plan_secret(planner, &options, mount, err) < 0)
            return -1;
        return mount->target ? check_target(run, mount, err) : 0;
    }
    mount->type = text_equal(options.type, "cache")   ? RUN_MOUNT_CACHE
                  : text_equal(options.type, "tmpfs") ? RUN_MOUNT_TMPFS
                                                      : RUN_MOUNT_BIND;
    bool read_only = mount->type == RUN_MOUNT_BIND;
    if (check_target(run, mount, err) < 0 || plan_switch("ro", options.ro, &read_only, err) < 0)
        return -1;
    mount->writable = !read_only;
    if (plan_switch("rw", options.rw, &mount->writable, err) < 0)
        return -1;
    if (options.size && !text_parse_size(options.size, &mount->size))
        return err_set(err, ERR_ARGUMENT, "Write it as 64m.", "'%.100s' is not a size",
                       options.size);
    return mount->type == RUN_MOUNT_CACHE  ? plan_cache(planner, &options, mount, err)
           : mount->type == RUN_MOUNT_BIND ? set_source(planner, &options, &mount->content, err)
                                           : 0;
}

static void add_script(struct run_order *run, const char *script)
{
    struct run_mount *mount = new_mount(run);
    mount->type = RUN_MOUNT_SECRET;
    mount->target = string_copy(SCRIPT);
    mount->content.mode = string_copy("755");
    STRV_ADD(&mount->content.documents, RUN_MOUNT_CONTENT, script);
    strv_add(&run->argv, SCRIPT);
}

/* A here-document alone is the script. Any other is for the shell to read. */
static void choose_command(const struct planner *planner, const struct instruction *instruction,
                           struct run_order *run)
{
    const struct heredoc *heredocs = instruction->heredocs;
    AUTO_BUF struct buf script = {0};
    bool alone = instruction->heredoc_count == 1 && text_equal(instruction->rest, heredocs->word);
    if (alone && text_after(heredocs->content, "#!")) {
        add_script(run, heredocs->content);
        return;
    }
    buf_add_string(&script, !alone               ? instruction->rest
                            : *heredocs->content ? heredocs->content
                                                 : ":");
    for (size_t i = 0; !alone && i < instruction->heredoc_count; i++)
        buf_format(&script, "\n%s%s", heredocs[i].content, heredocs[i].name);
    plan_command(planner, instruction, script.data, &run->argv);
}

int plan_run(struct planner *planner, const struct instruction *instruction, struct run_order *run,
             struct err *err)
{
    const char *user = json_string(plan_settings(planner->stage), "User");
    run->user = user && *user ? string_copy(user) : NULL;
    run->workdir = plan_path(planner, ".");
    run->no_network = text_equal(strv_lookup(&instruction->flags, "network"), "none");
    /* Each RUN has a copy of them all. */
    plan_variables(planner, &run->env);
    STRV_FOREACH (pair, &run->env)
        if (expand_charge(&planner->scope, strlen(pair), err) < 0)
            return -1;
    STRV_FOREACH (flag, &instruction->flags)
        if (text_after(flag, "mount=") && add_mount(planner, flag + strlen("mount="), run, err) < 0)
            return -1;
    choose_command(planner, instruction, run);
    return 0;
}
