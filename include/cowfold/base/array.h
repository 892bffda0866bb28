/* Sorting and searching an array that may be empty, and so have no address. */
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

/* How many items of a sorted array come before `key`, which `compare` gets first, as in bsearch. */
static inline size_t array_count_before(const void *key, const void *items, size_t count,
                                        size_t size, array_compare *compare)
{
    size_t low = 0;
    for (size_t high = count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (compare(key, (const char *)items + middle * size) > 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}
