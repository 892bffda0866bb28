/* What a program printed for a terminal, as the text that a person would be left looking at: with
 * no escape sequences, and with what was overwritten or erased within the lines gone. */
#pragma once

#include <stdbool.h>

#include "cowfold/base/buf.h"

/* Adds at most about `most` bytes to `text`, and returns how much of `data` that took. Unless
 * `data` is `whole`, a last character or sequence that is cut short is left for the next call. */
size_t plain_text_render(const char *data, size_t length, bool whole, size_t most,
                         struct buf *text);
