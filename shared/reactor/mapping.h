/* The memory behind pools. Both kinds can be pinned by a NIC and written with O_DIRECT. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Pages are taken when first touched. A `shared` region is a sealed memfd. */
int mapping_create(struct region *region, uint64_t bytes, bool shared, struct error *err);
void mapping_destroy(struct region *region);
