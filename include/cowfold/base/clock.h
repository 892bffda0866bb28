/* Time, in milliseconds. A deadline is a value of clock_now(). */
#pragma once

#include <stdint.h>

#define NO_DEADLINE INT64_MAX

int64_t clock_now(void);  /* monotonic */
int64_t clock_wall(void); /* since 1970 */

/* The deadline that lies `timeout` ahead; none for a timeout of 0. */
int64_t clock_deadline(int64_t timeout);

char *clock_iso8601(int64_t wall); /* such as 2026-01-31T09:30:00.250Z */
