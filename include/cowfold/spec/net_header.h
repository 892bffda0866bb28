/* Headers that the gateway adds to requests: the text of one `--inject-header`. */
#pragma once

#include "cowfold/spec/net_rule.h"

#define NET_HEADER_FORM                                                                            \
    "Write it as --inject-header 'https://api.example.com/ Authorization: Bearer ${TOKEN}'."

struct net_header {
    struct net_rules prefix; /* one URL prefix */
    char *label;             /* "PREFIX NAME", which is safe to show */
    const char *name;        /* within `label` */
    char *value;             /* as written: @FILE, or text that may hold ${VAR} */
};

void net_header_done(struct net_header *header);

/* Parses 'PREFIX NAME: VALUE'. No error repeats the value. */
int net_header_parse(const char *text, struct net_header *header, struct err *err);

/* A copy without the white space around it. */
char *net_header_trim(const char *text);

/* Whether `text` can be a header's name or a method, and whether it can be a header's value. */
bool net_header_is_token(const char *text);
bool net_header_is_value(const char *text, size_t length);

/* Whether `name` is among `names`, which end in NULL, in any letter case. */
bool net_header_is_one_of(const char *name, const char *const *names);
