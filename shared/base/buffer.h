/* Payload memory: a region is one mapping, and a buffer is a reference-counted piece of one. */
#pragma once

#include "base/util.h"

/* What a transport wants of the memory that it sends from. Each serves the ones before it too. */
enum sharing {
    SHARING_NONE,
    SHARING_WANTED, /* a memfd, from which the kernel can send; any other memory costs a copy */
    SHARING_NEEDED, /* a sealed memfd, for another process; no other can be sent without a copy */
};

/* What has pinned a region, and must let go of it before it is unmapped. */
struct pinner {
    void (*unpin)(const struct pinner *pinner, void *base);
};

struct region {
    uint8_t *base;
    uint64_t bytes;
    int fd;          /* its memfd, or -1; another process may be given one that is sealed */
    bool is_huge;    /* on reserved huge pages */
    bool is_foreign; /* another process's: we cannot write to it, and that process can */
    const struct pinner *pinner; /* or NULL */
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
