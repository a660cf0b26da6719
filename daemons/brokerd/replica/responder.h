/* A responder answers the queries of the replica at the other end of one link. */
#pragma once

#include "brokerd/replica/parcel.h"
#include "brokerd/replica/queries.h"
#include "brokerd/replica/replica.h"

enum responder_phase {
    RESPONDER_IDLE,
    RESPONDER_ASKED,
    RESPONDER_READING,
    RESPONDER_SENDING,
};

struct responder {
    struct replica *replica;
    struct link *link;
    struct flow flow;
    enum responder_phase phase;
    struct query query;
    struct answer answer;

    const struct batch *batch; /* that is being sent, or NULL */
    bool has_sent_answer;
    uint64_t sent_bytes;
    struct batch_cursor cursor;

    struct aside_job job;
    struct parcel *parcel;
    struct log_reader reader; /* it stays for a while, since the next batch is often wanted too */
    struct shape reader_shape;
    uint64_t reader_bytes; /* as charged, or 0 if there is none */
    uint64_t used_ns;
};

void responder_start(struct responder *responder, struct replica *replica, struct link *link);
int responder_on_query(struct responder *responder, const struct frame *frame, struct error *err);
/* The link must be open. */
void responder_pump(struct responder *responder);
/* For a link that has closed. Call it until it returns true. */
bool responder_stop(struct responder *responder);
