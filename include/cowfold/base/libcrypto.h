/* OpenSSL's libcrypto is loaded only where it is needed, since linking it would slow every launch.
 */
#pragma once

#include "cowfold/base/err.h"

/* One of its functions, or NULL. Those such as SHA256_Init need none of the library's own setting
 * up, which takes milliseconds. */
void *libcrypto_find(const char *name, struct err *err);
