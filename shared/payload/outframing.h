/*
 * The framing that an output is written in. It travels in the top byte of a bookmark's
 * `file_position`, so that an output is never continued in another.
 */
#pragma once

#include "payload/output.h"

struct outframing {
    enum framing wanted; /* receiver.framing, which may be FRAMING_AUTO */
    enum framing chosen;
    bool is_recorded; /* false after a cursor that does not name its framing */
};

/* The bytes that a framing adds to a payload. */
static inline uint8_t outframing_bytes(enum framing framing, const uint8_t *data, uint32_t bytes)
{
    if (framing == FRAMING_LENGTH_PREFIXED)
        return sizeof(bytes);
    return framing == FRAMING_LINES && (bytes == 0 || data[bytes - 1] != '\n');
}

/* For an output that holds nothing yet. */
void outframing_choose(struct outframing *framing, struct content content);
/*
 * For an output that goes on from a cursor. `saved` is the bookmark as the broker gave it, and `fd`
 * the receiver's own file, or -1.
 */
int outframing_resume(struct outframing *framing, const struct output_start *saved, int fd,
                      struct error *err);

struct bookmark outframing_put(const struct outframing *framing, struct bookmark bookmark);
struct bookmark outframing_strip(struct bookmark bookmark);
