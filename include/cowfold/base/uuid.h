/* Random identifiers. */
#pragma once

#define UUID_SIZE 37 /* with its NUL */

void uuid_generate(char uuid[UUID_SIZE]);
