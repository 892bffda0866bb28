/* DNS records on their way to the sandbox. Nothing of a resolver's reply passes as it came: the
 * records that were asked for are written afresh under the question's name, and the rest, such as
 * the addresses that come with a mail server, are left out. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "cowfold/base/buf.h"

#define DNS_MESSAGE_MAX UINT16_MAX

/* Offsets in a message's header. */
#define DNS_QUESTION_COUNT 4
#define DNS_ANSWER_COUNT 6

unsigned records_number_at(const void *two_bytes);
void records_put_number(void *two_bytes, size_t number);

/* Adds one record to `answer`, which holds a header and one question. */
void records_add(struct buf *answer, unsigned type, const void *data, size_t length);

/* Whether the host's resolver is asked for this type on the sandbox's behalf. */
bool records_are_relayed(unsigned type);

/* Adds the records of a relayed type from `reply`. Fails, with some added, if the reply is
 * malformed or they do not fit in a message. */
bool records_relay(struct buf *answer, unsigned type, const struct buf *reply);
