/* The stages: which are needed, what each starts from, and in which order they come. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "cowfold/spec/platform.h"
#include "cowfold/spec/reference.h"
#include "planner.h"

#define EXPANSION_MAX ((size_t)(32 * MIB))

/* A FROM, and the instructions up to the next. */
struct section {
    const struct instruction *from;
    size_t count;
    struct stage *stage;
    bool begun;
};

struct outline {
    const struct plan_request *request;
    struct plan *plan;
    struct section sections[PLAN_STAGES_MAX];
    size_t count;
    struct strv globals;
    struct strv declared;
    size_t room;
    bool placed; /* the error has its FILE:LINE */
};

static void stage_free(struct stage **stage)
{
    if (!*stage)
        return;
    for (struct step *step = (*stage)->steps; (*stage)->step_count > 0; step++) {
        (*stage)->step_count--;
        free(step->text);
        args_done(copy_order_fields, &step->copy);
        plan_run_done(&step->run);
    }
    free((*stage)->steps);
    free((*stage)->name);
    free((*stage)->text);
    image_done(&(*stage)->base);
    json_release(&(*stage)->config);
    strv_done(&(*stage)->arguments);
    free(TAKE(*stage));
}

void plan_done(struct plan *plan)
{
    while (plan->count > 0)
        stage_free(&plan->stages[--plan->count]);
    free(TAKE(plan->stages));
    strv_done(&plan->proxies);
    strv_done(&plan->warnings);
}

static struct stage *add_stage(struct plan *plan, struct stage *stage)
{
    plan->stages = memory_resize(plan->stages, plan->count + 1, sizeof(struct stage *));
    stage->index = plan->count;
    return plan->stages[plan->count++] = stage;
}

static int place(struct outline *outline, size_t line, struct err *err)
{
    if (!outline->placed)
        err_prefix(err, "%s:%zu", outline->request->dockerfile->name, line);
    outline->placed = true;
    return -1;
}

static const char *section_name(const struct section *section)
{
    return section->from->words.count == 3 ? section->from->words.items[2] : NULL;
}

/* Among those before `end`. */
static struct section *find_section(struct outline *outline, const char *name,
                                    const struct section *end)
{
    for (struct section *section = outline->sections; section < end; section++)
        if (section_name(section) && strcasecmp(section_name(section), name) == 0)
            return section;
    return NULL;
}

static int add_section(struct outline *outline, const struct instruction *from, struct err *err)
{
    if (outline->count == PLAN_STAGES_MAX)
        return err_set(err, ERR_ARGUMENT, "Split the file.", "there are more than %d stages",
                       PLAN_STAGES_MAX);
    struct section *section = &outline->sections[outline->count++];
    section->from = from;
    const char *name = section_name(section);
    bool valid = !name || isalpha((unsigned char)*name);
    for (const char *at = name; at && *at; at++)
        valid = valid && (isalnum((unsigned char)*at) || strchr("_.-", *at));
    if (!valid)
        return err_set(err, ERR_ARGUMENT, "Use a letter, and then letters, digits, _, . and -.",
                       "'%.100s' is not a valid name for a stage", name);
    if (name && find_section(outline, name, section))
        return err_set(err, ERR_ARGUMENT, "Rename one.", "two stages are called '%.100s'", name);
    return 0;
}

static int add_platform_arguments(struct outline *outline, struct err *err)
{
    static const char *const machines[] = {"BUILD", "TARGET"};
    AUTO_FREE char *platform = platform_parse(NULL, err);
    AUTO_STRV struct strv parts = {0};
    if (!platform)
        return -1;
    strv_split(&parts, platform, "/");
    for (size_t i = 0; i < COUNT(machines); i++) {
        strv_format(&outline->globals, "%sPLATFORM=%s", machines[i], platform);
        strv_format(&outline->globals, "%sOS=%s", machines[i], parts.items[0]);
        strv_format(&outline->globals, "%sARCH=%s", machines[i], parts.items[1]);
        strv_format(&outline->globals, "%sVARIANT=%s", machines[i],
                    parts.count > 2 ? parts.items[2] : "");
    }
    return 0;
}

