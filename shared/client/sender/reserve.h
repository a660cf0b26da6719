/*
 * The reserve is the extra buffers that let a sender's peers map its batches. A reader may keep a
 * batch mapped long after the ack, even for ever if it is paused, and nobody can take it back. So
 * each batch that may be mapped is backed by one buffer of the reserve, and its own buffer is set
 * aside for as long as anyone has it mapped. Once all are spoken for, peers have to copy.
 */
#pragma once

#include "base/batch.h"
#include "transport/transport.h"

struct reserve {
    const struct transport *transport; /* NULL if there is no reserve */
    uint64_t buffer_bytes;
    uint32_t count;
    uint32_t used_count;
    struct list aside;
    uint32_t aside_count;
};

/* What the reserve keeps with each buffer. It starts zeroed. */
struct reserve_claim {
    struct list node;
    struct buffer *buffer; /* NULL unless it may be mapped */
};

/* Its size, for a pool of that shape. The transport may be NULL. */
uint32_t reserve_count(const struct transport *transport, struct shape shape);

void reserve_init(struct reserve *reserve, const struct transport *transport, struct shape shape);
/* Drops what is set aside. The pool must be unmapped next, and readers then keep its memory alive.
 */
void reserve_destroy(struct reserve *reserve);

/* Returns whether so many bytes in the buffer may be offered for mapping. */
bool reserve_back(struct reserve *reserve, struct reserve_claim *claim, struct buffer *buffer,
                  uint64_t bytes);
/* For a batch that no peer can newly map. Keeps a reference to its buffer, if any may have. */
void reserve_set_aside(struct reserve *reserve, struct reserve_claim *claim);
/* Drops the buffers that nobody has mapped. */
void reserve_collect(struct reserve *reserve);
