/*
 * Fuzz targets run the real roles in the simulator. A case is a list of edits to traffic or files
 * that were sound, so even a short one reaches deep. Whatever it says, no role may crash, leak or
 * fail to stop.
 */
#pragma once

#include "sim/sim.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes);

struct fuzz_case {
    const uint8_t *data;
    size_t bytes;
};

/* Each gives zeros once the case is used up. */
static inline uint64_t case_take(struct fuzz_case *input, size_t bytes)
{
    uint64_t value = 0;
    bytes = min_u64(bytes, input->bytes);
    memcpy(&value, input->data, bytes);
    input->data += bytes;
    input->bytes -= bytes;
    return value;
}

/* Overwrites up to 8 bytes. */
static inline void case_edit(struct fuzz_case *input, uint8_t *target, size_t target_bytes)
{
    size_t offset = case_take(input, 2) % target_bytes;
    size_t bytes = 1 + case_take(input, 1) % 8;
    uint64_t value = case_take(input, bytes);
    memcpy(target + offset, &value, min_u64(bytes, target_bytes - offset));
}

/* stored.c: an open stream of two segments, with a cursor in the middle, and no broker. */
struct sim *stored_stream(void);
struct contents *stored_file(struct sim *sim, const char *name);
/* Starts a broker on it, and has every kind of peer try its luck. Then destroys it. */
void use_stored_stream(struct sim *sim);
