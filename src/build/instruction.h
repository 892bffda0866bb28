/* The syntax of one instruction, once its lines have been joined. */
#pragma once

#include "cowfold/build/dockerfile.h"

#define BLANKS " \t\v\f\r"

/* Fills in all but the line, and the content of the here-documents that it announces. */
int instruction_parse(const char *text, char escape, struct instruction *instruction,
                      struct err *err);
void instruction_done(struct instruction *instruction);

/* Adds a KEY=VALUE, or a bare KEY, for each field of a flag such as --mount. */
void instruction_split_fields(const char *text, struct strv *fields);
