/* The certificates that the host trusts. */
#pragma once

#include "cowfold/base/buf.h"

/* Before confinement. Adds, in PEM, the certificates in `file` or, if that is NULL, those where
 * OpenSSL keeps the host's. Finding none is an error. */
int roots_read(const char *file, struct buf *roots, struct err *err);
