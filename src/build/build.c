/* A build from its start to its end: each stage of the plan in turn, and then the image. */
#include "cowfold/build/build.h"

#include <stdlib.h>
#include <string.h>

#include "commit.h"
#include "copy_step.h"
#include "cowfold/base/fd.h"
#include "cowfold/base/log.h"
#include "cowfold/spec/reference.h"
#include "cowfold/store/build_cache.h"
#include "ignore.h"
#include "run_step.h"

static void builder_done(struct builder *builder)
{
    struct err err;
    if (builder->scratch_path && builder_discard(builder, builder->scratch_path, &err) < 0)
        log_err(&err);
    for (size_t i = 0; builder->states && i < builder->plan.count; i++) {
        strv_done(&builder->states[i].layers);
        json_release(&builder->states[i].history);
    }
    free(builder->states);
    free(builder->scratch_path);
    plan_done(&builder->plan);
    strv_done(&builder->ignore);
    strv_done(&builder->unsynced);
    strv_done(&builder->made);
    strv_done(&builder->warned);
    fd_close(&builder->scratch);
    fd_close(&builder->hold);
}

static cJSON *find_image(void *finder, const char *reference, struct image *image, struct err *err)
{
    const struct builder *builder = finder;
    const struct pull_request request = {reference, &builder->request->settings->pull,
                                         .progress = builder->request->show_pull,
                                         .listener = builder->request->listener};
    if (pull_obtain(builder->task, builder->store, &request, image, err) < 0)
        return NULL;
    return image_read_config(builder->store, image->id, err);
}

/* `layer` is NULL for a step that changes only settings. */
static int advance(const struct builder *builder, struct state *state, const struct step *step,
                   const char *layer, struct err *err)
{
    bool is_empty = !layer || text_equal(layer, BUILD_CACHE_NOTHING);
    cJSON *row = json_add(state->history, NULL, json_object());
    json_add_string(row, "created_by", step->text);
    if (is_empty) {
        json_add_bool(row, "empty_layer", true);
        return 0;
    }
    if (state->layers.count == IMAGE_LAYERS_MAX)
        return err_set(err, ERR_ARGUMENT, "Join some of its steps.",
                       "an image has at most %d layers", IMAGE_LAYERS_MAX);
    state->identity = hash_pair("state", state->identity.hex, layer);
    strv_add(&state->layers, layer);
    state->has_new_layer |= strv_contains(&builder->made, layer);
    return 0;
}

static void offer_shell(struct builder *builder, const struct stage *stage, const struct step *step,
                        const char *remains, struct err *err)
{
    struct err trouble;
    AUTO_FREE char *id =
        advance(builder, &builder->states[stage->index], step, remains, &trouble) < 0
            ? NULL
            : commit_failure(builder, stage, &step->run, &trouble);
    AUTO_FREE char *advice = string_copy(err->hint);
    if (!id)
        log_err(&trouble);
    else
        err_hint(err, "%s%sOpen a shell in the step's state with `cowfold run -it %.12s sh`.",
                 advice, *advice ? " " : "", id + strlen(DIGEST_PREFIX));
}

static int take_step(struct builder *builder, const struct stage *stage, const struct step *step,
                     struct err *err)
{
    struct state *state = &builder->states[stage->index];
    AUTO_FREE char *layer = NULL;
    AUTO_FREE char *remains = NULL;
    struct key key = {0};
    /* Lets a signal be heard, however many steps have nothing to wait for. */
    if (task_poll(builder->task, NULL, 0, clock_now()) < 0)
        return err_errno(err, NULL, "the build was stopped");
    if (step->kind == STEP_KIND_COPY)
        layer = copy_step(builder, &step->copy, state, err);
    else if (step->kind == STEP_KIND_RUN)
        layer = run_step(builder, &step->run, state, &key, &remains, err);
    /* A RUN that leaves no file may still have filled a cache, for a later step to read. */
    if (step->kind == STEP_KIND_RUN && text_equal(layer, BUILD_CACHE_NOTHING))
        state->identity = key;
    builder_announce(builder, layer);
    if (remains)
        offer_shell(builder, stage, step, remains, err);
    return layer || step->kind == STEP_KIND_SETTING ? advance(builder, state, step, layer, err)
                                                    : -1;
}

static void begin_stage(struct builder *builder, const struct stage *stage)
{
    struct state *state = &builder->states[stage->index];
    if (stage->parent) {
        const struct state *parent = &builder->states[stage->parent->index];
        *state = (struct state){.identity = parent->identity,
                                .history = json_copy(parent->history),
                                .has_new_layer = parent->has_new_layer};
        strv_add_all(&state->layers, &parent->layers);
        return;
    }
    struct hash hash = hash_begin("base");
    hash_list(&hash, &stage->base.layers);
    *state = (struct state){.identity = hash_end(&hash), .history = json_array()};
    strv_add_all(&state->layers, &stage->base.layers);
}

static void begin_step(struct builder *builder, const char *text)
{
    builder->progress.number++;
    builder->progress.text = text;
    builder->announced = false;
}

static int build_stage(struct builder *builder, const struct stage *stage, struct err *err)
{
    size_t named = 0;
    begin_stage(builder, stage);
    if (!stage->name)
        return 0;
    for (size_t i = 0; i < builder->plan.count; i++)
        named += builder->plan.stages[i]->name != NULL;
    builder->progress = (struct build_progress){.stage = named > 1 ? stage->name : NULL,
                                                .count = stage->step_count + 1};
    begin_step(builder, stage->text);
    builder_announce(builder, false);
    for (size_t i = 0; i < stage->step_count; i++) {
        begin_step(builder, stage->steps[i].text);
        if (take_step(builder, stage, &stage->steps[i], err) < 0)
            return err_prefix(err, "%s:%zu", builder->request->dockerfile->name,
                              stage->steps[i].line);
    }
    return 0;
}

char *build_image(struct task *task, struct runtime *runtime, const struct build_request *request,
                  struct err *err)
{
    AUTO(builder_done)
    struct builder builder = {task, runtime, &runtime->store, request, .hold = -1, .scratch = -1};
    const struct plan_request wanted = {request->dockerfile,
                                        request->target,
                                        request->arguments,
                                        request->labels,
                                        request->secret_ids,
                                        find_image,
                                        &builder};
    struct plan *plan = &builder.plan;
    ignore_parse(request->ignore, &builder.ignore);
    if (hash_load(err) < 0 || (builder.hold = image_hold(task, builder.store, err)) < 0 ||
        plan_make(&wanted, plan, err) < 0)
        return NULL;
    builder_warn(&builder, &plan->warnings);
    builder.states = memory_new(plan->count * sizeof(struct state));
    for (size_t i = 0; i < plan->count; i++)
        if (build_stage(&builder, plan->stages[i], err) < 0)
            return NULL;
    return commit_target(&builder, plan->stages[plan->count - 1], err);
}
