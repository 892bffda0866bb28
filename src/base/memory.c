#include "cowfold/base/memory.h"

#include <malloc.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void *memory_check(void *allocated)
{
    if (!allocated) {
        fputs("cowfold: out of memory\n", stderr);
        abort();
    }
    return allocated;
}

void *memory_new(size_t size)
{
    return memory_check(calloc(1, size ? size : 1));
}

void *memory_resize(void *old, size_t count, size_t size)
{
    return memory_check(reallocarray(old, count ? count : 1, size));
}

void memory_release(void *address_of_pointer)
{
    free(*(void **)address_of_pointer);
}

void memory_give_back(void)
{
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

char *string_copy(const char *text)
{
    return text ? memory_check(strdup(text)) : NULL;
}

char *string_copy_n(const char *text, size_t length)
{
    return memory_check(strndup(text, length));
}

char *string_format(const char *format, ...)
{
    char *text = NULL;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return memory_check(length < 0 ? NULL : text);
}

void string_set(char **slot, const char *text)
{
    char *copy = string_copy(text);
    free(*slot);
    *slot = copy;
}
