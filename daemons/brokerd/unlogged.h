/*
 * What stands in for the log in passthrough without persist. Only the peers then know where the
 * stream is, so a lost one is waited for during pipeline.reconnect_timeout, and nothing is let go
 * meanwhile. A peer that was restarted knows nothing, and cannot take its place.
 */
#pragma once

#include "hop/link.h"

struct stream;
struct standing;

struct unlogged {
    struct id id;
    struct shape shape;
    struct mark end; /* while no sender is flowing */
    struct origin origin;
    struct content content;
    struct abort_reason abort; /* counts once it has ended */
    struct gap_list gaps;
    bool has_ended;
    bool has_checksums;
    bool is_interrupted;     /* its sender was lost in the middle of an input */
    bool is_resumed;         /* its sender has had an earlier link */
    uint32_t finished_count; /* receivers that took the whole stream, and have left */
    struct error loss;       /* the latest */
    struct timer patience;
};

void unlogged_init(struct unlogged *unlogged);
/* Forgets the stream. */
void unlogged_reset(struct stream *stream);
void unlogged_pump(struct stream *stream);
struct standing unlogged_standing(const struct stream *stream);

/* A sender's steps: it is to be placed, its route has opened, and it has gone. */
int unlogged_take_sender(struct stream *stream, const struct hello *hello, struct error *err);
void unlogged_begin(struct stream *stream);
void unlogged_settle(struct stream *stream, bool left_well);

/* For the sender, or a receiver that was being served. */
void unlogged_on_lost(struct stream *stream, const struct link *link, const struct error *loss);
/* The answer to a peer that comes while a failed stream's last ones are leaving. */
int unlogged_refuse(const struct stream *stream, const struct hello *hello, struct error *err);
/* Whether fewer than broker.passthrough_receivers are being served, or have been. */
bool unlogged_lacks_receivers(const struct stream *stream);

static inline bool unlogged_is_waiting(const struct unlogged *unlogged)
{
    return list_is_linked(&unlogged->patience.node);
}
