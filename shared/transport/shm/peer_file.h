/*
 * A peer file is a memfd that the peer has passed. It is mapped when a range of it is first wanted,
 * and each range is locked while it is held.
 */
#pragma once

#include "transport/transport.h"

struct peer_file {
    bool is_open;
    bool is_unmappable;
    int fd;
    struct peer_pool *pool; /* or NULL */
    /* A run of it that has no hole. */
    uint64_t solid_from;
    uint64_t solid_to;
};

/* Gives NULL if the range cannot be mapped safely, or memory has run out. */
struct mapped_range *peer_file_map(struct peer_file *file, uint64_t offset, uint64_t bytes);
/* Ranges that are held stay valid. */
void peer_file_close(struct peer_file *file);

/* For the memory's owner: whether any process holds a range in these bytes. */
bool peer_file_is_mapped(const struct buffer *buffer, uint64_t bytes);
