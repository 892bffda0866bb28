/* Modes as chmod(1) takes them: 755, or u=rwX,go-w. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* Changes the permissions in *mode, which also has the file's type. False if `text` is no mode. */
bool file_mode_apply(const char *text, mode_t *mode);
