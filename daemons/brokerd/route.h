/*
 * A stream's live batches, from the sender's offer until they retire. The route moves each through
 * its states, and answers the sender with acks and credit. Receivers borrow from it.
 */
#pragma once

#include "brokerd/stamps.h"
#include "brokerd/strategy.h"
#include "hop/inlet.h"
#include "store/log.h"

struct stream;

struct broker_batch {
    enum batch_state state;
    struct counters *counters;
    struct list node; /* among the live ones */
    uint32_t borrowers;
    uint64_t since_ns; /* in its state */
    struct log_entry entry;
    struct intake intake;
    struct message table[];
};

struct route {
    struct stream *stream; /* NULL while closed */
    struct shape shape;
    struct pool pool;
    uint32_t buffers_wanted; /* hop 1's window, and what receivers may hold beyond it */
    uint64_t charged_bytes;
    struct inlet inlet; /* a new one for each sender */
    bool has_inlet;
    struct list live;
    struct broker_batch *first_unwritten;
    struct broker_batch *first_undurable;
    uint32_t live_count;
    struct stamps stamps;
    struct mark retired;
    bool has_begun; /* the sender has had its first credit */
};

/* The memory that a route of that shape takes before any receiver adds to it. */
uint64_t route_cost(const struct stream *stream, struct shape shape);
/* It serves one sender after another, for as long as they have this shape. */
int route_open(struct route *route, struct stream *stream, struct shape shape, struct error *err);
/* It must have settled, and no receiver may borrow from it. */
void route_close(struct route *route);
void route_attach(struct route *route, struct link *link);

/* Has the pool keep `count` more buffers than the others need, until they are unwanted. */
int route_want_buffers(struct route *route, uint32_t count, struct error *err);
void route_unwant_buffers(struct route *route, uint32_t count);

void route_follow_log(struct route *route);
/* Lets go of the oldest batches that are safe and that no receiver holds back. */
void route_retire(struct route *route);
void route_answer_sender(struct route *route);
/* Drops what is not durable, once the sender has gone and the log has closed. */
void route_settle(struct route *route);

enum stall route_stall_cause(const struct route *route);

static inline bool route_is_open(const struct route *route)
{
    return route->stream != NULL;
}

/* Whether the sender has reached its end, and all before it has come. */
static inline bool route_has_everything(const struct route *route)
{
    return route->has_begun && inlet_is_finished(&route->inlet);
}

/* The oldest live batch, and the one after another; or NULL. */
static inline struct broker_batch *route_first(const struct route *route)
{
    return route->stream == NULL ? NULL : LIST_FIRST(&route->live, struct broker_batch, node);
}

static inline struct broker_batch *route_next(const struct route *route,
                                              const struct broker_batch *batch)
{
    return LIST_NEXT(&route->live, batch, struct broker_batch, node);
}
