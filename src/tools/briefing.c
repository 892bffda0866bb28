#include "cowfold/tools/briefing.h"

#include <string.h>

#include "cowfold/base/text.h"
#include "cowfold/tools/policy.h"
#include "cowfold/tools/tool.h"

#define LIST_LONGEST 250

static void add_list(struct buf *text, const struct strv *items)
{
    size_t end = text->length + LIST_LONGEST;
    size_t shown = 0;
    STRV_FOREACH (item, items) {
        AUTO_FREE char *printable = text_printable(item);
        if (text->length + strlen(printable) <= end)
            buf_format(text, "%s%s", shown++ ? ", " : "", printable);
    }
    if (shown < items->count)
        buf_format(text, "%s%zu not listed here", shown ? " and " : "", items->count - shown);
}

static void add_way_home(struct buf *text, const struct settings *policy)
{
    buf_add_string(text, " Your edits stay inside the sandbox. To put them in the user's files, ");
    if (tool_is_offered("apply_changes", &policy->server)) {
        buf_add_string(text, "call apply_changes.");
        return;
    }
    buf_format(text, "ask the user to run `cowfold apply %s`%s",
               policy->life.name ? policy->life.name : "SANDBOX",
               policy->life.name ? "" : " (`cowfold ls` shows the sandbox's id)");
    buf_add_string(text, policy->general.store ? ", with this server's --store." : ".");
}

static void add_workspace(struct buf *text, const struct settings *policy)
{
    const char *project = policy->mounts.project;
    if (!project) {
        buf_add_string(text, "There is no project: " WORKSPACE " is the sandbox's own directory, "
                             "and is deleted with it.");
        return;
    }
    AUTO_FREE char *path = text_printable(project);
    buf_format(text, WORKSPACE " is the user's project, %.*s.",
               (int)text_whole_length(path, strnlen(path, LIST_LONGEST)), path);
    if (mount_settings_holds_changes(&policy->mounts))
        add_way_home(text, policy);
    else if (mount_settings_project_mode(&policy->mounts) == MODE_RW)
        buf_add_string(text, " Your edits change the user's real files at once.");
    else
        buf_add_string(text, " It is read-only, so have commands write to /tmp.");
}

static void add_volumes(struct buf *text, const struct settings *policy)
{
    AUTO_STRV struct strv volumes = {0};
    STRV_FOREACH (volume, &policy->mounts.volumes) {
        AUTO_MOUNT_SPEC struct mount_spec spec = {0};
        if (mount_spec_parse_volume(volume, &spec, &(struct err){0}) == 0)
            strv_format(&volumes, "%s (%s)", spec.target,
                        spec.mode == MODE_RW   ? "writes reach the user's files"
                        : spec.mode == MODE_RO ? "read-only"
                                               : "writes stay inside");
    }
    if (volumes.count == 0)
        return;
    buf_add_string(text, "\nMounted from the user's machine: ");
    add_list(text, &volumes);
    buf_add_char(text, '.');
}

static void add_image(struct buf *text, const struct settings *policy)
{
    const char *image = policy_default_image(policy);
    buf_format(text, "\nThe image is %.250s%s%s.", image,
               text_equal(image, IMAGE_HOST) ? ", the programs of the user's own machine" : "",
               tool_is_offered("create_sandbox", &policy->server)
                   ? ", unless you give create_sandbox another"
                   : "");
}

static void add_network(struct buf *text, const struct settings *policy)
{
    AUTO_JSON cJSON *network = json_object();
    AUTO_STRV struct strv rules = {0};
    if (text_equal(policy->network.mode, "none")) {
        buf_add_string(text, "\nThere is no network.");
        return;
    }
    net_settings_describe(&policy->network, network);
    json_strings(network, "allow", &rules);
    buf_add_string(text, "\nThe network reaches ");
    if (text_equal(policy->network.mode, "public"))
        buf_add_string(text,
                       rules.count ? "the public internet, and " : "the public internet only");
    else
        buf_add_string(text, rules.count ? "only " : "nothing yet");
    add_list(text, &rules);
    buf_add_string(text, policy->server.ask
                             ? ". If you are denied what you need, call request_access."
                             : ". If you are denied what you need, deniedConnections in the result "
                               "says what to ask the user for.");
}

char *briefing_write(const struct settings *policy)
{
    struct buf text = {0};
    buf_add_string(&text, "You work in an isolated Linux sandbox, which the first call makes. ");
    add_workspace(&text, policy);
    add_volumes(&text, policy);
    add_image(&text, policy);
    add_network(&text, policy);
    return buf_take(&text);
}
