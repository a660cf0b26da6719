/*
 * An inlet is the taking end of a hop. It grants credit, gives each offer a buffer in position
 * order, pulls the payload in pieces, checks it, and hands the batches on in order, however the
 * pulls complete. Where it may, it maps a payload in the sender's pool instead.
 */
#pragma once

#include "hop/link.h"

/* Large enough for any wire's speed, and small enough to share a batch among channels. */
#define PULL_BYTES_MAX MIB
#define RAIL_DEPTH_BYTES (8 * MIB)

/* A batch on its way in. */
struct intake {
    struct list node;
    struct buffer *buffer;
    struct mapped_range *mapped; /* that holds the payload in place of the buffer, or NULL */
    struct batch batch;
    bool from_sender;
    bool may_map;
    uint32_t locator_count;
    struct locator locators[BATCH_EXTENTS_MAX];
    uint64_t born_ns;
    uint64_t offered_ns;
    uint64_t received_ns;
    uint64_t requested; /* payload bytes */
    uint64_t landed;
    struct batch_scan scan;
};

/* Whoever gave an intake calls this once it is done with the payload. */
static inline void intake_unmap(struct intake *intake)
{
    if (intake->mapped != NULL)
        buffer_drop(&intake->mapped->buffer);
    intake->mapped = NULL;
}

/* Which payloads an inlet maps, of those that it may. */
enum inlet_mapping {
    MAP_NOTHING,
    MAP_ANY,
    MAP_FOR_LOG, /* those that start on a block; the log checks them once it has written them */
};

struct inlet;

struct inlet_events {
    /* Gives an intake with its buffer and table. Credit was granted for it, so there is one. */
    struct intake *(*take)(struct inlet *inlet);
    /* Its table is here. May be NULL. */
    void (*on_offered)(struct inlet *inlet, struct intake *intake);
    /* Its payload is here, and the inlet is done with it. */
    void (*on_received)(struct inlet *inlet, struct intake *intake);
};

struct inlet_setup {
    struct core *core;
    const struct inlet_events *events;
    struct task *wake; /* deferred after each event, and when the stream's end has been received */
    struct counters *counters;
    const struct pool *pool;
    struct shape shape;
    uint32_t pulls_max;
    bool verifies;
    enum inlet_mapping maps;
    bool skips_payload;  /* offers are only passed on, so nothing is ever received */
    bool pulls_upstream; /* so the pool is worth registering there before any credit is given */
    bool is_copy;        /* a follower's, whose payload is not counted as a sender's */
    /* What an offer may look like. */
    uint32_t locators_max;
    bool takes_inline;
    bool takes_direct;
    bool takes_leases; /* and nothing else */
    bool takes_gaps;   /* which are counted as drops */
    struct mark start;
};

/* A link that the inlet pulls over. */
struct inlet_port {
    struct flow flow;
    struct inlet *inlet;
    struct link *link; /* NULL while closed */
};

struct inlet_pull {
    struct link_pull link_pull;
    struct intake *intake;
    struct inlet_pull *next_spare;
};

/* What an inlet that takes gaps was never offered. */
struct drops {
    uint64_t messages;
    uint64_t bytes;
};

static inline void drops_add(struct drops *total, struct drops part)
{
    total->messages += part.messages;
    total->bytes += part.bytes;
}

struct inlet {
    struct inlet_setup setup;
    struct inlet_port upstream;
    struct inlet_port direct; /* to the sender, in passthrough */
    struct task pump;
    struct list intakes;
    struct mark offered;
    struct mark received;
    uint64_t offer_count;
    struct drops drops;

    struct intake *arriving; /* its body is still coming */
    uint64_t body_received;
    struct intake *pulling; /* the first with payload that is yet to be requested */
    struct batch_cursor pull_cursor;
    struct inlet_pull *pulls;
    struct inlet_pull *spare_pulls;
    struct busy_time transfer;

    struct ack ack;
    bool ack_is_due;
    bool end_offered;
    bool keeps_open; /* what ends is only the sender's input, or the receiver's range */
};

/* For `pulls_max`. With 0 for "auto", small batches get as many pulls as make up the bytes. */
static inline uint32_t inlet_pulls_max(uint32_t setting, unsigned rails, struct shape shape)
{
    uint64_t count = rails * RAIL_DEPTH_BYTES / min_u64(shape.batch_bytes, PULL_BYTES_MAX);
    return setting != 0 ? setting : (uint32_t)min_u64(count, PULLS_MAX);
}

/* If memory runs out, each link that is attached closes with that error. */
void inlet_init(struct inlet *inlet, const struct inlet_setup *setup);
/* Its links must have closed. Intakes that were not received are simply forgotten. */
void inlet_destroy(struct inlet *inlet);

void inlet_attach(struct inlet *inlet, struct link *link);
void inlet_attach_direct(struct inlet *inlet, struct link *link);

/* Whether the pool is registered. Credit should wait for it, or the first batches would. */
bool inlet_is_prepared(struct inlet *inlet);
/* Whether an offer waits for the sender's memory. */
bool inlet_needs_direct(const struct inlet *inlet);

/* Sends the ack if it differs from the last. */
void inlet_acknowledge(struct inlet *inlet, const struct ack *ack);

/* Whether everything that was offered has been handed on. */
static inline bool inlet_is_idle(const struct inlet *inlet)
{
    return inlet->arriving == NULL && list_is_empty(&inlet->intakes);
}

/* Whether the stream has ended, and everything before its end has been handed on. */
static inline bool inlet_is_finished(const struct inlet *inlet)
{
    return inlet->end_offered && list_is_empty(&inlet->intakes);
}
