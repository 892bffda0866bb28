/* The names that users give to sandboxes, snapshots, processes and caches. */
#include <ctype.h>
#include <string.h>

#include "cowfold/spec/settings.h"

int settings_check_name(const char *kind, const char *name, struct err *err)
{
    bool valid = isalnum((unsigned char)name[0]) && strlen(name) <= 63;
    for (const char *at = name; valid && *at; at++)
        valid = isalnum((unsigned char)*at) || strchr("_.-", *at);
    if (valid)
        return 0;
    return err_set(err, ERR_ARGUMENT,
                   "Use up to 63 letters, digits, '_', '.' and '-', the first a letter or digit.",
                   "'%.100s' is not a valid %s name", name, kind);
}
