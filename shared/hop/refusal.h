/* A refusal carries an error to the peer, in the frame that ends a link. */
#pragma once

#include "hop/frames.h"

#define REFUSAL_BYTES_MAX \
    (sizeof(struct refusal) + ERROR_TEXT_BYTES + sizeof(struct refusal_detail))

/* The writer must have room. `position` is that of the message, for ERROR_MISMATCH. */
void refusal_write(struct frame_writer *writer, const struct error *why, uint64_t position);
/* Returns false if the frame is malformed. */
bool refusal_read(const struct frame *frame, struct error *why, uint64_t *position);