static struct planner global_planner(struct outline *outline)
{
    return (struct planner){
        .request = outline->request,
        .globals = &outline->globals,
        .declared = &outline->declared,
        .scope = {&outline->globals, outline->request->dockerfile->escape, &outline->room}};
}

static int read_outline(struct outline *outline, struct err *err)
{
    const struct dockerfile *dockerfile = outline->request->dockerfile;
    struct planner planner = global_planner(outline);
    for (size_t i = 0; i < dockerfile->count; i++) {
        const struct instruction *each = &dockerfile->instructions[i];
        int result = 0;
        if (each->keyword == KEYWORD_FROM)
            result = add_section(outline, each, err);
        else if (outline->count > 0)
            outline->sections[outline->count - 1].count++;
        else if (each->keyword == KEYWORD_ARG)
            result = plan_arguments(&planner, each, &outline->globals, err);
        else
            result = err_set(err, ERR_ARGUMENT, "Begin with FROM IMAGE, or FROM scratch.",
                             "only ARG may come before the first FROM");
        if (result < 0)
            return place(outline, each->line, err);
    }
    if (outline->count == 0)
        return err_set(err, ERR_ARGUMENT, "Begin with FROM IMAGE, or FROM scratch.",
                       "%s has no FROM", dockerfile->name);
    return 0;
}

static cJSON *scratch_config(const struct outline *outline)
{
    cJSON *config = json_object();
    const char *variant = strv_lookup(&outline->globals, "BUILDVARIANT");
    json_add_string(config, "architecture", strv_lookup(&outline->globals, "BUILDARCH"));
    json_add_string(json_add(config, "config", json_object()), "WorkingDir", "/");
    json_add_string(config, "os", strv_lookup(&outline->globals, "BUILDOS"));
    json_add_string(config, "variant", variant && *variant ? variant : NULL);
    return config;
}

static int start_from_image(struct outline *outline, const char *reference, struct stage *stage,
                            struct err *err)
{
    const struct plan_request *request = outline->request;
    if (text_equal(reference, IMAGE_HOST) || text_after(reference, "snapshot:"))
        return err_set(err, ERR_UNSUPPORTED, "Name an image from a registry or the store.",
                       "'%.100s' is no image to build from, since only this machine has it",
                       reference);
    /* A Dockerfile reads only its context, and no other path of the host. */
    if (reference_path(reference))
        return err_set(err, ERR_POLICY, "Store it with `cowfold image import`, and use its name.",
                       "a Dockerfile cannot name the archive '%.200s'", reference);
    stage->config = text_equal(reference, "scratch")
                        ? scratch_config(outline)
                        : request->find_image(request->finder, reference, &stage->base, err);
    return stage->config ? 0 : -1;
}

/* NOLINTBEGIN(misc-no-recursion): once for each stage at most. */
static struct stage *plan_section(struct outline *outline, struct section *section,
                                  struct err *err);

static const struct stage *find_source(void *opaque, const char *name, struct err *err)
{
    struct outline *outline = opaque;
    struct section *section = find_section(outline, name, outline->sections + outline->count);
    int64_t number;
    if (section)
        return plan_section(outline, section, err);
    if (!name[strspn(name, "0123456789")] && text_parse_integer(name, &number)) {
        if (number < (int64_t)outline->count)
            return plan_section(outline, &outline->sections[number], err);
        err_set(err, ERR_ARGUMENT, "The first stage is 0.", "there is no stage %s", name);
        return NULL;
    }
    for (size_t i = 0; i < outline->plan->count; i++)
        if (!outline->plan->stages[i]->name && text_equal(outline->plan->stages[i]->text, name))
            return outline->plan->stages[i];
    AUTO(stage_free) struct stage *stage = memory_new(sizeof *stage);
    stage->text = string_copy(name);
    if (start_from_image(outline, name, stage, err) == 0)
        return add_stage(outline->plan, TAKE(stage));
    err_prefix(err, "'%.100s' is no stage, and as an image", name);
    return NULL;
}

