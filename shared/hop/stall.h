/* A stall watch notices that a stream stands still, and says why: as a gauge, then in words. */
#pragma once

#include "hop/frames.h"
#include "stats/counters.h"

struct stall_watch {
    struct core *core;
    struct counters *counters;
    const char *stream;
    /* What the role is waiting for now. */
    enum stall (*cause)(struct stall_watch *watch);
    const char *detail; /* NULL, or the owner's text to add to the cause, which may be empty */
    struct timer timer;
    uint64_t progress;
    uint32_t still_seconds;
    enum stall current;
    enum stall reported;
};

/* The caller has set the first five fields. */
void stall_watch_start(struct stall_watch *watch);
void stall_watch_stop(struct stall_watch *watch);

/* For a FRAME_STALL. A cause that this release does not know reads as none. */
int stall_read(const struct frame *frame, enum stall *cause, struct error *err);
