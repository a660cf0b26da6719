/* The state of an inbox, which inbox.c works on for the program, and inbox_core.c on the core. */
#pragma once

#include "client/inbox/inbox.h"
#include "hop/groups.h"

#define FROM_TEXT_BYTES 128
#define NEEDS_ALL_MEMORY_TEXT                                                               \
    "the stream's batches have grown, and the program still holds messages in its memory; " \
    "release them"

/* A pool that batches land in. One of an earlier shape lasts until its last buffer is back. */
struct landing {
    struct list node;
    struct pool pool;
    uint32_t held_count; /* parcels in it that have a view out; under the lock */
};

/* A batch that has arrived, until the program has taken and released all of it. */
struct parcel {
    struct list node;
    struct landing *landing;
    const struct batch *batch; /* in its buffer's tag */
    uint32_t taken_count;
    uint64_t taken_bytes;
    uint32_t view_count;
    uint64_t copy_count; /* these end by themselves, so the program does not count as holding it */
};

struct inbox {
    struct inbox_setup setup;

    /* Only the core's. */
    struct output output;
    struct receiver_setup receiver_setup;
    struct client_host host; /* as the owner gave it */
    struct receiver *receiver;
    bool is_receiver_stopping;
    bool is_receiver_done;
    bool has_told_welcome;
    bool has_told_end;
    struct task pump;
    struct list landings;

    /* Under the monitor's lock. */
    struct landing *landing; /* the newest */
    uint32_t buffer_count;   /* of that */
    struct list arrived;     /* parcels, the first of which may be partly taken */
    struct list held;        /* taken, or dropped by a seek, and not yet released */
    struct list released;    /* whose buffers the core is to free */
    uint32_t held_count;     /* parcels that have a view out */
    bool needs_all_memory;   /* of the program's, to cut it into larger buffers */
    struct gap_list gaps;
    struct mark taken;
    struct mark acknowledged;
    uint64_t next_position; /* in the stream, after the last message that was taken */

    /* A member's. */
    bool is_member;
    bool is_waiting; /* the program has asked for more, and has had none since */
    uint64_t extensions;
    struct mark dropped;          /* the end of what lost links have left untaken */
    struct rejection *rejections; /* that the broker is yet to hear of */
    size_t rejection_count;

    uint64_t generation;          /* a seek raises it */
    uint64_t receiver_generation; /* that the receiver was started for */
    char from[FROM_TEXT_BYTES];

    bool is_welcome;
    bool broker_persists; /* once it is welcome */
    bool has_result;      /* nothing more will arrive */
    struct error result;
    bool is_stopping;
    bool is_done;
};

/* For a parcel of which nothing more will be taken. */
void inbox_set_aside(struct inbox *inbox, struct parcel *parcel);

/* inbox_member.c, with the lock. */
void inbox_note_waiting(struct inbox *inbox);
/* A message has been taken, which may be the first or the last of its parcel. */
void inbox_note_taken(struct inbox *inbox, bool is_at_edge);

/* The same file has these operations of the output, which take the lock. */
void inbox_get_progress(struct output *output, struct member_progress *progress);
size_t inbox_take_rejections(struct output *output, struct rejection *out, size_t *count);
void inbox_drop_leases(struct output *output);
