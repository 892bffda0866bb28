/* --format: the part of Go's templates that scripts give to Docker, over JSON.
 *
 * It has fields, variables, pipes, parentheses, if, with, range and else, and the functions of
 * template_functions.c. A field that an object lacks is an error, unless the object is named
 * Labels, whose keys are the user's. */
#pragma once

#include "cowfold/base/json.h"

/* A member that no template can name: the object in which .Label "KEY" looks. */
#define TEMPLATE_LABELS "-labels"

/* Prints a line for each of an array of objects, or nothing if the format fails for any. As in
 * Docker, "json" is {{json .}}, a format that begins with "table" is aligned under a heading, and
 * \t and \n stand for a tab and a new line. */
int template_print(const char *format, const cJSON *rows, struct err *err);

/* The same for one object. */
int template_print_one(const char *format, const cJSON *row, struct err *err);

/* False for NULL, and for "table" alone, which asks for a listing's usual form. */
bool template_is_given(const char *format);
