/* The gateway's syscall filter, which gateway_filter_generate.c compiles to BPF at build time. */
#pragma once

#include <linux/filter.h>

extern const struct sock_fprog gateway_filter;
