#include "cowfold/base/err.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static const char *usual_remedy(int number)
{
    switch (number) {
    case ENOSPC:
    case EDQUOT:
        return "Free some space (`cowfold image prune`), or choose another disk with --store.";
    case EMFILE:
    case ENFILE:
        return "Raise the limit on open files (`ulimit -n`), or run fewer sandboxes.";
    case ENOMEM:
    case EAGAIN:
        return "The host is short of memory or processes. Remove some sandboxes and try again.";
    case EACCES:
    case EPERM:
    case EROFS:
        return "Check the owner and permissions. `cowfold doctor` checks this host.";
    case ENOENT:
    case ENOTDIR:
    case EISDIR:
        return "Check the path.";
    case ETIMEDOUT:
    case ECANCELED:
        return "Try again.";
    default:
        return "Run `cowfold doctor` to check this host.";
    }
}

static enum err_code code_of(int number)
{
    switch (number) {
    case ENOENT:
        return ERR_NOT_FOUND;
    case ETIMEDOUT:
        return ERR_TIMEOUT;
    case ECANCELED:
        return ERR_CANCELLED;
    default:
        return ERR_SYSTEM;
    }
}

static void append(char *text, size_t size, const char *more)
{
    size_t used = strlen(text);
    size_t length = strnlen(more, size - used - 1);
    memcpy(text + used, more, length);
    text[used + length] = '\0';
}

int err_set(struct err *err, enum err_code code, const char *hint, const char *format, ...)
{
    /* Built aside, because the arguments may point into *err. */
    struct err made = {.code = code};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(made.cause, sizeof made.cause, format, arguments);
    va_end(arguments);
    append(made.hint, sizeof made.hint, hint ? hint : usual_remedy(0));
    *err = made;
    return -1;
}

int err_errno(struct err *err, const char *hint, const char *format, ...)
{
    int number = errno;
    char cause[sizeof err->cause - 64];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    /* The caller's remedy is for a fault in what was asked. */
    if (!hint || err_is_host_failure(number))
        hint = usual_remedy(number);
    err_set(err, code_of(number), hint, "%s: %s", cause, strerror(number));
    err->number = number;
    return -1;
}

int err_prefix(struct err *err, const char *format, ...)
{
    char cause[sizeof err->cause];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause / 2, format, arguments);
    va_end(arguments);
    append(cause, sizeof cause, ": ");
    append(cause, sizeof cause, err->cause);
    memcpy(err->cause, cause, sizeof cause);
    return -1;
}

int err_hint(struct err *err, const char *format, ...)
{
    char hint[sizeof err->hint];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(hint, sizeof hint, format, arguments);
    va_end(arguments);
    memcpy(err->hint, hint, sizeof hint);
    return -1;
}
