/*
 * An envelope holds what a message has beside its payload. It follows the payload inside the
 * message's bytes, so the message's checksum covers it. A flag on the batch says that its messages
 * have one; it is never recognised by its content.
 *
 *   payload
 *   zeros     up to a multiple of 8
 *   shape     8 bytes for each dimension of an array
 *   parts     4 bytes for the length of each part
 *   dtype     text and its NUL
 *   meta
 *   zeros     so that the message is a multiple of 64, and the next payload is aligned too
 *   footer    struct envelope_footer
 */
#pragma once

#include "base/batch.h"
#include "base/error.h"

#define ENVELOPE_ALIGNMENT 64
#define META_BYTES_MAX (64 * KIB)
#define PARTS_MAX 65536
#define DTYPE_BYTES_MAX (16 * KIB)
#define DIMENSIONS_MAX 64

struct envelope_footer {
    uint32_t payload_bytes;  /*  0 */
    uint32_t meta_bytes;     /*  4 */
    uint32_t part_count;     /*  8 */
    uint16_t dtype_bytes;    /* 12 */
    uint8_t dimension_count; /* 14 */
    uint8_t flags;           /* 15: none is defined, and a reader ignores them */
};

_Static_assert(sizeof(struct envelope_footer) == 16, "changing this changes the stored format");

/* After envelope_read() these point into the message, and are aligned only if that is. */
struct envelope {
    uint64_t payload_bytes;
    const void *meta;
    uint64_t meta_bytes;
    const char *dtype; /* or NULL */
    const void *shape; /* of uint64_t */
    uint64_t dimension_count;
    const void *part_bytes; /* of uint32_t */
    uint64_t part_count;
    bool is_broadcast; /* for sending; it travels as a flag on the batch */
};

/* Whether a message can do without it. */
static inline bool envelope_is_empty(const struct envelope *envelope)
{
    return envelope->payload_bytes > 0 && envelope->meta_bytes == 0 && envelope->dtype == NULL &&
           envelope->dimension_count == 0 && envelope->part_count == 0;
}

/* Gives ERROR_TOO_LARGE for one past a limit, and -EINVAL for one that contradicts itself. */
int envelope_check(const struct envelope *envelope, struct error *err);
/* The bytes that follow the payload. */
uint64_t envelope_bytes(const struct envelope *envelope);
/* Writes those, for one that has passed the check. */
void envelope_write(const struct envelope *envelope, uint8_t *out);

/* For a whole message from outside. Returns false if its envelope is malformed. */
bool envelope_read(struct envelope *envelope, const uint8_t *message, uint64_t bytes);
/* For the message at `index` of any batch, which starts at `data`. A plain one is all payload. */
int envelope_of_message(struct envelope *envelope, const struct batch *batch, uint32_t index,
                        const uint8_t *data, struct error *err);
