/* The syscall filters, which filter_generate.c compiles to BPF at build time. */
#pragma once

#include <linux/filter.h>

enum filter_trait {
    FILTER_CLONE3 = 1 << 0,   /* init starts commands inside a v2 cgroup */
    FILTER_NO_SETID = 1 << 1, /* a writable bind reaches the host: no setuid or setgid modes */
    FILTER_ONE_ID = 1 << 2,   /* there are no other ids: chown and setgroups succeed as no-ops */
    FILTER_VARIANTS = 1 << 3,
};

/* By traits. A command's filter takes away what only init and its file helpers may use, and is
 * empty where there is no such call. */
extern const struct sock_fprog filter_for_init[FILTER_VARIANTS];
extern const struct sock_fprog filter_for_command[FILTER_VARIANTS];

/* Sets no_new_privs and adds the filter. Sets errno. */
int filter_load(const struct sock_fprog *filter);
