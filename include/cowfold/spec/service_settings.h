/* The Service options: a main process that runs with no front attached, how it is stopped, and how
 * its health is checked. */
#pragma once

#include "cowfold/spec/args.h"

#define SERVICE_PORTS_MAX 16

struct service_settings {
    bool detach;
    bool wait;
    int64_t wait_timeout;
    char *stop_signal;
    char *stop_timeout; /* as text, since 0 is a request */
    char *health_command;
    int64_t health_interval;
    int64_t health_timeout;
    int64_t health_start_period;
    int64_t health_start_interval;
    int64_t health_retries;
    bool no_health_check;
    /* The main process. With no arguments, the sandbox has none. */
    struct strv argv;
    char *workdir;
    bool terminal;
    bool open_input;
    char *image_config; /* see service_settings_keep_config */
};

extern const struct arg service_settings_args[];

/* What those come to, over the image's settings and Docker's defaults. */
struct service_plan {
    int stop_signal;
    int64_t stop_grace;
    struct strv check; /* empty if health is not checked */
    int64_t interval;
    int64_t timeout;
    int64_t start_period;
    int64_t start_interval;
    int64_t retries;
    uint16_t ports[SERVICE_PORTS_MAX]; /* the first TCP ports that the image exposes */
    size_t port_count;
};

/* Takes what a plan needs from `config`, the member of that name in an image's configuration, since
 * the image may be removed before the sandbox is. */
void service_settings_keep_config(struct service_settings *settings, cJSON *config);

/* Replaces *plan. */
int service_plan_make(const struct service_settings *settings, struct service_plan *plan,
                      struct err *err);
void service_plan_done(struct service_plan *plan);

/* The number of a signal that is written as TERM, SIGTERM, 15 or SIGRTMIN+3. */
int service_parse_signal(const char *text, struct err *err);
