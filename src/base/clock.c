#include "cowfold/base/clock.h"

#include <time.h>

#include "cowfold/base/memory.h"

static int64_t milliseconds(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

int64_t clock_now(void)
{
    return milliseconds(CLOCK_MONOTONIC);
}

int64_t clock_wall(void)
{
    return milliseconds(CLOCK_REALTIME);
}

int64_t clock_deadline(int64_t timeout)
{
    return timeout > 0 ? clock_now() + timeout : NO_DEADLINE;
}

char *clock_iso8601(int64_t wall)
{
    time_t seconds = (time_t)(wall / 1000);
    struct tm parts = {0};
    char text[64];
    gmtime_r(&seconds, &parts);
    strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%S", &parts);
    return string_format("%s.%03dZ", text, (int)(wall % 1000));
}
