/* These are the bases of weir.Receiver and weir.Message. */
#pragma once

#include "python/extension/holding.h"

struct message {
    struct holding holding;
    uint64_t handle_number; /* of the receiver that gave it */
};

extern PyTypeObject receiver_type;
extern PyTypeObject message_type;

/*
 * Takes over what the session has received: it stays where it is, or is copied and released if
 * buffers are low. Returns false with an exception set, and the message released.
 */
bool message_take(struct message *message, struct session *session);
