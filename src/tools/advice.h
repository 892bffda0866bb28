/* Hints and warnings for a model. The layers below word theirs for a person at a command line. */
#pragma once

#include "cowfold/spec/settings.h"

/* `text`, with the tool in place of a command where one is served. If it still names an option or
 * a command, it says to ask the user. */
char *advice_reword(const struct server_settings *server, const char *text);

/* The same, in place, for each string of a list; or for the `key` of each object. */
void advice_reword_each(const struct server_settings *server, cJSON *list, const char *key);
