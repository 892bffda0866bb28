#include "cowfold/spec/service_settings.h"

#include <signal.h>
#include <string.h>
#include <strings.h>

#include "cowfold/base/text.h"

#define YEAR (365 * 86400e3)
#define NANOSECONDS_IN_MS 1000000
/* As programs in images count them, whatever our own C library reserves. */
#define REAL_TIME_FIRST 34
#define REAL_TIME_LAST 64

#define OPTION(key, kind, field) ARG(key, kind, struct service_settings, field)
#define DURATION(key, field) OPTION(key, ARG_DURATION, field), .value = "DURATION", .max = YEAR

const struct arg service_settings_args[] = {
    {OPTION("detach", ARG_BOOL, detach), .letter = 'd',
     .help = "Leave the command running as the sandbox's main process, and print the id."},
    {OPTION("wait", ARG_BOOL, wait),
     .help = "With --detach, return once it is healthy. Fail if it exits or turns unhealthy."},
    {DURATION("wait-timeout", wait_timeout), .help = "Give up on --wait after this long."},
    {OPTION("stop-signal", ARG_STRING, stop_signal), .value = "SIGNAL",
     .help = "What stop sends the main process; the image's StopSignal or TERM unless set."},
    {OPTION("stop-timeout", ARG_STRING, stop_timeout), .value = "DURATION",
     .help = "How long stop waits before it kills; 10 s unless set."},
    {OPTION("health-cmd", ARG_STRING, health_command), .value = "COMMAND",
     .help = "A shell command that succeeds while the main process is healthy."},
    {DURATION("health-interval", health_interval),
     .help = "The time between checks; the image's or 30 s unless set."},
    {DURATION("health-timeout", health_timeout),
     .help = "A check fails after this long; the image's or 30 s unless set."},
    {OPTION("health-retries", ARG_INTEGER, health_retries), .value = "N", .max = 1e6,
     .help = "So many failures in a row are unhealthy; the image's or 3 unless set."},
    {DURATION("health-start-period", health_start_period),
     .help = "Failures do not count for this long, or until the first success."},
    {DURATION("health-start-interval", health_start_interval),
     .help = "The time between checks in that period; the image's or 5 s unless set."},
    {OPTION("no-healthcheck", ARG_BOOL, no_health_check), .help = "Ignore the image's check."},
    {OPTION("main", ARG_LIST, argv), .flags = ARG_INTERNAL},
    {OPTION("main-workdir", ARG_STRING, workdir), .flags = ARG_INTERNAL},
    {OPTION("main-terminal", ARG_BOOL, terminal), .flags = ARG_INTERNAL},
    {OPTION("main-input", ARG_BOOL, open_input), .flags = ARG_INTERNAL},
    {OPTION("image-config", ARG_STRING, image_config), .flags = ARG_INTERNAL},
    {0},
};

static const char *const signal_names[] = {
    [SIGHUP] = "HUP",       [SIGINT] = "INT",   [SIGQUIT] = "QUIT",   [SIGILL] = "ILL",
    [SIGTRAP] = "TRAP",     [SIGABRT] = "ABRT", [SIGBUS] = "BUS",     [SIGFPE] = "FPE",
    [SIGKILL] = "KILL",     [SIGUSR1] = "USR1", [SIGSEGV] = "SEGV",   [SIGUSR2] = "USR2",
    [SIGPIPE] = "PIPE",     [SIGALRM] = "ALRM", [SIGTERM] = "TERM",   [SIGCHLD] = "CHLD",
    [SIGCONT] = "CONT",     [SIGSTOP] = "STOP", [SIGTSTP] = "TSTP",   [SIGTTIN] = "TTIN",
    [SIGTTOU] = "TTOU",     [SIGURG] = "URG",   [SIGXCPU] = "XCPU",   [SIGXFSZ] = "XFSZ",
    [SIGVTALRM] = "VTALRM", [SIGPROF] = "PROF", [SIGWINCH] = "WINCH", [SIGIO] = "IO",
    [SIGPWR] = "PWR",       [SIGSYS] = "SYS",
};

static bool names_real_time(const char *name, int number)
{
    AUTO_FREE char *up = string_format("RTMIN+%d", number - REAL_TIME_FIRST);
    AUTO_FREE char *down = string_format("RTMAX%.0d", number - REAL_TIME_LAST);
    return strcasecmp(name, number == REAL_TIME_FIRST ? "RTMIN" : up) == 0 ||
           strcasecmp(name, down) == 0;
}

int service_parse_signal(const char *text, struct err *err)
{
    const char *name = strncasecmp(text, "SIG", 3) == 0 ? text + 3 : text;
    int64_t given;
    if (text_parse_integer(text, &given) && given >= 1 && given <= REAL_TIME_LAST)
        return (int)given;
    for (int number = 1; number < (int)COUNT(signal_names); number++)
        if (signal_names[number] && strcasecmp(signal_names[number], name) == 0)
            return number;
    for (int number = REAL_TIME_FIRST; number <= REAL_TIME_LAST; number++)
        if (names_real_time(name, number))
            return number;
    return err_set(err, ERR_ARGUMENT, "Give a name such as TERM or SIGINT, or a number up to 64.",
                   "there is no signal '%.40s'", text);
}