static int check_platform(const struct planner *planner, const struct instruction *from,
                          struct err *err)
{
    AUTO_FREE char *asked = NULL;
    if (plan_option(planner, &from->flags, "platform", &asked, err) < 0)
        return -1;
    AUTO_FREE char *platform = platform_parse(asked, err);
    if (platform && !platform_is_native(platform))
        return err_set(err, ERR_UNSUPPORTED, "Build it on a machine of that architecture.",
                       "cannot build for %s, a foreign architecture", platform);
    return platform ? 0 : -1;
}

static int start_stage(struct outline *outline, const struct section *section, struct stage *stage,
                       struct err *err)
{
    const struct planner planner = global_planner(outline);
    AUTO_FREE char *reference = expand_word(&planner.scope, section->from->words.items[0], err);
    if (!reference || check_platform(&planner, section->from, err) < 0)
        return -1;
    if (!*reference)
        return err_set(err, ERR_ARGUMENT, "Declare its variables with ARG before the first FROM.",
                       "the image's name is empty");
    struct section *parent = find_section(outline, reference, section);
    if (!parent)
        return start_from_image(outline, reference, stage, err);
    stage->parent = plan_section(outline, parent, err);
    if (!stage->parent)
        return -1;
    stage->config = json_copy(stage->parent->config);
    strv_add_all(&stage->arguments, &stage->parent->arguments);
    return 0;
}

static int add_step(struct planner *planner, const struct instruction *instruction, size_t line,
                    struct err *err)
{
    struct stage *stage = planner->stage;
    stage->steps = memory_resize(stage->steps, stage->step_count + 1, sizeof(struct step));
    struct step *step = &stage->steps[stage->step_count++];
    *step = (struct step){.line = line, .text = string_copy(instruction->text)};
    switch (instruction->keyword) {
    case KEYWORD_RUN:
        step->kind = STEP_KIND_RUN;
        return plan_run(planner, instruction, &step->run, err);
    case KEYWORD_COPY:
    case KEYWORD_ADD:
        step->kind = STEP_KIND_COPY;
        return plan_copy(planner, instruction, &step->copy, err);
    default:
        return plan_setting(planner, instruction, step, err);
    }
}

static int add_trigger(struct planner *planner, const char *text, struct err *err)
{
    AUTO_DOCKERFILE struct dockerfile trigger = {0};
    AUTO_FREE char *whole = string_format("ONBUILD %s", text);
    /* As an ONBUILD first, since that refuses what no trigger may be. */
    if (dockerfile_parse("ONBUILD", whole, &trigger, err) < 0)
        return -1;
    dockerfile_done(&trigger);
    if (dockerfile_parse("ONBUILD", text, &trigger, err) < 0)
        return -1;
    if (trigger.count != 1)
        return err_set(err, ERR_ARGUMENT, "Use another base.", "it is not one instruction");
    return add_step(planner, trigger.instructions, planner->stage->line, err);
}

static int add_steps(struct outline *outline, const struct section *section,
                     struct planner *planner, struct err *err)
{
    cJSON *settings = plan_settings(planner->stage);
    AUTO_STRV struct strv triggers = {0};
    json_strings(settings, "Env", &planner->env);
    if (!strv_lookup(&planner->env, "PATH"))
        strv_add(&planner->env, "PATH=" IMAGE_PATH);
    plan_set(settings, "Env", json_array());
    plan_variables(planner, &planner->variables);
    json_strings(settings, "OnBuild", &triggers);
    cJSON_DeleteItemFromObjectCaseSensitive(settings, "OnBuild");
    STRV_FOREACH (trigger, &triggers)
        if (add_trigger(planner, trigger, err) < 0)
            return outline->placed ? -1 : err_prefix(err, "the base's trigger '%.100s'", trigger);
    for (const struct instruction *each = section->from + 1; each <= section->from + section->count;
         each++)
        if (add_step(planner, each, each->line, err) < 0)
            return place(outline, each->line, err);
    STRV_FOREACH (pair, &planner->env)
        json_add_string(json_get(settings, "Env"), NULL, pair);
    return 0;
}

