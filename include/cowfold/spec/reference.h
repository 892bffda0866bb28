/* Image references: Docker's grammar and normalisation, and which of them a tool call may use. */
#pragma once

#include "cowfold/base/strv.h"

#define REFERENCE_HUB "docker.io"
#define DIGEST_PREFIX "sha256:"
#define DIGEST_SIZE 72 /* the prefix, 64 digits and a NUL */

struct reference {
    char *registry;   /* HOST[:PORT], in lower case */
    char *repository; /* such as library/python */
    char *tag;        /* NULL if there is a digest, which beats it */
    char *digest;
    char *name; /* all of it: docker.io/library/python:3.12, or ...@sha256:HEX */
};

#define AUTO_REFERENCE AUTO(reference_done)

void reference_done(struct reference *reference);
int reference_parse(const char *text, struct reference *reference, struct err *err);

/* As reference_parse, for a name to store an image under: it must not read as anything else. */
int reference_parse_name(const char *text, struct reference *reference, struct err *err);

/* What follows "oci:", "oci-archive:" or "docker-archive:", or NULL for any other reference. */
const char *reference_path(const char *text);

bool reference_is_digest(const char *text);

/* The digits of an image id or of its start, which is "sha256:" and some, or at least 12 alone.
 * NULL for any other reference. */
const char *reference_id(const char *text);

/* The host of HOST[:PORT], without brackets. */
char *reference_host(const char *registry);

/* Whether HOST[:PORT] may be public, going by its spelling alone. */
bool reference_looks_public(const char *registry);

/* For an image that a tool call names. With `allowed` prefixes, those are all that it may use or
 * pull. With none, it may use what is stored, and pull from a public registry if the network is
 * public: such a pull must set `public_only`, because a name can lead anywhere. */
int reference_check_call(const char *reference, const struct strv *allowed, bool network_is_public,
                         bool *may_pull, struct err *err);

/* Checks the values of --allow-image. */
int reference_check_prefixes(const struct strv *allowed, struct err *err);
