/* The operator's settings as a ceiling on what tool calls may ask for and see. */
#pragma once

#include "cowfold/store/record.h"

#define POLICY_DEFAULT_IMAGE "node:20-alpine"

const char *policy_default_image(const struct settings *policy);

/* What a sandbox gets where neither the operator nor the call says. */
struct limit_settings policy_default_limits(const struct settings *policy);

/* What it gets where the call does not say. */
struct limit_settings policy_usual_limits(const struct settings *policy);

/* The most that a call may ask for. 0 is no ceiling. */
struct limit_settings policy_most_limits(const struct settings *policy);

int64_t policy_most_sandboxes(const struct settings *policy);
int64_t policy_most_snapshots(const struct settings *policy);

/* Checks, at start-up, that the server's options agree with one another. */
int policy_check(const struct settings *policy, struct err *err);

/* Replaces the policy's values in `settings` with those that a call asks for, if it may. */
int policy_choose(struct settings *settings, struct limit_settings *limits,
                  const struct life_settings *life, struct err *err);
int policy_choose_runtime(struct settings *settings, const char *asked, struct err *err);

/* A command's timeout: what the call asks for, or else the default. */
int policy_timeout(const struct settings *policy, int64_t asked, int64_t usual, int64_t *timeout,
                   struct err *err);

/* Whether calls may use this image without a pull. */
bool policy_allows_image(const struct settings *policy, const char *reference);

/* Whether a sandbox or snapshot that someone else made gives a call nothing that the policy lacks.
 */
bool policy_admits(const struct settings *policy, const struct record *record);
/* The same, leaving aside what a person has changed in it by an update. */
bool policy_admits_as_made(const struct settings *policy, const struct record *record);
/* Judges what a sandbox keeps and a snapshot does not: its runtime and its lifetime. */
bool policy_admits_running(const struct settings *policy, const struct settings *settings);

/* Replaces what updates have changed with what a new sandbox would have. */
void policy_undo_updates(const struct settings *policy, struct settings *settings);

/* Whether a call has left a sandbox's settings as the operator gave them. */
bool policy_is_unchanged(const struct settings *policy, const struct settings *settings);
