/* A gateway for the targets that test one. Its host knows every name but those with "missing" in
 * them, by one documentation address, and fails the test if it is asked for a name that no rule
 * has. */
#pragma once

#include "../../src/gateway/state.h"
#include "fuzz.h"

#define SECRET "b7f3e1c9d5a24680"

/* What the host's resolver says when it is asked for anything but addresses. */
extern struct input gateway_resolver_reply;

/* Allows whole.example and *.wild.example, on the web's ports and the former on 22 too; GET and
 * POST beneath http://prefix.example/open/; and 203.0.113.9. SECRET goes with requests beneath
 * /open/key of the two exact names. Its log of connections starts empty. */
struct gateway *gateway_fresh(void);
