/* For targets that play a server's client. */
#pragma once

#include "cowfold/tools/tool.h"
#include "fuzz.h"

/* Calls `serve` with `requests` on standard input, and returns each message that it printed, with
 * those of batches in line. Every response among them is valid JSON-RPC. */
cJSON *server_play(int (*serve)(struct err *err), const struct buf *requests);

/* The first response with the request's id, which there must be. NULL if it needs none. */
const cJSON *server_answer(const cJSON *request, const cJSON *messages);

/* A client checks each result against its schema. */
void server_check_fields(const cJSON *object, const struct field *fields);
