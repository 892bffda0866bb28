#include "resolver.h"

#include <sys/select.h>

#include <ares.h>
#include <arpa/nameser.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cowfold/base/file.h"
#include "cowfold/base/task.h"
#include "cowfold/base/text.h"

#define HOSTS_FILE_MAX ((size_t)64 << 20)
#define CHANNELS 16 /* lookups at once */
#define TRY_MS 2000
#define TRIES 2
#define CACHE_SIZE 64
#define CACHE_MS 5000 /* enough to carry a lookup's answer to the connections that follow it */

struct host {
    char *name;
    struct address address;
};

struct cached {
    char name[NET_NAME_SIZE];
    struct addresses addresses;
    int64_t expiry;
};

struct resolver {
    struct host *hosts;
    size_t host_count;
    sem_t available;
    pthread_mutex_t lock;
    /* Making a channel reads files, so all are made beforehand, and threads borrow them. */
    ares_channel channels[CHANNELS];
    size_t channel_count;
    struct cached cache[CACHE_SIZE];
    size_t next_cached;
};

struct query {
    struct addresses *found;
    struct buf *reply;
    int status;
    bool done;
};

static void add_host(struct resolver *resolver, const char *name, const struct address *address)
{
    size_t count = resolver->host_count++;
    if ((count & (count - 1)) == 0)
        resolver->hosts = memory_resize(resolver->hosts, 2 * count + 1, sizeof *resolver->hosts);
    resolver->hosts[count] = (struct host){string_copy(name), *address};
}

static void add_hosts(struct resolver *resolver, const char *text)
{
    AUTO_STRV struct strv lines = {0};
    strv_split(&lines, text, "\n");
    STRV_FOREACH (line, &lines) {
        AUTO_STRV struct strv words = {0};
        struct address address;
        char name[NET_NAME_SIZE];
        *strchrnul(line, '#') = '\0';
        strv_split(&words, line, " \t\r");
        for (size_t i = 1; i < words.count && address_parse(words.items[0], &address); i++)
            if (net_name_parse(words.items[i], strlen(words.items[i]), name))
                add_host(resolver, name, &address);
    }
}

struct resolver *resolver_new(struct err *err)
{
    AUTO_BUF struct buf hosts = {0};
    if (file_read(AT_FDCWD, "/etc/hosts", HOSTS_FILE_MAX, &hosts, err) < 0 &&
        err->code != ERR_NOT_FOUND)
        return NULL;
    struct resolver *resolver = memory_new(sizeof *resolver);
    add_hosts(resolver, "127.0.0.1 " NET_HOST_NAME "\n::1 " NET_HOST_NAME);
    add_hosts(resolver, buf_text(&hosts));
    sem_init(&resolver->available, 0, CHANNELS);
    pthread_mutex_init(&resolver->lock, NULL);

    struct ares_options options = {
        .flags = ARES_FLAG_NOALIASES, .timeout = TRY_MS, .tries = TRIES, .lookups = (char[]){"b"}};
    int status = ares_library_init(ARES_LIB_INIT_ALL);
    while (status == ARES_SUCCESS && resolver->channel_count < CHANNELS)
        status = ares_init_options(&resolver->channels[resolver->channel_count++], &options,
                                   ARES_OPT_FLAGS | ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES |
                                       ARES_OPT_LOOKUPS);
    if (status == ARES_SUCCESS)
        return resolver;
    err_set(err, ERR_SYSTEM, "Check /etc/resolv.conf.", "cannot set up the resolver: %s",
            ares_strerror(status));
    return NULL;
}

/* Neither family may take all the places, since the host may have a route for only the other. */
static void add_address(struct addresses *found, const struct address *address)
{
    size_t same_family = 0;
    for (size_t i = 0; i < found->count; i++)
        same_family += address_is_v4(&found->items[i]) == address_is_v4(address);
    if (same_family < ADDRESSES_MAX / 2)
        found->items[found->count++] = *address;
}

bool resolver_find_local(const struct resolver *resolver, const char *name, struct addresses *found)
{
    found->count = 0;
    for (size_t i = 0; i < resolver->host_count; i++)
        if (text_equal(resolver->hosts[i].name, name))
            add_address(found, &resolver->hosts[i].address);
    return found->count > 0;
}

static void take_addresses(void *opaque, int status, int timeouts, struct ares_addrinfo *answer)
{
    struct query *query = opaque;
    struct address address;
    (void)timeouts;
    query->done = true;
    query->status = status;
    if (!answer)
        return;
    for (const struct ares_addrinfo_node *node = answer->nodes; node; node = node->ai_next)
        if (address_from_socket(node->ai_addr, &address, NULL))
            add_address(query->found, &address);
    ares_freeaddrinfo(answer);
}

static void take_reply(void *opaque, int status, int timeouts, unsigned char *reply, int length)
{
    struct query *query = opaque;
    (void)timeouts;
    query->done = true;
    query->status = status;
    if (status == ARES_SUCCESS)
        buf_add(query->reply, reply, (size_t)length);
}

/* Newer c-ares prefers a thread of its own, which would watch files. */
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

