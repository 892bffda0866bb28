/* Platforms, written OS/ARCHITECTURE[/VARIANT] in the words of OCI. */
#pragma once

#include <stdbool.h>

#include "cowfold/base/err.h"

/* The normal form: aarch64 and arm64/v8 are arm64, and arm is arm/v7. Any part may be NULL. */
char *platform_make(const char *os, const char *architecture, const char *variant);

/* The normal form of a --platform value, or this machine's for NULL. */
char *platform_parse(const char *text, struct err *err);

/* 0 if an image for `offered` cannot run on `wanted`; otherwise more for a better fit. */
int platform_fit(const char *wanted, const char *offered);

/* Whether this machine runs such an image. Processors vary, so any variant may try. */
bool platform_is_native(const char *platform);
