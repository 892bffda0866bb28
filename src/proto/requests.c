#include "cowfold/proto/requests.h"

#define DEFINE_REQUEST(name, op, request, reply, ...)                                              \
    const struct request_type request_##name = {op, request##_fields, reply##_fields, __VA_ARGS__};
KEEPER_REQUESTS(DEFINE_REQUEST)
