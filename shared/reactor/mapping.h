/* The memory behind pools. Every kind can be pinned by a NIC and written with O_DIRECT. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/*
 * Pages are taken when first touched, from `numa_node` unless that is negative or full. They are
 * the host's reserved huge pages while it has enough. A `shared` region is a sealed memfd.
 */
int mapping_create(struct region *region, uint64_t bytes, bool shared, int numa_node,
                   struct error *err);
void mapping_destroy(struct region *region);
