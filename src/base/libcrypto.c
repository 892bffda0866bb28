#include "cowfold/base/libcrypto.h"

#include <dlfcn.h>
#include <openssl/opensslv.h>
#include <stddef.h>

#define SPELL(number) #number
#define VERSIONED(number) "libcrypto.so." SPELL(number)

void *libcrypto_find(const char *name, struct err *err)
{
    void *library = dlopen(VERSIONED(OPENSSL_SHLIB_VERSION), RTLD_LAZY);
    void *function = library ? dlsym(library, name) : NULL;
    if (!function)
        err_set(err, ERR_SYSTEM, "Install OpenSSL's libraries.", "cannot load %s: %s", name,
                dlerror());
    return function;
}
