/* Capabilities and ids. A set of capabilities is a mask with one bit for each. Failures set errno.
 */
#pragma once

#include <linux/capability.h>
#include <stdint.h>
#include <sys/types.h>

#define CAPABILITY(number) ((uint64_t)1 << (number))

/* What root in a sandbox has: enough to install packages and to switch users. */
#define PRIVILEGES_DEFAULT                                                                         \
    (CAPABILITY(CAP_CHOWN) | CAPABILITY(CAP_DAC_OVERRIDE) | CAPABILITY(CAP_FOWNER) |               \
     CAPABILITY(CAP_FSETID) | CAPABILITY(CAP_KILL) | CAPABILITY(CAP_NET_BIND_SERVICE) |            \
     CAPABILITY(CAP_SETFCAP) | CAPABILITY(CAP_SETGID) | CAPABILITY(CAP_SETPCAP) |                  \
     CAPABILITY(CAP_SETUID) | CAPABILITY(CAP_SYS_CHROOT))

/* Init gives each command a cgroup namespace, and the filter leaves SYS_ADMIN little else. Its
 * supervisor reads the arguments of system calls. */
#define PRIVILEGES_INIT                                                                            \
    (PRIVILEGES_DEFAULT | CAPABILITY(CAP_SYS_ADMIN) | CAPABILITY(CAP_SYS_PTRACE))

#define IDENTITY_GROUPS_MAX 256

struct identity {
    uid_t uid;
    gid_t gid;
    gid_t groups[IDENTITY_GROUPS_MAX];
    size_t group_count;
};

#define PROCESS_RESOURCES 16

/* What the operator adds to each process of a sandbox. */
struct process_extras {
    char groups[256]; /* names and numbers, with colons between */
    uint64_t limited; /* a bit for each resource whose soft and hard limits follow */
    uint64_t limits[PROCESS_RESOURCES][2];
};

/* The mask for a name such as NET_RAW, cap_chown or ALL; 0 if there is none. */
uint64_t privileges_by_name(const char *name);

/* Adds the name of each, such as CAP_CHOWN. */
struct strv;
void privileges_names(uint64_t mask, struct strv *names);

/* Makes it impossible to gain the capabilities in `unwanted`. */
int privileges_unbound(uint64_t unwanted);

/* For a thread with init's capabilities: makes only these count, until the next call. */
int privileges_use(uint64_t effective);

/* The one way from init's privileges to a workload's: takes the identity, keeps the capabilities in
 * `kept`, and can never have more than `bound`. After a failure the process is half changed, and
 * must exit. */
int privileges_drop(const struct identity *identity, uint64_t bound, uint64_t kept);
