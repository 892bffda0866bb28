/* What a Dockerfile's ADD needs of the libraries for archives and HTTP. */
#pragma once

#include "../image_job.h"

/* If `file` is a tar, plain or compressed, unpacks it as the store's new directory `path`, and adds
 * that path to `made`. */
int add_unpack(struct image_job *job, int file, const char *path, cJSON *made, struct err *err);

/* Runs in a sandbox. Writes the body to stdout, and to stderr either the time of its last change,
 * in seconds, or what went wrong. Returns the exit status. */
int add_fetch(const char *url);
