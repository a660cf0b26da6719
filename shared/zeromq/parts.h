/* The parts of one ZeroMQ message, from its socket until they are copied into an outbox. */
#pragma once

#include <zmq.h>

#include "client/outbox/outbox.h"

struct parts {
    uint64_t count; /* any beyond PARTS_MAX are counted, and not kept */
    uint64_t bytes;
    uint32_t lengths[PARTS_MAX];
    zmq_msg_t items[PARTS_MAX];
    struct loan loan; /* that they have been copied to, while it waits its turn */
};

/* Takes the next message, if one is there. */
bool parts_receive(struct parts *parts, void *socket);
/* With the monitor's lock, which it lets go of to copy. After -ETIME it can be called again. */
int parts_put(struct parts *parts, struct outbox *outbox, struct monitor *monitor,
              struct deadline *deadline, struct error *err);
/* Once the message has been put or given up. */
void parts_clear(struct parts *parts);
