/* Errors. A fallible function returns -1 (or NULL) and fills the caller's `struct err`. Only a
 * front renders one; everything else returns it or logs it, never both. */
#pragma once

#include <errno.h>
#include <stdbool.h>

enum err_code {
    ERR_SYSTEM,    /* the host refused or failed */
    ERR_ARGUMENT,  /* a value is malformed or out of range */
    ERR_NOT_FOUND, /* the named thing does not exist */
    ERR_EXISTS,    /* the name is taken, or the thing is in use */
    ERR_POLICY,    /* the operator's policy forbids it */
    ERR_TIMEOUT,
    ERR_CANCELLED,
    ERR_UNSUPPORTED, /* this host, back end or keeper cannot do or enforce it */
};

struct err {
    enum err_code code;
    int number;      /* errno, or 0 */
    char cause[768]; /* the operation and its object */
    char hint[512];  /* the remedy: a flag, tool or command */
};

/* Whether this errno is the host's passing trouble, which says nothing of the thing asked for. */
static inline bool err_is_host_failure(int number)
{
    return number == ENOMEM || number == EMFILE || number == ENFILE || number == EIO;
}

#define PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* All of these return -1, so that a failure is one statement. */
PRINTF(4)
int err_set(struct err *err, enum err_code code, const char *hint, const char *format, ...);

/* Appends the text of errno to the cause. A NULL hint, or a failure of the host, takes the usual
 * remedy for that errno. */
PRINTF(3) int err_errno(struct err *err, const char *hint, const char *format, ...);

/* Puts "CONTEXT: " before the cause. */
PRINTF(2) int err_prefix(struct err *err, const char *format, ...);

/* Replaces the hint. */
PRINTF(2) int err_hint(struct err *err, const char *format, ...);
