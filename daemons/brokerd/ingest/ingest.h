/*
 * Ingest is the broker's end of hop 1, for one sender after another. A sender is told where the
 * stream stands only once all that the last one delivered is safe, so the two never overlap.
 */
#pragma once

#include "brokerd/ingest/transfer.h"

enum ingest_phase {
    INGEST_IDLE,
    INGEST_COMPARING, /* the sender is comparing its input with the stream */
    INGEST_CLEARING,  /* receivers that were sized for another sender are reconnecting */
    INGEST_OPENING,   /* the store is opening the input */
    INGEST_FLOWING,
    INGEST_CLOSING, /* the sender has gone, and the store is closing its input */
};

struct ingest;

/* What ingest needs of the stream's receivers. */
struct ingest_events {
    /* Asks those that were sized for the last sender to reconnect. Returns whether they have gone.
     */
    bool (*clear_receivers)(struct ingest *ingest);
    /* Sends all of them away to wait for memory. Returns whether they have gone. */
    bool (*evict_receivers)(struct ingest *ingest);
    bool (*are_receivers_ready)(const struct ingest *ingest);
    /* It has left amid its input. `news` is what they should be told, or NULL. */
    void (*on_sender_lost)(struct ingest *ingest, const char *news);
};

struct ingest {
    struct stream_context *stream;
    struct store *store;
    struct queue *queue;
    const struct ingest_events *events;
    enum ingest_phase phase;

    /* Of the sender's link. While an input closes, this is already the next sender's. */
    struct link *link;
    struct pin pin;
    enum stall told_stall;
    bool needs_room; /* which its receivers hold */
    bool told_shortage;
    bool told_finish;

    /* Of the input. */
    struct log_input input;
    struct transfer_in transfer;
    struct abort_reason abort; /* that the sender has given for its end */
    struct gap gap;            /* that it has told of, while `owes_gap` */
    bool owes_gap;
    uint64_t gap_change;
    bool was_heard;                           /* the sender has left knowing of its success */
    struct peer_text caller;                  /* the latest sender */
    char direct_addresses[DIRECT_TEXT_BYTES]; /* where it lets receivers pull */
};

void ingest_init(struct ingest *ingest, struct queue *queue, const struct ingest_events *events);
/* It must have no link. */
int ingest_attach(struct ingest *ingest, struct link *link, struct error *err);
void ingest_pump(struct ingest *ingest);

/* Asks a sender that keeps the stream open to end it. One that will end it anyway gives -EBUSY. */
int ingest_ask_to_finish(struct ingest *ingest, struct error *err);

/* The stream's size in bytes, as far as anyone knows, or SIZE_UNKNOWN. */
uint64_t ingest_total_bytes(const struct ingest *ingest);
/* What the attached sender needs of the broker's memory. */
struct memory_need ingest_need(const struct ingest *ingest);
enum stall ingest_stall_cause(const struct ingest *ingest);

/* The link of the sender whose batches the queue takes, or NULL. */
static inline struct link *ingest_sender(const struct ingest *ingest)
{
    return ingest->phase == INGEST_FLOWING ? ingest->link : NULL;
}

static inline bool ingest_is_idle(const struct ingest *ingest)
{
    return ingest->link == NULL && ingest->phase == INGEST_IDLE;
}
