/* What the parts of the planner share. */
#pragma once

#include "cowfold/build/plan.h"
#include "expand.h"

/* A stage on its way through its instructions. */
struct planner {
    const struct plan_request *request;
    struct stage *stage;
    const struct strv *globals; /* the arguments from before the first FROM */
    struct strv *declared;      /* the name of every ARG so far */
    struct strv env;            /* which goes into the configuration at the end of the stage */
    struct strv variables;      /* the arguments beneath the environment, before this instruction */
    struct scope scope;
    bool has_command; /* a CMD of this stage's own */
    /* The stage or the image that --from names. */
    const struct stage *(*find_source)(void *finder, const char *name, struct err *err);
    void *finder;
};

/* plan_setting.c */

/* The part of the configuration that says how to run the image. */
cJSON *plan_settings(const struct stage *stage);
/* Replaces a member, and takes over `value`. */
cJSON *plan_set(cJSON *object, const char *key, cJSON *value);
/* Adds the arguments, and the environment over them, in the order that a command gets them. */
void plan_variables(const struct planner *planner, struct strv *variables);
void plan_set_label(const struct stage *stage, const char *name, const char *value);
/* The program and arguments of either form. */
void plan_command(const struct planner *planner, const struct instruction *instruction,
                  const char *script, struct strv *argv);
/* Absolute and tidy, starting from the working directory. */
char *plan_path(const struct planner *planner, const char *path);
/* ARG. Before the first FROM there is no stage, and `arguments` are the global ones. */
int plan_arguments(struct planner *planner, const struct instruction *instruction,
                   struct strv *arguments, struct err *err);
/* Any instruction but FROM, RUN, COPY and ADD. */
int plan_setting(struct planner *planner, const struct instruction *instruction, struct step *step,
                 struct err *err);

/* plan_copy.c */

extern const struct arg copy_order_fields[];

int plan_copy(struct planner *planner, const struct instruction *instruction,
              struct copy_order *copy, struct err *err);
/* Sets *value to that of KEY in a list of KEY=VALUE, expanded, if it is there and not empty. */
int plan_option(const struct planner *planner, const struct strv *options, const char *key,
                char **value, struct err *err);
int plan_switch(const char *key, const char *text, bool *value, struct err *err);
int plan_check_mode(const char *mode, struct err *err);

/* plan_run.c */

int plan_run(struct planner *planner, const struct instruction *instruction, struct run_order *run,
             struct err *err);
void plan_run_done(struct run_order *run);
