/* A Dockerfile, which is parsed and planned; then the configuration of every image that it names;
 * then a .dockerignore, and a path to judge by it. */
#include <string.h>

#include "../../src/build/ignore.h"
#include "cowfold/base/path.h"
#include "cowfold/build/plan.h"
#include "fuzz.h"

static cJSON *find_image(void *config, const char *reference, struct image *image, struct err *err)
{
    (void)image;
    (void)err;
    REQUIRE(!text_equal(reference, IMAGE_HOST) && !text_after(reference, "oci:"));
    return cJSON_IsObject(config) ? json_copy(config) : json_object();
}

static void check_path(const char *path)
{
    REQUIRE(!path || (*path == '/' && !strstr(path, "/../") && !text_ends_with(path, "/..")));
}

static void check_step(const struct stage *stage, const struct step *step)
{
    check_path(step->copy.destination);
    check_path(step->run.workdir);
    REQUIRE(!step->copy.from || step->copy.from->index < stage->index);
    REQUIRE(step->kind != STEP_KIND_RUN || step->run.argv.count > 0);
    REQUIRE(step->copy.documents.count % 2 == 0);
    for (size_t i = 0; i < step->run.mount_count; i++) {
        const struct run_mount *mount = &step->run.mounts[i];
        check_path(mount->target);
        REQUIRE(mount->target ? !strchr(mount->target, ':') : mount->variable != NULL);
        REQUIRE(!mount->content.from || mount->content.from->index < stage->index);
    }
}

/* All that the Dockerfile means, or why it is refused. */
static cJSON *describe(const char *text, cJSON *config)
{
    AUTO_DOCKERFILE struct dockerfile dockerfile = {0};
    AUTO_PLAN struct plan plan = {0};
    AUTO_STRV struct strv given = {0};
    STRV_ADD(&given, "A=given");
    const struct plan_request request = {&dockerfile, NULL,       &given, &given,
                                         &given,      find_image, config};
    cJSON *meaning = json_array();
    struct err err;
    if (dockerfile_parse("Dockerfile", text, &dockerfile, &err) < 0 ||
        plan_make(&request, &plan, &err) < 0) {
        fuzz_check_error(&err);
        REQUIRE(text_after(err.cause, "Dockerfile:") || text_ends_with(err.cause, "has no FROM"));
        json_add_string(meaning, NULL, err.cause);
        return meaning;
    }
    for (size_t i = 0; i < plan.count; i++) {
        const struct stage *stage = plan.stages[i];
        REQUIRE(!stage->parent || stage->parent->index < i);
        json_add(meaning, NULL, json_copy(stage->config));
        for (size_t j = 0; j < stage->step_count; j++) {
            check_step(stage, &stage->steps[j]);
            json_add(meaning, NULL, plan_describe_copy(&stage->steps[j].copy));
            json_add(meaning, NULL, plan_describe_run(&stage->steps[j].run));
        }
    }
    return meaning;
}

/* A directory that is never entered holds nothing that would be shown. */
static void check_ignore(const char *text, const char *typed)
{
    AUTO_STRV struct strv rules = {0};
    AUTO_FREE char *path = path_tidy(typed);
    ignore_parse(text, &rules);
    if (!path || *path == '/')
        return;
    AUTO_FREE char *parent = path_parent(path);
    if (ignore_hides(&rules, parent) && !ignore_may_show(&rules, parent))
        REQUIRE(ignore_hides(&rules, path));
}

void fuzz_one(struct input *input)
{
    AUTO_FREE char *text = input_text(input, "\n--\n");
    const struct input base = input_part(input);
    AUTO_FREE char *ignore = input_text(input, "\n--\n");
    AUTO_FREE char *path = input_text(input, "\n");
    AUTO_JSON cJSON *config = json_parse(base.data, base.length, &(struct err){0});
    AUTO_BUF struct buf with_crlf = {0};
    for (const char *at = text; *at; at++) {
        if (*at == '\n')
            buf_add_char(&with_crlf, '\r');
        buf_add_char(&with_crlf, *at);
    }
    AUTO_JSON cJSON *meaning = describe(text, config);
    AUTO_JSON cJSON *again = describe(buf_text(&with_crlf), config);
    REQUIRE(fuzz_same_json(meaning, again));
    check_ignore(ignore, path);
}
