#include "cowfold/base/clock.h"

#include <time.h>

#include "cowfold/base/memory.h"

#define SECOND ((int64_t)1000000000)

static int64_t nanoseconds(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

int64_t clock_now(void)
{
    return nanoseconds(CLOCK_MONOTONIC) / 1000000;
}

int64_t clock_wall(void)
{
    return nanoseconds(CLOCK_REALTIME) / 1000000;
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

int64_t clock_file_now(void)
{
    return nanoseconds(CLOCK_REALTIME);
}

int64_t clock_file_changed(const struct stat *status)
{
    return status->st_ctim.tv_sec * SECOND + status->st_ctim.tv_nsec;
}

int64_t clock_file_passed(void)
{
    return nanoseconds(CLOCK_REALTIME_COARSE) - 1;
}

void clock_file_wait_past(int64_t time)
{
    /* Bounded, because the clock may be set back. */
    for (int tries = 0; tries < 200 && clock_file_passed() < time; tries++)
        nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL);
}
