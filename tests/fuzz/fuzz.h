/* What the fuzz targets share. Each fuzz_NAME.c is one program, which starts in namespaces of its
 * own: it has no network, and can write only to its working directory and to SCRATCH. */
#pragma once

#include "cowfold/base/json.h"
#include "cowfold/base/text.h"

#define SCRATCH "/dev/shm" /* an empty tmpfs */

/* A property that must hold for any input. */
#define REQUIRE(property) ((property) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #property))

struct input {
    const char *data;
    size_t length;
};

/* Each target defines this, and may define fuzz_prepare, which runs once. */
void fuzz_one(struct input *input);
void fuzz_prepare(void);

__attribute__((noreturn)) void fuzz_fail(const char *file, int line, const char *property);

/* Each takes from the front of the input, and gives zero or nothing once that has run out. */
unsigned char input_byte(struct input *input);
struct input input_until(struct input *input, const char *separator);
char *input_text(struct input *input, const char *separator);

/* A part ends at a line of two dashes. */
struct input input_part(struct input *input);

/* A file in memory, to be read from its start. */
int fuzz_file(const void *data, size_t length);

/* Replaces a file in SCRATCH. */
void fuzz_write(const char *path, struct input content);

/* Every error has a cause and a remedy, which are safe to show once text_printable has had them. */
void fuzz_check_error(const struct err *err);

/* Whether the two print alike. */
bool fuzz_same_json(const cJSON *left, const cJSON *right);
