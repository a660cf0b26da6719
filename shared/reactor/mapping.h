/* The memory behind pools. Every kind can be pinned by a NIC and written with O_DIRECT. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/*
 * Pages come from `numa_node` unless that is negative or full. They are the host's reserved huge
 * pages while it has enough, and else are taken when first touched. Where a memfd is
 * only wanted, it does without one while descriptors are scarce.
 */
int mapping_create(struct region *region, uint64_t bytes, enum sharing sharing, int numa_node,
                   struct error *err);
/*
 * Most hosts give a memfd only small pages, unless it asks for each huge one. This asks for the one
 * at `offset`, and returns the offset of the next, or 0 if there is no more to be gained.
 */
uint64_t mapping_gather_pages(const struct region *region, uint64_t offset);
/* Frees a range's pages, unless they are reserved or sealed. */
void mapping_discard(const struct region *region, uint64_t offset, uint64_t bytes);
void mapping_destroy(struct region *region);

/*
 * Maps another process's memfd to read it, unless that could be shrunk or have holes punched in it.
 * The region has a descriptor of its own, so its locks are its own too.
 */
bool mapping_open(struct region *region, int fd);
/* Where the run of pages that exist from `offset` on ends. To touch a hole would allocate it. */
uint64_t mapping_next_hole(const struct region *region, uint64_t offset);

/*
 * A reader locks what it looks at, and the owner asks before it writes there again. The kernel
 * keeps a lock for as long as any process has the region's descriptor, and no longer. None of these
 * waits.
 */
bool mapping_lock(const struct region *region, uint64_t offset, uint64_t bytes);
void mapping_unlock(const struct region *region, uint64_t offset, uint64_t bytes);
/* Also true if the kernel cannot tell. */
bool mapping_is_locked(const struct region *region, uint64_t offset, uint64_t bytes);
