/* A tar from lines of text, so that no checksum, length or digest stands in a fuzzer's way.
 *
 *   TYPE PATH TEXT     a member. TYPE is tar's own letter. TEXT is a link's target or else the
 *                      content, with | for a line break; a pax header's lines get their lengths
 *   @ OFFSET BYTES     overwrites part of the latest header
 *
 * In PATH and TEXT, $N is the SHA-256 of the content of member N, from 0 to 9, and #N its size. */
#pragma once

#include "fuzz.h"

void script_to_tar(struct input script, struct buf *tar);