static struct stage *plan_section(struct outline *outline, struct section *section, struct err *err)
{
    if (section->stage)
        return section->stage;
    AUTO(stage_free) struct stage *stage = memory_new(sizeof *stage);
    stage->name = section_name(section) ? string_copy(section_name(section))
                                        : string_format("stage-%td", section - outline->sections);
    stage->line = section->from->line;
    stage->text = string_copy(section->from->text);
    if (section->begun) {
        err_set(err, ERR_ARGUMENT, "Copy only from earlier stages.",
                "the stage '%s' depends on itself", stage->name);
        return NULL;
    }
    section->begun = true;
    struct planner planner = global_planner(outline);
    planner.stage = stage;
    planner.scope.variables = &planner.variables;
    planner.find_source = find_source;
    planner.finder = outline;
    bool failed = start_stage(outline, section, stage, err) < 0 ||
                  add_steps(outline, section, &planner, err) < 0;
    strv_done(&planner.env);
    strv_done(&planner.variables);
    if (failed)
        place(outline, stage->line, err);
    return failed ? NULL : (section->stage = add_stage(outline->plan, TAKE(stage)));
}
/* NOLINTEND(misc-no-recursion) */

static bool is_proxy(const char *name)
{
    static const char *const proxies[] = {"HTTP_PROXY", "HTTPS_PROXY", "FTP_PROXY", "NO_PROXY",
                                          "ALL_PROXY"};
    for (size_t i = 0; i < COUNT(proxies); i++)
        if (strcasecmp(name, proxies[i]) == 0)
            return true;
    return false;
}

static void finish(const struct outline *outline, const struct stage *target)
{
    STRV_FOREACH (label, outline->request->labels) {
        AUTO_FREE char *name = string_copy_n(label, strcspn(label, "="));
        plan_set_label(target, name, label + strlen(name) + (label[strlen(name)] != '\0'));
    }
    STRV_FOREACH (pair, outline->request->arguments) {
        AUTO_FREE char *name = string_copy_n(pair, strcspn(pair, "="));
        if (is_proxy(name))
            strv_add(&outline->plan->proxies, pair);
        else if (!strv_contains(&outline->declared, name) && !text_equal(name, "SOURCE_DATE_EPOCH"))
            strv_format(&outline->plan->warnings,
                        "--build-arg %s has no effect: no ARG of this build declares it.", name);
    }
}

static int plan_target(struct outline *outline, struct err *err)
{
    const char *name = outline->request->target;
    if (add_platform_arguments(outline, err) < 0 || read_outline(outline, err) < 0)
        return -1;
    struct section *end = outline->sections + outline->count;
    struct section *section = name ? find_section(outline, name, end) : end - 1;
    if (!section)
        return err_set(err, ERR_NOT_FOUND, "Give --target a name that follows AS in a FROM.",
                       "%s has no stage '%.100s'", outline->request->dockerfile->name, name);
    const struct stage *target = plan_section(outline, section, err);
    if (target)
        finish(outline, target);
    return target ? 0 : -1;
}

int plan_make(const struct plan_request *request, struct plan *plan, struct err *err)
{
    struct outline outline = {.request = request, .plan = plan, .room = EXPANSION_MAX};
    int result = plan_target(&outline, err);
    strv_done(&outline.globals);
    strv_done(&outline.declared);
    return result;
}
