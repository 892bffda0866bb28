/* What a registry asks for with a 401: its WWW-Authenticate headers. */
#pragma once

#include "cowfold/base/strv.h"

struct challenge {
    bool basic;
    char *realm; /* of a bearer token service, if it offers one */
    char *service;
};

void challenge_done(struct challenge *challenge);

/* Adds one header's value, which may list several challenges. */
void challenge_add(struct challenge *challenge, const char *header);
