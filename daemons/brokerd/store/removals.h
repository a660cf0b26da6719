/*
 * These are the latest streams that broker.retention.total_bytes has removed, so that a receiver
 * that asks for one is told, and does not wait for it. They are part of the inventory.
 */
#pragma once

#include "base/batch.h"
#include "base/name.h"

#define REMOVALS_MAX 4096

struct removal {
    char name[NAME_BYTES];
    struct mark end;
    uint64_t time_ns;
};

/* Zeros are an empty list. The newest replaces the oldest. */
struct removals {
    uint64_t count; /* of all that were ever added */
    uint32_t hashes[REMOVALS_MAX];
    struct removal items[REMOVALS_MAX];
};

void removals_add(struct removals *removals, const struct removal *removal);
/* Gives NULL if there is none. One that gets an empty name is forgotten. */
struct removal *removals_find(struct removals *removals, const char *name);
