/*
 * The broker's end of hop 1, for one sender after another. A sender is told where the stream
 * stands only once all that its predecessor delivered is durable, so the two never overlap.
 */
#pragma once

#include "hop/link.h"
#include "stats/counters.h"

struct stream;

enum inflow_phase {
    INFLOW_IDLE,
    INFLOW_PLACED,   /* the sender is comparing its input */
    INFLOW_CLEARING, /* receivers that were planned for another sender are reconnecting */
    INFLOW_OPENING,  /* the log is */
    INFLOW_FLOWING,
    INFLOW_SETTLING, /* the sender has gone, and the log is closing */
};

struct inflow {
    enum inflow_phase phase;
    struct link *link; /* while settling, it is already the next sender's */
    enum stall told_stall;
    bool needs_room; /* which its receivers hold */
    bool told_shortage;
    bool told_finish;
    struct id id; /* that the sender was told */
    struct origin origin;
    struct content content; /* the stream's, with this input in it */
    bool follows_gap;
    struct abort_reason abort; /* that the sender has given for its end */
    struct gap gap;            /* that it has told of, while `owes_gap` */
    bool owes_gap;
    uint64_t gap_change;
    uint64_t log_bytes; /* charged */
    uint64_t finish;    /* the change to the superblock that records the input's end, or 0 */
    struct span told_damage;
    bool left_well;
    char source[DIRECT_TEXT_BYTES]; /* where the sender lets receivers pull */
};

int inflow_attach(struct stream *stream, struct link *link, struct error *err);
void inflow_pump(struct stream *stream);
enum stall inflow_stall_cause(const struct stream *stream);
