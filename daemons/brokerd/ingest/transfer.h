/*
 * A transfer is one sender's batches on their way into the queue, over one link. It answers the
 * sender with credit and acks.
 */
#pragma once

#include "brokerd/queue/queue.h"

struct transfer_in {
    struct queue *queue; /* NULL until it has started */
    struct inlet inlet;
    bool has_begun; /* the sender has had its first credit */
};

/* Receivers that pull from the sender need every batch to lie there. */
static inline bool transfer_in_inlines_small(const struct stream_context *stream,
                                             const struct hello *hello)
{
    return hello_mode(hello) == MODE_AUTO && !stream_passes_through(stream);
}

void transfer_in_start(struct transfer_in *transfer, struct queue *queue, struct link *link);
/* Its link must have closed. */
void transfer_in_stop(struct transfer_in *transfer);

/* Whether it could give the sender its first credit now. */
static inline bool transfer_in_may_begin(struct transfer_in *transfer)
{
    return !transfer->has_begun && inlet_is_prepared(&transfer->inlet);
}

void transfer_in_begin(struct transfer_in *transfer);
void transfer_in_acknowledge(struct transfer_in *transfer);

/* Whether the sender has reached its end, and all before it has come. */
static inline bool transfer_in_has_everything(const struct transfer_in *transfer)
{
    return transfer->has_begun && inlet_is_finished(&transfer->inlet);
}

/* Whether the sender is owed an ack that the broker can give without waiting for any receiver. */
bool transfer_in_owes_ack(const struct transfer_in *transfer);
enum stall transfer_in_stall_cause(const struct transfer_in *transfer);
