/* Telling a model where it is. */
#pragma once

#include "cowfold/spec/settings.h"

/* A few lines made from the policy alone: what /workspace is, how edits get home, the image and
 * the network. They stay within the 2 KB that clients show. */
char *briefing_write(const struct settings *policy);
