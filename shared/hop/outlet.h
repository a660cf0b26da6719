/* An outlet offers batches over a hop as credit allows, and keeps each until it is released. */
#pragma once

#include "hop/link.h"

/* A batch on its way out. */
struct offer {
    struct list node;
    struct batch batch;
    /* With `from_sender` the caller gives the locators, and the batch has no extents. */
    bool from_sender;
    bool may_map; /* as the frame has it */
    uint32_t locator_count;
    struct locator locators[BATCH_EXTENTS_MAX];
    uint64_t born_ns; /* as the frame has it */
    uint64_t offered_ns;
    uint64_t due_ns; /* that its ack latency counts from; on_offered may make it earlier */
};

struct outlet;

struct outlet_events {
    /* Just before its frame is written. May be NULL. */
    void (*on_offered)(struct outlet *outlet, struct offer *offer);
    /* The offer is the caller's again. They come back in order. */
    void (*on_released)(struct outlet *outlet, struct offer *offer);
    /* The same for one that was never released, from outlet_destroy(). */
    void (*on_returned)(struct outlet *outlet, struct offer *offer);
};

struct outlet_setup {
    struct core *core;
    const struct outlet_events *events;
    struct task *wake; /* deferred after each ack */
    struct counters *counters;
    enum transfer_mode mode;
    bool leases;          /* to a member of a group */
    uint32_t extents_max; /* in all unreleased batches together */
    struct mark start;
};

struct outlet {
    struct flow flow;
    struct outlet_setup setup;
    struct link *link;
    struct exports exports;
    struct list waiting;
    struct list offered;
    uint64_t push_count;
    uint64_t offer_count;
    struct mark pushed;
    struct mark sent; /* offered with its whole body */
    uint64_t released_offset;
    struct offer *sending;
    uint64_t body_sent;
    struct batch_cursor payload_cursor;
    struct ack ack; /* the latest from the inlet */
    bool is_paused; /* no buffer is given back for now */
    bool is_ending;
    bool keeps_open;
    bool end_sent;
};

/* If memory runs out, the link that is attached closes with that error. */
void outlet_init(struct outlet *outlet, const struct outlet_setup *setup);
/* Gives back the offers that are left. The link must have closed. */
void outlet_destroy(struct outlet *outlet);

/* `is_pulled` is false for a peer that only passes offers on, and so gets to read no memory. */
void outlet_attach(struct outlet *outlet, struct link *link, bool is_pulled);
/* With rdma_registered, registers a pool now, so that the first batches need not wait for it. */
void outlet_prepare(struct outlet *outlet, const struct pool *pool);

/* The batch must start at `outlet->pushed`. */
void outlet_push(struct outlet *outlet, struct offer *offer);
/* Moves `pushed` on, for an inlet that takes gaps. */
void outlet_skip(struct outlet *outlet, struct mark mark);
void outlet_end(struct outlet *outlet, bool keeps_open);
void outlet_pause(struct outlet *outlet, bool paused);
/*
 * For a link that has closed. If it ended in a mismatch, sums that message again, and fails if the
 * copy here has changed, since sending it again cannot help then.
 */
int outlet_check_copy(const struct outlet *outlet, const struct link *link, struct error *err);

/* Whether a batch that was pushed now would be offered at once. */
static inline bool outlet_has_credit(const struct outlet *outlet)
{
    return link_is_open(outlet->link) && outlet->push_count < outlet->ack.credit;
}

/* Whether every batch has come back. */
static inline bool outlet_is_empty(const struct outlet *outlet)
{
    return list_is_empty(&outlet->waiting) && list_is_empty(&outlet->offered);
}

static inline bool outlet_is_finished(const struct outlet *outlet)
{
    return outlet->ack.end_confirmed != 0;
}
