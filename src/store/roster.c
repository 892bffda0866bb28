#include "cowfold/store/roster.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cowfold/base/buf.h"
#include "cowfold/spec/gateway_address.h"

#define FIRST_HOST 2

static off_t place_of(uint32_t number)
{
    return (off_t)(number * sizeof(struct roster_seat));
}

static struct flock lock_of(uint32_t number)
{
    return (struct flock){.l_type = F_WRLCK, .l_start = place_of(number), .l_len = 1};
}

void roster_done(struct roster *roster)
{
    free(roster->items);
    *roster = (struct roster){0};
}

/* Returns 0 past the last seat. */
static int read_seat(int file, uint32_t number, struct roster_seat *seat)
{
    ssize_t got = pread(file, seat, sizeof *seat, place_of(number));
    seat->id[sizeof seat->id - 1] = seat->names[sizeof seat->names - 1] = '\0';
    return got < 0 ? -1 : got == (ssize_t)sizeof *seat;
}

int roster_read(int file, const char *name, struct roster *roster, struct err *err)
{
    AUTO_FREE char *word = name ? string_format(" %s ", name) : string_copy("");
    for (uint32_t number = 0; number < ROSTER_SEATS; number++) {
        struct roster_seat seat;
        struct flock lock = lock_of(number);
        /* The kernel answers for one lock by going through them all, so only a match is asked for.
         */
        int found = name ? read_seat(file, number, &seat) : 1;
        if (name && found > 0 && !strstr(seat.names, word))
            continue;
        /* The lock first: by the time that it is taken, the last holder's names have gone. */
        if (found > 0)
            found = fcntl(file, F_OFD_GETLK, &lock) < 0 ? -1 : read_seat(file, number, &seat);
        if (found < 0)
            return err_errno(err, NULL, "cannot read the members of the network");
        if (!found)
            break;
        if (lock.l_type == F_UNLCK || !strstr(seat.names, word))
            continue;
        seat.number = number;
        if ((roster->count & (roster->count - 1)) == 0)
            roster->items = memory_resize(roster->items, 2 * roster->count + 1, sizeof seat);
        roster->items[roster->count++] = seat;
    }
    return 0;
}

static int put(int file, const void *data, size_t length, off_t place, struct err *err)
{
    errno = ENOSPC;
    if (pwrite(file, data, length, place) != (ssize_t)length)
        return err_errno(err, NULL, "cannot write the members of the network");
    return 0;
}

int roster_take(int file, const struct roster_seat *seat, struct err *err)
{
    struct flock lock = lock_of(seat->number);
    if (put(file, seat, sizeof *seat, place_of(seat->number), err) < 0)
        return -1;
    if (fcntl(file, F_OFD_SETLK, &lock) < 0)
        return err_errno(err, NULL, "cannot lock an address of the network");
    return 0;
}

/* A reader may see a part of this, in which a name that is cut short lacks its second space. */
int roster_announce(int file, uint32_t number, const struct strv *names, struct err *err)
{
    AUTO_FREE char *joined = strv_join(names, " ");
    struct roster_seat seat = {0};
    if (snprintf(seat.names, sizeof seat.names, " %s ", joined) >= (int)sizeof seat.names)
        return err_set(err, ERR_ARGUMENT, "Give fewer aliases.", "the sandbox has too many names");
    for (char *at = seat.names; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    return put(file, seat.names, sizeof seat.names,
               place_of(number) + (off_t)offsetof(struct roster_seat, names), err);
}

struct address roster_address(uint32_t number)
{
    struct sockaddr_in v4 = {.sin_family = AF_INET,
                             .sin_addr.s_addr =
                                 htonl(inet_network(MEMBER_RANGE) + FIRST_HOST + number)};
    struct address address;
    address_from_socket((struct sockaddr *)&v4, &address, NULL);
    return address;
}
