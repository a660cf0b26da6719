/*
 * Each link starts with the broker's resume point. The sender reads its input up to there, and
 * checks that it is the same data. It also leaves notes on a pipe, for the next sender to resume
 * by.
 */
#pragma once

#include "client/sender/send_queue.h"
#include "hop/frames.h"

struct resume {
    const struct conf *conf;
    struct send_queue *queue;

    struct resume_point point; /* as the last link gave it */
    struct abort_reason abort; /* likewise */
    struct mark origin;        /* before the input's first message */
    uint64_t first_position;   /* of this sender's first, which is later if the input `resumes` */
    enum succession succession;
    struct pipe_note note; /* as this sender last saved it */
    struct mark confirmed;
    uint64_t pushed_position; /* the furthest on any link */
    bool persists;            /* so confirmed means durable, and not delivered */
    bool has_sent;            /* a link has got as far as sending */
};

enum resume_result {
    RESUME_PENDING, /* the queue's `wake` will be deferred */
    RESUME_GO_ON,   /* the queue is at the resume point */
    RESUME_ALL_THERE,
};

/* For the first resume point only: finds the origin. */
int resume_choose(struct resume *resume, struct error *err);
/* For each resume point. */
int resume_accept(struct resume *resume, struct error *err);
/* Brings the queue nearer to the resume point. Returns a resume_result, or -errno. */
int resume_compare(struct resume *resume, struct error *err);

/* For the origin's `is_repeatable`. */
uint8_t resume_tag(const struct resume *resume);

/* Before a pipe is read, and again once a broker has accepted it: leaves a note for a successor. */
int resume_note_reading(struct resume *resume, struct error *err);
/* At the exit. Unless bytes were lost, tells a successor so. */
void resume_note_exit(struct resume *resume, bool has_finished);
