/*
 * Cuts an input's bytes into whole messages. A line keeps its newline; a length prefix, 4 bytes
 * little-endian, is not part of its message. Bytes and fixed frames are read straight into the
 * batch. The others pass through a stash, since nobody knows beforehand how many will fit.
 */
#pragma once

#include <sys/uio.h>

#include "payload/input.h"

struct framer {
    enum framing framing;
    uint32_t message_bytes;
    uint8_t *stash;
    uint64_t start;    /* of what has been read and is in no message yet */
    uint64_t held;     /* how much that is */
    uint64_t searched; /* how much of it has no newline */
    uint64_t offset;   /* in the input, of `start` */
    bool is_full;      /* the request takes no more */
};

int framer_init(struct framer *framer, enum framing framing, uint32_t message_bytes,
                struct error *err);
void framer_destroy(struct framer *framer);

/* A request goes through these in order. Errors are for a message that cannot be one. */
int framer_begin(struct framer *framer, struct input_request *request, struct error *err);
struct iovec framer_room(struct framer *framer, const struct input_request *request);
int framer_add(struct framer *framer, struct input_request *request, uint64_t bytes,
               struct error *err);
void framer_end(struct framer *framer, const struct input_request *request);

/* How much can be read without passing the end of the message that is begun; 0 if none is. */
uint64_t framer_missing(const struct framer *framer);
/* Forgets what is held, and takes the next byte to be the input's at `offset`. */
void framer_reset(struct framer *framer, uint64_t offset);
/* Says what is wrong with an input that ends with the bytes that are held. */
int framer_describe_partial(const struct framer *framer, struct error *err);
