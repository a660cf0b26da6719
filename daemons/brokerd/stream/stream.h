/*
 * A stream runs its parts in turns, and is in memory only while it has a peer or work to do. The
 * table of streams is one core's.
 */
#pragma once

#include "brokerd/stream/admission.h"
#include "brokerd/stream/announcer.h"
#include "brokerd/stream/lag.h"
#include "brokerd/stream/request.h"
#include "hop/stall.h"

struct streams {
    struct broker_context *broker;
    struct list list;
};

struct stream {
    struct list node;
    struct streams *streams;
    uint32_t name_hash;
    bool has_had_peer;
    bool is_cared_for; /* the caretaker has loaded it */
    bool has_rested;   /* since it last made progress */
    struct stream_parts parts;
    struct admission admission;
    struct requests requests;
    struct lag_gauges lag;
    struct announcer announcer;
    struct stall_watch stall;
};

/* Finds a stream, or starts to load it. */
int streams_get(struct streams *streams, const char *name, struct stream **out, struct error *err);
void streams_wake(struct streams *streams);
bool streams_include(const struct streams *streams, uint32_t name_hash);
/* Those whose peers are yet to be given their files and pools. */
unsigned streams_count_starting(const struct streams *streams);
unsigned streams_count_loading(const struct streams *streams);
