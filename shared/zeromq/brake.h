/*
 * A brake holds libzmq's I/O thread still, so that it reads nothing and the peers' sockets fill.
 *
 * libzmq's own way to push back, the high-water mark, will not do. It counts messages of any size,
 * and not their parts, and a socket that is at its mark when an ipc peer closes drops what the
 * kernel still holds. But the I/O thread is the one that frees a message which was never sent, and
 * calls its owner's function to do so. The brake waits in that function.
 *
 * The context must have one I/O thread. One thread at a time may use the brake.
 */
#pragma once

#include <semaphore.h>

#include "base/error.h"

struct brake {
    void *socket;
    int held_event;
    sem_t released;
    bool is_held;
};

/* It needs destroying either way, and its memory must outlast the context. */
int brake_init(struct brake *brake, void *context, struct error *err);
void brake_destroy(struct brake *brake);

/* Returns once the I/O thread stands, having done all that it had begun. */
void brake_hold(struct brake *brake);
/* Does nothing unless it is held. */
void brake_release(struct brake *brake);
