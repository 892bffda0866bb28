#pragma once
/* The keeper: one process for each sandbox, outside its pid namespace and its limits. It owns the
 * lock, the cgroups, the mounts and the deadlines, serves any front on its socket, and cleans up.
 */

/* Starts as proto/keeper_start.h says. */
__attribute__((noreturn)) void keeper_main(void);
