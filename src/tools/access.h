/* Getting past a denial, which only the person can allow. */
#pragma once

#include "cowfold/tools/tool.h"

/* Adds to the hint of each denial what the model can do about it in this sandbox. */
void access_advise(const struct session *session, const char *id, cJSON *denials);
