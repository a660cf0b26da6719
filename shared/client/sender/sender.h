/* The sender reads its input into batches, and offers them until all are confirmed. */
#pragma once

#include "client/sender/setup.h"

struct sender;

/* It runs on the host's core until that hears its outcome. */
int sender_start(struct sender **out, const struct sender_setup *setup, struct error *err);
void sender_release(struct sender *sender);
/* Finishes the batches in flight, and leaves the stream open. */
void sender_stop(struct sender *sender);
/* Leaves at once. Unless `is_polite`, it does not even wait to tell the broker. */
void sender_cancel(struct sender *sender, bool is_polite);
/* Its input may be destroyed before it. */
void sender_destroy(struct sender *sender);

/* The rest serve an input that gives messages. */

/* Positions in the stream. */
struct sender_progress {
    bool has_begun;    /* a broker has accepted the input; until then the rest is 0 */
    bool is_idle;      /* all that the input has given is confirmed */
    bool is_concluded; /* so is its end, or its abort */
    bool may_reshape;
    uint64_t first;
    uint64_t released;
    uint64_t confirmed;
};

struct sender_progress sender_progress(const struct sender *sender);
/* Once it may: connects again with this shape, and then tells the input how that went. */
void sender_reshape(struct sender *sender, struct shape shape);
/* For memory of the input's that no batch holds, before it is freed. */
void sender_forget_region(struct sender *sender, const struct region *region);
