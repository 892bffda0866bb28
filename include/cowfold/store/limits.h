/* Deciding a sandbox's limits: defaults, and what to do about one that the host cannot enforce. */
#pragma once

#include "cowfold/linux/cgroup.h"
#include "cowfold/linux/privileges.h"
#include "cowfold/spec/update.h"
#include "cowfold/store/record.h"

/* Where no pids cgroup applies, RLIMIT_NPROC does, and this is its default. */
#define LIMITS_DEFAULT_PROCESSES 4096

/* Replaces a --size with the memory and CPUs that it stands for, where those are not set. */
void limits_expand_size(struct limit_settings *limits);

/* Fills in the record's limits from `defaults` and sets record->enforced. Under the rule `auto`, a
 * limit that was asked for and cannot be enforced is an error, and a default is a warning. */
int limits_settle(struct cgroup_host *host, const struct idmap *map,
                  const struct limit_settings *defaults, struct record *record,
                  struct strv *warnings, struct err *err);

/* For a restart: refuses if a limit that held before no longer can. */
int limits_renew(struct cgroup_host *host, const struct idmap *map, struct record *record,
                 struct err *err);

/* For a stopped sandbox whose record has the update: refuses if a limit in that cannot hold. */
int limits_update(struct cgroup_host *host, const struct idmap *map, const struct update *update,
                  struct record *record, struct err *err);

/* Which controllers the record's limits need. */
void limits_controllers(const struct record *record, bool used[CONTROLLERS]);

/* The capabilities that root in the sandbox keeps. Fails for a --cap-drop that names none. */
int limits_capabilities(const struct settings *settings, uint64_t *capabilities, struct err *err);

/* Checks --group-add and --ulimit. `warnings`, which may be NULL, learns of a limit that is above
 * the caller's own. */
int limits_for_commands(const struct hardening_settings *hardening, struct process_extras *extras,
                        struct strv *warnings, struct err *err);
