#include "cowfold/proto/init_protocol.h"

#include <string.h>

bool init_unpack(const struct init_spawn *spawn, char *strings, char **slots,
                 struct init_command *command)
{
    size_t arguments_end = 2 + (size_t)spawn->argument_count;
    size_t count = arguments_end + spawn->variable_count;
    char *end = strings + spawn->size;
    char **slot = slots;
    if (spawn->argument_count == 0 || count + 3 > INIT_STRINGS_MAX)
        return false;
    for (size_t i = 0; i < count; i++) {
        char *nul = memchr(strings, '\0', (size_t)(end - strings));
        if (!nul)
            return false;
        *slot++ = strings;
        if (i + 1 == arguments_end)
            *slot++ = NULL;
        strings = nul + 1;
    }
    slot[0] = slot[1] = NULL;
    *command = (struct init_command){slots[0], slots[1], slots + 2, slots + arguments_end + 1};
    return true;
}
