/*
 * Where a sender's input stands in its stream. Each link starts with the broker's place, up to
 * which the input is passed over and compared. At the exit, this is what the sender reports.
 */
#pragma once

#include "client/sender/send_queue.h"
#include "hop/frames.h"

struct footing {
    const struct conf *conf;
    struct supply *supply;

    struct resume_point place; /* as the last link gave it */
    struct abort_reason abort; /* likewise */
    struct mark origin;        /* before the input's first message */
    enum succession succession;
    struct pipe_note note; /* as this sender last saved it */
    struct mark confirmed;
    uint64_t pushed_position; /* the furthest on any link */
    bool persists;            /* so confirmed means durable, and not delivered */
    bool has_sent;            /* a link has got as far as sending */
};

enum footing_result {
    FOOTING_PENDING, /* the supply's `wake` will be deferred */
    FOOTING_GO_ON,   /* the supply is at the place */
    FOOTING_ALL_THERE,
};

/* For the first place only: finds the origin. */
int footing_choose(struct footing *footing, struct error *err);
/* For each place. */
int footing_accept(struct footing *footing, struct error *err);
/* Brings the supply nearer to the place. Returns a footing_result, or -errno. */
int footing_compare(struct footing *footing, struct error *err);

/* Before a pipe is read, and again once a broker has accepted it: leaves a note for a successor. */
int footing_note_reading(struct footing *footing, struct error *err);
/* At the exit. Unless bytes were lost, tells a successor so. */
void footing_note_exit(struct footing *footing, bool has_finished);

/* For an input that is all in the stream. Fails if the log has lost part of it since. */
int footing_report_success(const struct footing *footing, bool keeps_open, struct error *err);
void footing_report_failure(const struct footing *footing, const struct error *failure);
