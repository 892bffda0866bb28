/* The syscall filters, which filter_generate.c compiles to BPF at build time. */
#pragma once

#include <linux/filter.h>

enum filter_trait {
    FILTER_CLONE3 = 1 << 0,     /* init starts commands inside a v2 cgroup */
    FILTER_NO_SETID = 1 << 1,   /* a writable bind reaches the host: no setuid or setgid modes */
    FILTER_ONE_ID = 1 << 2,     /* there are no other ids: chown and setgroups succeed as no-ops */
    FILTER_SUPERVISED = 1 << 3, /* renames, and a chmod to those modes, go to a listener */
    FILTER_STAND_IN = 1 << 4,   /* init may give a command a user namespace */
    FILTER_GUEST = 1 << 5,      /* on gVisor's kernel, init gives a command namespaces */
    FILTER_VARIANTS = 1 << 6,
};

/* As a sixth argument, this takes renameat2 past the listener. It is no secret, and grants nothing.
 */
#define FILTER_PLAIN_RENAME 0x636f77666f6c6421UL

/* By traits. A command's filter takes away what only init and its file helpers may use, and is
 * empty where there is no such call. */
extern const struct sock_fprog filter_for_init[FILTER_VARIANTS];
extern const struct sock_fprog filter_for_command[FILTER_VARIANTS];

/* On the host, around all of gVisor, which filters its kernel much more tightly by itself. The
 * second is as with FILTER_NO_SETID. */
extern const struct sock_fprog filter_for_runsc[2];
/* Goes beneath the first of those, for a listener. The second is again as with FILTER_NO_SETID. */
extern const struct sock_fprog filter_to_supervise_runsc[2];

/* Sets no_new_privs and adds the filter. Sets errno. */
int filter_load(const struct sock_fprog *filter);

/* Adds the filter alone, which takes no_new_privs or CAP_SYS_ADMIN. */
int filter_add(const struct sock_fprog *filter);

/* As filter_add, and returns the listener. Fails with EBUSY if the process is under another
 * listener already, and with EINVAL before Linux 5.19. */
int filter_listen(const struct sock_fprog *filter);
