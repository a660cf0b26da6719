/* One core's part of the broker: its acceptor, and the streams that belong to it. */
#pragma once

#include "brokerd/budget.h"
#include "brokerd/homes.h"
#include "brokerd/rounds.h"
#include "brokerd/waiters.h"
#include "daemon/role.h"
#include "hop/acceptor.h"
#include "reactor/disk.h"

struct stream;

struct broker_setup {
    struct role_host *host;
    struct disk *disk;
    struct budget *budget;
    struct budget *locked; /* the locked-memory limit */
    bool shares_memory;    /* some listener's transport does */
    struct homes *homes;
    unsigned core_index;
    int lock_file; /* the log folder's */
};

struct broker {
    struct broker_setup setup;
    struct core *core;
    const struct conf *conf;
    struct acceptor acceptor;
    struct list streams;
    struct list listings; /* operators' requests that concern no one stream */
    struct rounds rounds;
    struct task pump;
    struct timer stop_deadline;
    int exit_status;
    struct waiters waiters;
};

struct broker *broker_start(const struct broker_setup *setup);
/* For a connection that `homes` expects on this core. */
void broker_receive(struct broker *broker, struct arrival *arrival);
/* Finishes the batches in flight, and sends every peer away. The streams stay open. */
void broker_stop(struct broker *broker);
void broker_destroy(struct broker *broker);

/* Finds a stream, or starts to load it. */
int broker_get_stream(struct broker *broker, const char *name, struct stream **out,
                      struct error *err);
/* Tells a peer that the broker is stopping. */
void broker_dismiss(struct link *link);

static inline bool broker_is_stopping(const struct broker *broker)
{
    return broker->acceptor.is_shut;
}
