/* The memory behind pools. Every kind can be pinned by a NIC and written with O_DIRECT. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/*
 * Pages come from `numa_node` unless that is negative or full. They are the host's reserved huge
 * pages while it has enough, and else are taken when first touched. A `shared` region is a sealed
 * memfd.
 */
int mapping_create(struct region *region, uint64_t bytes, bool shared, int numa_node,
                   struct error *err);
/*
 * Most hosts give a memfd only small pages, unless it asks for each huge one. This asks for the one
 * at `offset`, and returns the offset of the next, or 0 if there is no more to be gained.
 */
uint64_t mapping_gather_pages(const struct region *region, uint64_t offset);
void mapping_destroy(struct region *region);
