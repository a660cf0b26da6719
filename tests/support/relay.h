/* A relay on loopback passes one connection at a time to a broker, and may flip a bit. */
#pragma once

#include "support/process.h"

enum direction {
    TO_BROKER,
    TO_CLIENT,
};

struct flip {
    enum direction direction;
    uint32_t offset; /* in the first connection */
    uint8_t mask;
    const char *after; /* NULL, or text in that connection from which the offset counts */
};

struct relay {
    pid_t pid;
    char address[64]; /* the setting that leads a client through it */
};

/* It keeps all that it has passed on in the files "to_broker" and "to_client". `flip` may be NULL.
 */
struct relay relay_start(const struct process *broker, const struct flip *flip);
void relay_stop(const struct relay *relay);
