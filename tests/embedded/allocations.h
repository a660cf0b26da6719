/* The linker sends the program's own allocations here, where they can be counted and refused. */
#pragma once

#include "base/util.h"

struct allocations {
    uint64_t refused;
    uint64_t leaked;
};

/* Refuses allocation number `first`, counted from 0, and with `is_lasting` all later ones too. */
void allocations_start(uint64_t first, bool is_lasting);
struct allocations allocations_stop(void);
/* As realloc(), but never counted or refused. */
void *allocations_bypass(void *memory, size_t bytes);
