/* One core's part of the broker: its acceptor, and the streams that belong to it. */
#pragma once

#include "brokerd/cluster/presence.h"
#include "brokerd/stream/caretaker.h"
#include "brokerd/stream/maintenance.h"
#include "brokerd/stream/routing.h"
#include "hop/acceptor.h"

struct broker {
    struct broker_context context;
    struct acceptor acceptor;
    struct streams streams;
    struct requests listings;
    struct requests watchings;
    struct maintenance maintenance;
    struct presence presence;
    struct caretaker caretaker;
    struct routing routing;
    uint64_t seen_changes; /* of the directory */
    struct timer stop_deadline;
    uint64_t next_warning_ns; /* of a lack of descriptors */
};

struct broker *broker_start(const struct broker_setup *setup);
/* For a connection that the stream affinity expects on this core. */
void broker_receive(struct broker *broker, struct arrival *arrival);
/* Takes up what can be reloaded. The caller sees to the budget, and first to the keyring. */
void broker_reload(struct broker *broker, const struct conf *fresh);
/* Finishes the batches in flight, and sends every peer away. The streams stay open. */
void broker_stop(struct broker *broker);
void broker_destroy(struct broker *broker);
