/* Finding and running a method. */
#pragma once

#include "method.h"

/* The stable name of each `enum err_code`, and then NULL. */
extern const char *const method_error_names[];

/* The method after `previous`, or the first for NULL. NULL after the last. */
const struct method *method_next(const struct method *previous);

/* Validates the parameters, which it takes apart, and runs the handler. */
int method_invoke(const struct method *method, struct api_call *call, cJSON *params,
                  struct err *err);
