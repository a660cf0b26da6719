/*
 * Visits to stored streams that no peer is using: each once at the start, to recover it, and again
 * whenever a segment of it comes of age, or its note of the clocks is due.
 */
#pragma once

#include "reactor/core.h"

struct broker;

struct rounds {
    struct list visits; /* the earliest first */
    struct timer timer;
    bool has_listed;
    /* The helper owns these while it lists the log folder. */
    struct job job;
    bool is_listing;
    struct list found;
};

void rounds_start(struct broker *broker);
void rounds_destroy(struct broker *broker);
void rounds_pump(struct broker *broker);
/* Replaces any later visit to that stream. */
void rounds_plan(struct broker *broker, const char *name, uint64_t delay_ns);