static void drive(ares_channel channel)
{
    ares_socket_t sockets[ARES_GETSOCK_MAXNUM];
    struct pollfd fds[ARES_GETSOCK_MAXNUM];
    unsigned bits = (unsigned)ares_getsock(channel, sockets, ARES_GETSOCK_MAXNUM);
    for (unsigned i = 0; i < COUNT(fds); i++) {
        short events = (short)((bits >> i & 1 ? POLLIN : 0) |
                               (bits >> (i + ARES_GETSOCK_MAXNUM) & 1 ? POLLOUT : 0));
        fds[i] = (struct pollfd){.fd = events ? sockets[i] : -1, .events = events};
    }
    struct timeval room;
    const struct timeval *wait = ares_timeout(channel, &(struct timeval){.tv_sec = 1}, &room);
    task_poll(NULL, fds, COUNT(fds), clock_now() + wait->tv_sec * 1000 + wait->tv_usec / 1000 + 1);
    for (size_t i = 0; i < COUNT(fds); i++)
        if (fds[i].revents)
            ares_process_fd(channel, fds[i].revents & ~POLLOUT ? fds[i].fd : ARES_SOCKET_BAD,
                            fds[i].revents & POLLOUT ? fds[i].fd : ARES_SOCKET_BAD);
    ares_process_fd(channel, ARES_SOCKET_BAD, ARES_SOCKET_BAD);
}

static ares_channel borrow_channel(struct resolver *resolver)
{
    TEMP_FAILURE_RETRY(sem_wait(&resolver->available));
    pthread_mutex_lock(&resolver->lock);
    ares_channel channel = resolver->channels[--resolver->channel_count];
    pthread_mutex_unlock(&resolver->lock);
    return channel;
}

/* Waits for the query's end, and gives the channel back. */
static int finish_query(struct resolver *resolver, ares_channel channel, const struct query *query)
{
    while (!query->done)
        drive(channel);
    pthread_mutex_lock(&resolver->lock);
    resolver->channels[resolver->channel_count++] = channel;
    pthread_mutex_unlock(&resolver->lock);
    sem_post(&resolver->available);
    return query->status;
}

static int ask_servers(struct resolver *resolver, const char *name, struct addresses *found)
{
    /* Sorting would connect a socket to each address before it has been judged. */
    const struct ares_addrinfo_hints hints = {.ai_flags = ARES_AI_NOSORT, .ai_family = AF_UNSPEC};
    struct query query = {.found = found};
    ares_channel channel = borrow_channel(resolver);
    ares_getaddrinfo(channel, name, NULL, &hints, take_addresses, &query);
    return finish_query(resolver, channel, &query);
}

static void add_cached(struct resolver *resolver, const char *name, const struct addresses *found)
{
    pthread_mutex_lock(&resolver->lock);
    struct cached *cached = &resolver->cache[resolver->next_cached++ % CACHE_SIZE];
    *cached = (struct cached){.addresses = *found, .expiry = clock_deadline(CACHE_MS)};
    snprintf(cached->name, sizeof cached->name, "%s", name);
    pthread_mutex_unlock(&resolver->lock);
}

static bool find_cached(struct resolver *resolver, const char *name, struct addresses *found)
{
    int64_t now = clock_now();
    pthread_mutex_lock(&resolver->lock);
    for (size_t i = 0; i < CACHE_SIZE && !found->count; i++)
        if (resolver->cache[i].expiry > now && text_equal(resolver->cache[i].name, name))
            *found = resolver->cache[i].addresses;
    pthread_mutex_unlock(&resolver->lock);
    return found->count > 0;
}

int resolver_find(struct resolver *resolver, const char *name, struct addresses *found,
                  struct err *err)
{
    found->count = 0;
    if (find_cached(resolver, name, found) || resolver_find_local(resolver, name, found))
        return 0;
    int status = ask_servers(resolver, name, found);
    if (found->count) {
        add_cached(resolver, name, found);
        return 0;
    }
    bool missing = status == ARES_SUCCESS || status == ARES_ENOTFOUND || status == ARES_ENODATA;
    return err_set(err, missing ? ERR_NOT_FOUND : ERR_SYSTEM, "Check that the host can resolve it.",
                   "cannot resolve %s: %s", name,
                   missing ? "it has no address" : ares_strerror(status));
}

int resolver_ask(struct resolver *resolver, const char *name, unsigned type, struct buf *reply,
                 struct err *err)
{
    struct query query = {.reply = reply};
    ares_channel channel = borrow_channel(resolver);
    ares_query(channel, name, ns_c_in, (int)type, take_reply, &query);
    int status = finish_query(resolver, channel, &query);
    if (status == ARES_SUCCESS || status == ARES_ENODATA ||
        resolver_find_local(resolver, name, &(struct addresses){0}))
        return 0;
    return err_set(err, status == ARES_ENOTFOUND ? ERR_NOT_FOUND : ERR_SYSTEM,
                   "Check that the host can resolve it.", "cannot resolve %s: %s", name,
                   ares_strerror(status));
}
