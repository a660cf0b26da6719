/* A call is a line to one registered broker. All are made at once, since a broker may be silent. */
#pragma once

#include "client/operator.h"
#include "reactor/thread.h"
#include "weir/cluster/register.h"

struct broker_call {
    const struct listed_broker *broker;
    json_t *standing;     /* its answer to REQUEST_STANDING, or NULL */
    struct error failure; /* why there is none */
    bool was_heard;       /* something runs at its address, if only to refuse this command */

    struct destination destination;
    struct operator_client client;
    bool is_open;
    struct thread thread;
};

struct broker_calls {
    struct broker_call *items;
    size_t count;
};

/* Keeps the brokers, and returns once each has answered or failed. */
void broker_calls_make(struct broker_calls *calls, const struct conf *conf,
                       const struct listed_broker *brokers, size_t count);
void broker_calls_end(struct broker_calls *calls);
/* NULL if no broker is registered with that identity. */
struct broker_call *broker_calls_find(const struct broker_calls *calls, uint64_t identity);

static inline bool broker_call_is_up(const struct broker_call *call)
{
    return call != NULL && call->standing != NULL;
}

/* The cluster.replicas and cluster.min_replicas of a broker that is up, or else of `conf`. */
void broker_calls_find_settings(const struct broker_calls *calls, const struct conf *conf,
                                unsigned *replicas, unsigned *min_replicas);
