/* Random identifiers. */
#pragma once

#define UUID_SIZE 37 /* with its NUL */

void uuid_generate(char uuid[UUID_SIZE]);

/* The one that the kernel chose when it booted. Returns -1 and sets errno if it cannot be read. */
int uuid_of_boot(char uuid[UUID_SIZE]);
