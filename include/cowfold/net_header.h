/* Headers that the gateway adds to requests: the text of one `--inject-header`. */
#pragma once

#include "cowfold/net_rule.h"

struct net_header {
    struct net_rules prefix; /* one URL prefix */
    char *label;             /* "PREFIX NAME", which is safe to show */
    const char *name;        /* within `label` */
    char *value;             /* as written: @FILE, or text that may hold ${VAR} */
};

void net_header_done(struct net_header *header);

/* Parses 'PREFIX NAME: VALUE'. No error repeats the value. */
int net_header_parse(const char *text, struct net_header *header, struct err *err);

/* Returns the header's text in a form that a record may keep: a file's path is made absolute, and
 * a literal value moves into this process's environment, leaving a reference to it. */
char *net_header_to_record(const struct net_header *header, struct err *err);

/* Reads the value's variables or file. The result is a secret. */
char *net_header_secret(const struct net_header *header, struct err *err);

/* Whether `text` can be a header's name or a method, and whether it can be a header's value. */
bool net_header_is_token(const char *text);
bool net_header_is_value(const char *text, size_t length);

/* Whether `name` is among `names`, which end in NULL, in any letter case. */
bool net_header_is_one_of(const char *name, const char *const *names);
