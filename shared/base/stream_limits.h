/* A stream's own retention, which an operator has set. The log and the wire hold it alike. */
#pragma once

#include "base/util.h"

/* A limit of 0 leaves it to the broker's setting, and one of UINT64_MAX is none at all. */
struct stream_limits {
    uint64_t bytes;
    uint64_t age_ns;
    uint8_t is_held; /* so nothing of it is deleted */
    uint8_t reserved[7];
};

_Static_assert(sizeof(struct stream_limits) == 24, "changing this changes both formats");

static inline bool stream_limits_are_set(const struct stream_limits *limits)
{
    return limits->bytes != 0 || limits->age_ns != 0 || limits->is_held != 0;
}
