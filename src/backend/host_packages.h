/* What the host's packages ship, by dpkg's records. */
#pragma once

#include "cowfold/base/strv.h"

#define HOST_PACKAGES_STATUS "/var/lib/dpkg/status" /* replaced whenever a package changes */

/* Adds to `shipped`, sorted, those absolute `paths` that hold the very bytes of a file of some
 * installed package, whatever name it has there. */
int host_packages_match(const struct strv *paths, struct strv *shipped, struct err *err);
