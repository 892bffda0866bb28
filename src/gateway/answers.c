#include "answers.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "cowfold/base/text.h"

#define ANSWERS_MAX 512

struct answer {
    char name[NET_NAME_SIZE];
    struct addresses addresses;
};

struct answers {
    pthread_mutex_t lock;
    size_t count; /* ever added */
    struct answer ring[ANSWERS_MAX];
};

struct answers *answers_new(void)
{
    struct answers *answers = memory_new(sizeof *answers);
    pthread_mutex_init(&answers->lock, NULL);
    return answers;
}

void answers_add(struct answers *answers, const char *name, const struct addresses *addresses)
{
    pthread_mutex_lock(&answers->lock);
    struct answer *answer = &answers->ring[answers->count++ % ANSWERS_MAX];
    snprintf(answer->name, sizeof answer->name, "%s", name);
    answer->addresses = *addresses;
    pthread_mutex_unlock(&answers->lock);
}

static bool contains(const struct addresses *addresses, const struct address *address)
{
    for (size_t i = 0; i < addresses->count; i++)
        if (address_equal(&addresses->items[i], address))
            return true;
    return false;
}

static void start_with(const struct address *first, const struct addresses *all,
                       struct addresses *found)
{
    *found = (struct addresses){.items = {*first}, .count = 1};
    for (size_t i = 0; i < all->count; i++)
        if (!contains(found, &all->items[i]))
            found->items[found->count++] = all->items[i];
}

static void keep_common(struct addresses *found, const struct addresses *other)
{
    size_t kept = 0;
    for (size_t i = 0; i < found->count; i++)
        if (contains(other, &found->items[i]))
            found->items[kept++] = found->items[i];
    found->count = kept;
}

bool answers_find(struct answers *answers, const struct address *address, char name[NET_NAME_SIZE],
                  struct addresses *found)
{
    bool known = false;
    pthread_mutex_lock(&answers->lock);
    for (size_t age = 1; age <= answers->count && age <= ANSWERS_MAX; age++) {
        const struct answer *answer = &answers->ring[(answers->count - age) % ANSWERS_MAX];
        if (!contains(&answer->addresses, address))
            continue;
        if (!known) {
            memcpy(name, answer->name, NET_NAME_SIZE);
            start_with(address, &answer->addresses, found);
        } else if (!text_equal(name, answer->name)) {
            keep_common(found, &answer->addresses);
        }
        known = true;
    }
    pthread_mutex_unlock(&answers->lock);
    return known;
}
