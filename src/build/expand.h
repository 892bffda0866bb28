/* Variables and quotes in a Dockerfile's words. */
#pragma once

#include "cowfold/base/strv.h"

struct scope {
    const struct strv *variables; /* KEY=VALUE */
    char escape;
    size_t *room; /* how many more bytes all expansions together may produce */
};

/* Replaces the variables, and removes the quotes and escapes. */
char *expand_word(const struct scope *scope, const char *word, struct err *err);

/* As a shell does in a here-document: quotes stay, and \ escapes only $, ` and itself. */
char *expand_document(const struct scope *scope, const char *text, struct err *err);

/* Takes that many bytes from the scope's room. */
int expand_charge(const struct scope *scope, size_t length, struct err *err);
