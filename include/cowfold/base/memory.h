/* Allocation and scope-bound ownership. Inputs are bounded before they are stored, so running out
 * of memory is not an error that callers handle: these abort instead of returning NULL. */
#pragma once

#include <stddef.h>

#include "cowfold/base/err.h"

#define AUTO(function) __attribute__((cleanup(function)))
#define AUTO_FREE AUTO(memory_release)
/* For a large buffer that is only read into: the build zeroes all others, a page fault at a time.
 */
#if __has_attribute(uninitialized)
#define UNZEROED __attribute__((uninitialized))
#else
#define UNZEROED
#endif
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Moves a pointer out of a variable that has a cleanup attribute. */
#define TAKE(pointer)                                                                              \
    ({                                                                                             \
        __typeof__(pointer) taken = (pointer);                                                     \
        (pointer) = NULL;                                                                          \
        taken;                                                                                     \
    })

void *memory_check(void *allocated);
void *memory_new(size_t size); /* zeroed */
void *memory_resize(void *old, size_t count, size_t size);
void memory_release(void *address_of_pointer);
/* Returns freed memory to the kernel. glibc keeps all that lies below a block still in use. */
void memory_give_back(void);

char *string_copy(const char *text); /* NULL stays NULL */
char *string_copy_n(const char *text, size_t length);
PRINTF(1) char *string_format(const char *format, ...);

/* Frees *slot and stores a copy of `text` there. */
void string_set(char **slot, const char *text);
