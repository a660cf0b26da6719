/* Payload memory: a region is one mapping, and a buffer is a reference-counted piece of one. */
#pragma once

#include "base/util.h"

struct region {
    uint8_t *base;
    uint64_t bytes;
    int fd;          /* a sealed memfd that another process may be given, or -1 */
    bool is_huge;    /* on reserved huge pages */
    bool is_foreign; /* another process's: we cannot write to it, and that process can */
};

struct buffer {
    uint8_t *data;
    const struct region *region;
    uint32_t references;
    void (*on_unused)(struct buffer *buffer);
};

static inline void buffer_hold(struct buffer *buffer)
{
    ASSERT(buffer->references > 0);
    buffer->references++;
}

static inline void buffer_drop(struct buffer *buffer)
{
    ASSERT(buffer->references > 0);
    if (--buffer->references == 0)
        buffer->on_unused(buffer);
}
