/* `login` and `logout`. `server` is HOST[:PORT], or a URL. Each adds to `entries` the places that
 * it changed, as {"name": FILE or HELPER, "isFile": BOOL}. */
#pragma once

#include "../image_job.h"

/* Stores the password, unless the registry refuses it. */
int account_login(struct image_job *job, const char *server, const char *user, const char *password,
                  cJSON *entries, struct err *err);

/* Removes the registry's credentials from every place where a pull would look. */
int account_logout(struct image_job *job, const char *server, cJSON *entries, struct err *err);
