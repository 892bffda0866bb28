/* Time, in milliseconds. A deadline is a value of clock_now(). */
#pragma once

#include <stdint.h>
#include <sys/stat.h>

#define NO_DEADLINE INT64_MAX

int64_t clock_now(void);  /* monotonic */
int64_t clock_wall(void); /* since 1970 */

/* The deadline that lies `timeout` ahead; none for a timeout of 0. */
int64_t clock_deadline(int64_t timeout);

char *clock_iso8601(int64_t wall); /* such as 2026-01-31T09:30:00.250Z */

/* The clock of files' times, in nanoseconds; and when a file last changed. */
int64_t clock_file_now(void);
int64_t clock_file_changed(const struct stat *status);

/* File times move in ticks of a few milliseconds. Any change from now on is sure to have a ctime
 * after clock_file_passed(), and after `time` once clock_file_wait_past has returned. */
int64_t clock_file_passed(void);
void clock_file_wait_past(int64_t time);
