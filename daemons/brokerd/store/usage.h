/*
 * A log folder's usage adds up its streams by what keeps each, and picks those that
 * broker.retention.total_bytes removes. It is part of the inventory, and under its lock.
 */
#pragma once

#include "brokerd/common/heap.h"
#include "hop/requests.h"

/* A stream is counted under its keeper, or under one of these. */
enum {
    USAGE_UNREAD = KEEPER_COUNT, /* it is yet to be visited, and may be the next to go */
    USAGE_LEAVING,               /* it has been picked */
    USAGE_CLASS_COUNT,
};

/* What a stream counts for. */
struct standing {
    unsigned folder;
    unsigned keeper; /* or USAGE_UNREAD */
    uint64_t bytes;
    uint64_t finished_ns; /* a Unix time, once it has ended; only the first one given counts */
};

struct usage_item {
    char name[NAME_BYTES];
    struct standing standing;
    unsigned class;
    struct list node; /* in its class */
    struct heap_node age;
};

struct usage {
    uint64_t bytes;
    struct usage_class {
        struct list items;
        uint64_t count;
        uint64_t bytes;
    } classes[USAGE_CLASS_COUNT];
    struct heap removable;
};

void usage_init(struct usage *usage);
void usage_destroy(struct usage *usage);
/* Under its standing's keeper, or as leaving. */
void usage_add(struct usage *usage, struct usage_item *item, bool is_leaving);
void usage_remove(struct usage *usage, struct usage_item *item);

/* Whether it would still be over the limit once the streams that were picked have gone. */
bool usage_is_over(const struct usage *usage, uint64_t limit_bytes);
/* Picks the oldest stream that nothing keeps, if one has to go. */
struct usage_item *usage_pick(struct usage *usage, uint64_t limit_bytes);
/* Whether it is over the limit with nothing to pick. */
bool usage_is_stuck(const struct usage *usage, uint64_t limit_bytes);
/* Says what keeps it so. */
void usage_explain(const struct usage *usage, uint64_t limit_bytes, char *text, size_t size);
