/* qsort and bsearch for an array that may be empty, and so have no address. */
#pragma once

#include <stdlib.h>

typedef int array_compare(const void *one, const void *other);

static inline void array_sort(void *items, size_t count, size_t size, array_compare *compare)
{
    if (count > 0)
        qsort(items, count, size, compare);
}

static inline void *array_search(const void *key, const void *items, size_t count, size_t size,
                                 array_compare *compare)
{
    return count > 0 ? bsearch(key, items, count, size, compare) : NULL;
}
