/* A parcel is a batch in memory of its own, which counts against the broker's budget. */
#pragma once

#include "brokerd/common/context.h"

struct parcel {
    struct stream_context *stream;
    uint64_t charged_bytes;
    struct buffer buffer;
    struct batch batch;
    struct message table[];
};

/* Its payload lies in whole blocks, and is not filled in. Gives NULL if the budget lacks room. */
struct parcel *parcel_create(struct stream_context *stream, uint32_t count, uint64_t bytes,
                             struct error *err);
/* Leaves NULL there, which it also takes. */
void parcel_drop(struct parcel **parcel);
