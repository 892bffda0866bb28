/* A tool's entry in tools/list. */
#include <inttypes.h>

#include "capture.h"
#include "cowfold/base/text.h"
#include "cowfold/tools/briefing.h"
#include "cowfold/tools/policy.h"
#include "cowfold/tools/tool.h"

/* NOLINTNEXTLINE(misc-no-recursion): over our own tables. */
static cJSON *value_schema(enum field_type type, const struct field *members)
{
    static const char *const names[] = {
        [FIELD_STRING] = "string", [FIELD_INTEGER] = "integer", [FIELD_NUMBER] = "number",
        [FIELD_BOOL] = "boolean",  [FIELD_OBJECT] = "object",   [FIELD_STRINGS] = "array",
        [FIELD_OBJECTS] = "array", [FIELD_PAGE] = "string",
    };
    AUTO_STRV struct strv required = {0};
    cJSON *schema = json_object();
    json_add_string(schema, "type", names[type]);
    if (type == FIELD_STRINGS || type == FIELD_OBJECTS)
        json_add(schema, "items",
                 value_schema(type == FIELD_STRINGS ? FIELD_STRING : FIELD_OBJECT, members));
    if (type != FIELD_OBJECT)
        return schema;
    cJSON *properties = json_add(schema, "properties", json_object());
    for (const struct field *field = members; field && field->name; field++) {
        json_add(properties, field->name, value_schema(field->type, field->members));
        if (!field->optional)
            strv_add(&required, field->name);
    }
    if (required.count)
        json_add_strings(schema, "required", &required);
    return schema;
}

static cJSON *input_schema(const struct arg *table, const struct settings *policy)
{
    const struct limit_settings limits = policy_usual_limits(policy);
    AUTO_STRV struct strv defaults = {0};
    AUTO_BUF struct buf rows = {0};
    strv_format(&defaults, "image=%s", policy_default_image(policy));
    strv_format(&defaults, "memoryLimitMb=%" PRId64, limits.memory / MIB);
    strv_format(&defaults, "cpuLimit=%g", limits.cpus);
    strv_format(&defaults, "pidsLimit=%" PRId64, limits.pids);
    strv_format(&defaults, "diskLimitMb=%" PRId64, limits.disk / MIB);
    strv_format(&defaults, "timeoutMs=%" PRId64,
                policy->process.timeout ? policy->process.timeout : CAPTURE_TIMEOUT);
    for (; table && table->name; table++) {
        struct arg row = *table;
        if ((row.flags & ARG_DEFAULT_LATER) && strv_lookup(&defaults, row.name))
            row.fallback = strv_lookup(&defaults, row.name);
        buf_add(&rows, &row, sizeof row);
    }
    buf_add(&rows, &(struct arg){0}, sizeof(struct arg));
    return args_schema((const struct arg *)rows.data);
}

cJSON *tool_describe(const struct tool *tool, const struct settings *policy)
{
    AUTO_FREE char *briefing = tool->traits & TOOL_BRIEFS ? briefing_write(policy) : NULL;
    cJSON *entry = json_object();
    json_add_string(entry, "name", tool->name);
    json_add_owned(entry, "description",
                   briefing ? string_format("%s\n%s", tool->description, briefing)
                            : string_copy(tool->description));
    json_add(entry, "inputSchema", input_schema(tool->args, policy));
    cJSON *properties = json_get(
        json_add(entry, "outputSchema", value_schema(FIELD_OBJECT, tool->result)), "properties");
    /* Any call may bring the session's news, or the warnings of the default sandbox. */
    if (!json_get(properties, "warnings"))
        json_add(properties, "warnings", value_schema(FIELD_STRINGS, NULL));
    cJSON *annotations = json_add(entry, "annotations", json_object());
    json_add_bool(annotations, "readOnlyHint", tool->traits & TOOL_READ_ONLY);
    json_add_bool(annotations, "destructiveHint", tool->traits & TOOL_DESTRUCTIVE);
    json_add_bool(annotations, "idempotentHint", tool->traits & (TOOL_IDEMPOTENT | TOOL_READ_ONLY));
    json_add_bool(annotations, "openWorldHint", tool->traits & TOOL_OPEN_WORLD);
    return entry;
}
