/*
 * The schedule says when a sender's batches are due, by sender.rate and sender.burst, and when
 * sender.duration is over. It starts with the first offer, and never slips: after a stall, all that
 * is late is due.
 */
#pragma once

#include "conf/conf.h"
#include "reactor/core.h"

struct schedule {
    struct core *core;
    const struct sender_conf *conf;
    struct task *wake;
    struct timer timer;
    uint64_t start_ns; /* 0 until it has started */
    uint64_t start_offset;
};

enum schedule_answer {
    SCHEDULE_GO,
    SCHEDULE_WAIT, /* `wake` will be deferred */
    SCHEDULE_OVER,
};

/* The caller has set the first three fields. */
void schedule_init(struct schedule *schedule);
void schedule_destroy(struct schedule *schedule);

/* At each offer. Only the first counts. */
void schedule_start(struct schedule *schedule, uint64_t offset, uint64_t now_ns);
/* For the batch at `offset`. `is_alone` says that none is ahead of it. */
enum schedule_answer schedule_ask(struct schedule *schedule, uint64_t offset, bool is_alone);
/* Of a schedule that has started; 0 without a rate. */
uint64_t schedule_due_ns(const struct schedule *schedule, uint64_t offset);
