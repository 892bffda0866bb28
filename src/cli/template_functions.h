/* What a template can do with values. */
#pragma once

#include "cowfold/base/json.h"

/* As Go prints it. */
void template_add_text(struct buf *out, const cJSON *value);
bool template_is_true(const cJSON *value);

/* `arguments` is an array. If it is NULL, the name is only checked. */
cJSON *template_call(const char *name, const cJSON *arguments, struct err *err);
