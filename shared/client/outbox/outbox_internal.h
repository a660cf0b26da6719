/* The state of an outbox, which outbox.c works on for the program, and outbox_core.c on the core.
 */
#pragma once

#include "client/outbox/backlog.h"
#include "client/outbox/outbox.h"

/* Memory that the program has registered. */
struct range {
    struct region region; /* its base is NULL if the slot is free */
    struct block block;
    bool is_leaving;   /* the core withdraws it once no message lies in it */
    bool is_withdrawn; /* from the links, so the slot may be freed */
};

/* When the core is to be woken for the backlog. */
enum appetite {
    WANTS_NOTHING, /* the window is full, and an ack will wake it */
    WANTS_FULL_BATCH,
    WANTS_ANYTHING,
};

enum growth_state {
    GROWTH_NONE,
    GROWTH_WANTED, /* no message is taken until it is over */
    GROWTH_ASKED,  /* of the broker */
    GROWTH_REFUSED,
};

struct outbox {
    struct monitor *monitor;
    const struct conf *conf;

    /* Only the core's. */
    struct input input;
    struct sender *sender;
    struct client_host host; /* as the owner gave it */
    struct task pump;
    struct list requests;
    uint32_t request_count;
    uint32_t requests_max;
    struct arena *next_arena; /* while the broker is asked */
    struct shape next_shape;
    bool has_tried_headroom;

    /* Fixed once it has begun. */
    struct sender_setup setup;
    uint64_t payload_bytes_max;

    /* Under the monitor's lock. */
    struct shape shape;
    struct arena *arena;
    struct arena *spare; /* one block for copies, made once loans have held all the others */
    bool wants_spare;
    bool is_spare_refused;  /* until a copy has heard of it */
    struct list old_arenas; /* which still have loans or batches */
    struct range ranges[OUTBOX_RANGES_MAX];
    uint32_t range_count;     /* slots from here on are free */
    uint32_t copying_count;   /* threads that have a loan only for that */
    bool gives_all_envelopes; /* since it has given one, so that batches are not split */
    enum appetite appetite;
    bool is_awaited; /* a thread waits for what is in the backlog to go */

    enum growth_state growth;
    uint64_t growth_bytes; /* of the message that asked */
    struct error growth_error;

    struct sender_progress progress;
    uint64_t next_position;
    uint64_t registered_end; /* the position after the last message in the program's memory */
    enum outbox_ending ending;
    bool is_drained; /* an operator or a signal has ended it, and not the program */
    bool defers_drain;
    bool has_gap;      /* behind the backlog */
    struct error loss; /* why the messages that are held will never go */
    bool is_done;
    struct error outcome;

    struct backlog backlog; /* last, since its rings are not zeroed */
};

/* The memory that its links pin. */
uint64_t outbox_pinned_bytes(const struct outbox *outbox);
/* For a block that the sender has let go of. */
void outbox_on_block_unused(struct buffer *buffer);
