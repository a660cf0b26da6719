/*
 * These are the reads and swaps on their way to etcd. A few requests run at once. Calls that have
 * to wait meanwhile go together in the next, as one transaction of transactions, which costs etcd
 * one sync.
 */
#pragma once

#include "cluster/authority.h"
#include "cluster/gateway.h"

#define BUNDLES_MAX 4

struct pending_call {
    struct list node;
    struct authority_call *call;
    uint64_t deadline_ns; /* it is not sent after this */
    unsigned tries;
};

/* The calls of one request. */
struct bundle {
    struct exchange exchange;
    struct calls *calls;
    struct list pending;
};

struct calls {
    struct gateway *gateway;
    struct list waiting;
    struct bundle bundles[BUNDLES_MAX];
    struct error last_failure; /* since the last answer */
};

void calls_init(struct calls *calls, struct gateway *gateway);
/* Sends what is waiting, as far as there is room. */
void calls_send(struct calls *calls);
void calls_fail_all(struct calls *calls, const struct error *why);

/* For any thread. It gives NULL if it has had to fail the call. */
struct pending_call *pending_call_create(struct authority_call *call);
/* Frees it, and ends its call. */
void pending_call_fail(struct pending_call *pending, const struct error *why);