static int plan_stop(const struct service_settings *settings, const cJSON *config,
                     struct service_plan *plan, struct err *err)
{
    const char *signal =
        settings->stop_signal ? settings->stop_signal : json_string(config, "StopSignal");
    const char *grace = settings->stop_timeout ? settings->stop_timeout : "10s";
    plan->stop_signal = signal && *signal ? service_parse_signal(signal, err) : SIGTERM;
    if (plan->stop_signal < 0 && !settings->stop_signal)
        return err_set(err, ERR_ARGUMENT, "Give --stop-signal.",
                       "the image's StopSignal '%.40s' is no signal", signal);
    if (!text_parse_duration(grace, &plan->stop_grace) || plan->stop_grace > (int64_t)YEAR)
        return err_set(err, ERR_ARGUMENT, "Give a duration such as 10 or 1500ms.",
                       "--stop-timeout cannot be '%.40s'", grace);
    return plan->stop_signal < 0 ? -1 : 0;
}

static int plan_check(const struct service_settings *settings, const cJSON *health,
                      struct strv *check, struct err *err)
{
    AUTO_STRV struct strv test = {0};
    if (settings->health_command && settings->no_health_check)
        return err_set(err, ERR_ARGUMENT, "Give one of them.",
                       "--health-cmd cannot go with --no-healthcheck");
    if (settings->health_command)
        STRV_ADD(&test, "CMD-SHELL", settings->health_command);
    else if (!settings->no_health_check)
        json_strings(health, "Test", &test);
    if (test.count == 0 || text_equal(test.items[0], "NONE"))
        return 0;
    bool shell = text_equal(test.items[0], "CMD-SHELL");
    if (test.count < 2 || (!shell && !text_equal(test.items[0], "CMD")))
        return err_set(err, ERR_ARGUMENT, "Give --health-cmd or --no-healthcheck.",
                       "the image's health check is neither CMD nor CMD-SHELL with a command");
    if (shell)
        STRV_ADD(check, "/bin/sh", "-c");
    strv_add_array(check, (const char *const *)test.items + 1);
    return 0;
}

/* An image gives nanoseconds. */
static int64_t choose_time(int64_t flag, const cJSON *health, const char *key, int64_t usual)
{
    int64_t own = json_integer(health, key, 0) / NANOSECONDS_IN_MS;
    return flag ? flag : own > 0 ? own : usual;
}

static void plan_ports(const cJSON *config, struct service_plan *plan)
{
    const cJSON *exposed = json_get(config, "ExposedPorts");
    const cJSON *entry;
    cJSON_ArrayForEach (entry, exposed) {
        const char *text = entry->string ? entry->string : "";
        AUTO_FREE char *digits = string_copy_n(text, strcspn(text, "/"));
        int64_t port;
        if (plan->port_count < SERVICE_PORTS_MAX && !text_ends_with(text, "/udp") &&
            text_parse_integer(digits, &port) && port >= 1 && port <= UINT16_MAX)
            plan->ports[plan->port_count++] = (uint16_t)port;
    }
}

void service_settings_keep_config(struct service_settings *settings, cJSON *config)
{
    AUTO_JSON cJSON *kept = json_object();
    json_move(kept, config, "StopSignal");
    json_move(kept, config, "Healthcheck");
    json_move(kept, config, "ExposedPorts");
    AUTO_FREE char *text = json_print(kept);
    string_set(&settings->image_config, text);
}

int service_plan_make(const struct service_settings *settings, struct service_plan *plan,
                      struct err *err)
{
    const char *kept = settings->image_config ? settings->image_config : "{}";
    AUTO_JSON cJSON *config = json_parse_own(kept, strlen(kept), err);
    if (!config)
        return -1;
    const cJSON *health = json_get(config, "Healthcheck");
    int64_t retries =
        settings->health_retries ? settings->health_retries : json_integer(health, "Retries", 0);
    service_plan_done(plan);
    *plan = (struct service_plan){
        .interval = choose_time(settings->health_interval, health, "Interval", 30000),
        .timeout = choose_time(settings->health_timeout, health, "Timeout", 30000),
        .start_period = choose_time(settings->health_start_period, health, "StartPeriod", 0),
        .start_interval =
            choose_time(settings->health_start_interval, health, "StartInterval", 5000),
        .retries = retries > 0 ? retries : 3,
    };
    plan_ports(config, plan);
    return plan_stop(settings, config, plan, err) < 0
               ? -1
               : plan_check(settings, health, &plan->check, err);
}

void service_plan_done(struct service_plan *plan)
{
    strv_done(&plan->check);
}
