/* "weir stream read" is a receiver that keeps no cursor, and prints what it gets as JSON lines. */
#pragma once

#include "base/json.h"
#include "client/destination.h"

struct read_order {
    struct conf *conf;
    const char *stream;
    const struct destination *broker;
    const json_t *status; /* of the stream, as an operator gets it */
    bool follows;         /* it does not stop where the stream stands */
};

/* Returns the exit status. */
int stream_read(const struct read_order *order);
