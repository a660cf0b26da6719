/* The host's clocks. Code on a core asks core_now() instead, which a simulator can replace. */
#pragma once

#include <time.h>

#include "base/util.h"

static inline uint64_t clock_ns(struct timespec time)
{
    return (uint64_t)time.tv_sec * SECOND + (uint64_t)time.tv_nsec;
}

static inline uint64_t clock_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return clock_ns(now);
}

static inline uint64_t clock_unix_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return clock_ns(now);
}

/* What the monotonic clock lacks of Unix time. */
static inline uint64_t clock_unix_offset_ns(void)
{
    struct timespec now;
    uint64_t offset_ns = 0;
    /* A pause between the two readings can only make it too small. */
    for (unsigned i = 0; i < 3; i++) {
        clock_gettime(CLOCK_REALTIME, &now);
        offset_ns = max_u64(offset_ns, clock_ns(now) - clock_now_ns());
    }
    return offset_ns;
}

static inline struct timespec clock_timespec(uint64_t ns)
{
    return (struct timespec){ .tv_sec = (time_t)(ns / SECOND), .tv_nsec = (long)(ns % SECOND) };
}

static inline double clock_seconds(uint64_t ns)
{
    return (double)ns / (double)SECOND;
}

/* Saturates, so that a deadline FOREVER away never comes. */
static inline uint64_t clock_after(uint64_t now_ns, uint64_t delay_ns)
{
    return delay_ns > FOREVER - now_ns ? FOREVER : now_ns + delay_ns;
}
