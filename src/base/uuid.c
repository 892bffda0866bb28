#include "cowfold/base/uuid.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>

#include "cowfold/base/fd.h"

void uuid_generate(char uuid[UUID_SIZE])
{
    static const char shape[] = "xxxxxxxx-xxxx-4xxx-yxxx-xxxxxxxxxxxx";
    static const char digits[] = "0123456789abcdef";
    unsigned char random[UUID_SIZE];
    /* A request this small cannot fail on a kernel that has the call. */
    if (TEMP_FAILURE_RETRY(getrandom(random, sizeof random, 0)) != sizeof random)
        abort();
    for (size_t i = 0; i < UUID_SIZE; i++) {
        uuid[i] = shape[i];
        if (shape[i] == 'x')
            uuid[i] = digits[random[i] & 15];
        else if (shape[i] == 'y')
            uuid[i] = digits[8 | (random[i] & 3)];
    }
}

int uuid_of_boot(char uuid[UUID_SIZE])
{
    /* There is no room for its newline. */
    ssize_t got = fd_read_attribute(AT_FDCWD, "/proc/sys/kernel/random/boot_id", uuid, UUID_SIZE);
    return got < 0 ? -1 : 0;
}
