/* The receiver pulls one stream, writes it out in order, and confirms what will last. */
#pragma once

#include "base/name.h"
#include "client/receiver/setup.h"

struct receiver;

/* It runs on the host's core until that hears its outcome. */
int receiver_start(struct receiver **out, const struct receiver_setup *setup, struct error *err);
/* Finishes the batches in flight. */
void receiver_stop(struct receiver *receiver);
/* Leaves at once, without a word to the broker. */
void receiver_cancel(struct receiver *receiver);
void receiver_destroy(struct receiver *receiver);

/* How far a receiver has got, for an owner that shares its time among several. */
struct receiver_standing {
    bool has_started; /* the broker has said where */
    bool is_at_rest;  /* it is connected, and its output has all that it was offered */
    bool was_aborted; /* the stream, where it has ended */
    uint64_t position;
    struct id stream_id; /* once it has started */
};

struct receiver_standing receiver_standing(const struct receiver *receiver);
/* As receiver_stop(), for one that will be started again. Neither side reports it as a failure. */
void receiver_pause(struct receiver *receiver);

/* The rest serve an output that holds batches. */

/* The output has freed a buffer, or its reader has moved on. */
void receiver_poke(struct receiver *receiver);
bool receiver_is_welcome(const struct receiver *receiver);
/* Once it is welcome. */
bool receiver_broker_persists(const struct receiver *receiver);
/* Whether the output has been given all that there is. If so, reports any gap or abort. */
bool receiver_has_everything(const struct receiver *receiver, struct error *incomplete);
