/* The gateway parses hostile bytes and holds secrets, so it gives up all that it does not need. */
#pragma once

#include "cowfold/base/err.h"

/* Before any secret arrives: keeps this memory out of core dumps and from debuggers. */
int confine_hide(struct err *err);

/* Before any byte of the sandbox arrives, and before the first thread: drops root and every
 * capability, and loads the filter. */
int confine(struct err *err);
