/*
 * A rail is a link's channels between one pair of NICs. They share a protection domain, and so
 * come and go together, with all that is exposed to them. The first rail is the link's life. Any
 * other that fails hands its pulls back, and is dialed again until it answers.
 */
#pragma once

#include "conf/conf.h"
#include "hop/exports.h"
#include "hop/imports.h"
#include "hop/pace.h"
#include "stats/traffic.h"
#include "transport/stand_in.h"

struct link;

/* Where a caller's rails lead. Rail i joins the i-th of each list, and the shorter one repeats. */
struct rail_plan {
    const struct transport *transport;
    struct address_list remotes;
    struct address_list locals; /* may be empty, which leaves the choice to the routing table */
    uint32_t far_rails;         /* a bit for each that a link takes only as its first; never all */
    /*
     * May be NULL. Called before each attempt at any rail but a link's first, and may change that
     * rail's addresses. After an error the rail is not dialed; -EINPROGRESS means "ask again soon".
     */
    int (*renew)(void *owner, unsigned rail, struct error *err);
    void *owner;
};

static inline unsigned rail_plan_count(const struct rail_plan *plan)
{
    unsigned count = (unsigned)max_u64(plan->remotes.count, plan->locals.count);
    ASSERT(plan->remotes.count > 0 && count > 0);
    return count;
}

static inline const struct address *rail_plan_remote(const struct rail_plan *plan, unsigned rail)
{
    return &plan->remotes.items[rail % rail_plan_count(plan) % plan->remotes.count];
}

static inline const struct address *rail_plan_local(const struct rail_plan *plan, unsigned rail)
{
    if (plan->locals.count == 0)
        return NULL;
    return &plan->locals.items[rail % rail_plan_count(plan) % plan->locals.count];
}

static inline unsigned rail_plan_first_near(const struct rail_plan *plan)
{
    return (unsigned)__builtin_ctz(~plan->far_rails);
}

/* How many rails and channels a link has. */
struct spread {
    uint8_t rails;
    uint8_t channels;
};

/* 0 channels are one on each rail. With fewer than rails, the others stand by for a later link. */
static inline struct spread spread_over(unsigned rails, uint32_t channels)
{
    uint64_t count = min_u64(channels > 0 ? channels : rails, (uint64_t)rails * RAIL_CHANNELS_MAX);
    return (struct spread){ (uint8_t)min_u64(rails, count), (uint8_t)count };
}

/* What a link pins, where its transport does: each rail registers the pools for itself. */
static inline uint64_t spread_locked_bytes(struct spread spread, const struct transport *transport,
                                           uint64_t pool_bytes)
{
    if (transport->locked_bytes == 0)
        return 0;
    return spread.rails * pool_bytes + spread.channels * transport->locked_bytes;
}

/* One of a rail's channels. */
struct lane {
    struct rail *rail;
    struct channel *channel;
    bool is_open;
    bool has_checksums; /* on the peer's control messages */
    uint32_t pulls;
    uint64_t untold_bytes; /* pulled, which the peer's NIC does not tell it */
    struct traffic *wire;  /* its counters; `uncounted` until the link is open */
    struct traffic uncounted;
};

enum rail_state {
    RAIL_DOWN,
    RAIL_JOINING, /* until both sides have proved the key on it */
    RAIL_UP,
    RAIL_CLOSING,
};

struct rail {
    struct link *link;
    uint8_t index;
    enum rail_state state;
    uint32_t attempt; /* it only grows, so an overheard greeting is of no use */
    uint64_t up_ns;
    uint64_t rest_ns;
    struct timer rest;
    bool is_lagging; /* behind the others, as of the last heartbeat */
    bool is_missed;  /* its loss has been reported */
    struct lane lanes[RAIL_CHANNELS_MAX];
    struct stand_in stand_in;

    struct export_view view;
    struct imports imports;
    struct list pulls;
    struct pace pace;
    uint64_t carried_bytes; /* since it came up */
    uint64_t shun_ns;
    uint64_t shunned_until_ns; /* it gets no pull before then */
};

/* Gives NULL when memory has run out. */
struct rail *rail_create(struct link *link, unsigned index);
void rail_destroy(struct rail *rail);

void rail_dial(struct rail *rail);
/* Adds the channel that a greeting names, or rejects it. */
void rail_join(struct rail *rail, struct arrival *arrival, const struct greeting *greeting);
void rail_accept(struct rail *rail, unsigned lane, struct arrival *arrival);
/* The peer on its first channel is known to be the link's. */
void rail_come_up(struct rail *rail);
/* Makes it as ready to be pulled over, and to pull, as the link now wants. */
void rail_expose(struct rail *rail);

/* Closes a channel's rail, and with the first rail the link. */
void rail_fail(struct lane *lane, const struct error *why);
void rail_close(struct rail *rail);

/* The channel that has been silent for longest, or NULL if it has none to listen to. */
struct lane *rail_quietest_lane(struct rail *rail);

/* When any of its open channels was last heard, or 0. */
uint64_t rail_heard_ns(const struct rail *rail);

static inline struct channel *rail_channel(const struct rail *rail)
{
    return rail->lanes[0].channel;
}
