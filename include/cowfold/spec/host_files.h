/* Which of the host's system files a sandbox may be shown. Paths are absolute and tidy. */
#pragma once

#include <stdbool.h>

/* Whether it names the machine or its accounts, or lies among their keys. Such a file is never
 * shown, whoever may read it. */
bool host_file_is_identity(const char *path);

/* Whether a file of a toolchain can hold a credential, or is bulk that no program needs. Here the
 * path is relative to the install. */
bool host_file_is_kept_from_toolchain(const char *path);
