#include "names.h"

#include <arpa/inet.h>
#include <pthread.h>
#include <search.h>
#include <stdio.h>
#include <string.h>

#include "cowfold/spec/gateway_address.h"

#define NAMES_MAX 16384

struct names {
    pthread_mutex_t lock;
    uint32_t first; /* the address of slot 0, which the host's name keeps */
    void *tree;     /* of the slots that are in use */
    size_t next;
    char slots[NAMES_MAX][NET_NAME_SIZE];
};

static int compare(const void *left, const void *right)
{
    return strcmp(left, right);
}

static const char *slot_of(struct names *names, const char *name)
{
    const char *const *node = tfind(name, &names->tree, compare);
    if (node)
        return *node;
    char *slot = names->slots[names->next];
    names->next = names->next % (NAMES_MAX - 1) + 1;
    if (*slot)
        tdelete(slot, &names->tree, compare);
    snprintf(slot, NET_NAME_SIZE, "%s", name);
    memory_check(tsearch(slot, &names->tree, compare));
    return slot;
}

struct names *names_new(void)
{
    struct names *names = memory_new(sizeof *names);
    pthread_mutex_init(&names->lock, NULL);
    names->first = inet_network(GATEWAY_HOST_ADDRESS);
    slot_of(names, NET_HOST_NAME);
    return names;
}

struct address names_address_of(struct names *names, const char *name)
{
    pthread_mutex_lock(&names->lock);
    size_t index = (size_t)(slot_of(names, name) - (char *)names->slots) / NET_NAME_SIZE;
    pthread_mutex_unlock(&names->lock);
    struct sockaddr_in v4 = {.sin_family = AF_INET,
                             .sin_addr.s_addr = htonl(names->first + (uint32_t)index)};
    struct address address;
    address_from_socket((struct sockaddr *)&v4, &address, NULL);
    return address;
}

bool names_find(struct names *names, const struct address *address, char name[NET_NAME_SIZE])
{
    size_t length;
    uint32_t number;
    memcpy(&number, address_bytes(address, &length), sizeof number);
    uint32_t index = ntohl(number) - names->first;
    if (!address_is_v4(address) || index >= NAMES_MAX)
        return false;
    pthread_mutex_lock(&names->lock);
    memcpy(name, names->slots[index], NET_NAME_SIZE);
    pthread_mutex_unlock(&names->lock);
    return *name != '\0';
}
