/*
 * Checksums protect what steers a link: the greeting that starts it, and each control message. Both
 * lie where a peer that does not make them does not look, so neither is negotiated.
 */
#pragma once

#include "hop/frames.h"

/* The first frame of a control message: a heartbeat whose body is the CRC32C of all the others. */
struct checksum_frame {
    struct frame_header header;
    uint32_t checksum;
};

_Static_assert(sizeof(struct checksum_frame) == 12, "changing this changes the wire protocol");

enum integrity {
    INTEGRITY_UNKNOWN, /* there is no checksum */
    INTEGRITY_SOUND,
    INTEGRITY_BROKEN,
};

/* The message starts with room for a checksum frame, which `bytes` counts. */
void integrity_sum_message(uint8_t *message, size_t bytes);
enum integrity integrity_of_message(const uint8_t *message, size_t bytes);

/* For a greeting that starts a link, and so has no use for its proof. */
void integrity_sum_greeting(struct greeting *greeting);
enum integrity integrity_of_greeting(const struct greeting *greeting);
