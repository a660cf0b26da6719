/*
 * A ledger says which of a stream's messages a group has yet to finish: all from `next` on, and the
 * runs before that. The floor is where the first of them lies.
 */
#pragma once

#include "store/aside.h"

/* With this many runs, nothing new is given out until some are finished. */
#define RUNS_MAX 2048

enum run_state {
    RUN_WAITING,
    RUN_LEASED,
    RUN_PARKING, /* it is being copied aside */
};

/* Messages that follow each other, and have the same history. */
struct run {
    struct list node; /* in the ledger, by position */
    uint64_t first;
    uint64_t end;
    uint64_t offset;            /* of the first, or one a little before it */
    struct log_address address; /* of a record at or before the first; its offset is 0 if unknown */
    enum run_state state;
    uint32_t attempts;
    bool is_suspect; /* a member has failed with it, so its messages go out one at a time */
    bool is_retry;   /* it is one message that lies aside, and does not hold the floor */

    /* While it is leased: its place in the member's list, and by the marks of that one's link. */
    struct list lease;
    uint64_t link_position;
    uint64_t link_offset;
};

struct ledger {
    struct list runs;
    uint64_t counts[RUN_PARKING + 1]; /* of the runs in each state */
    struct mark next;                 /* without a digest */
    uint64_t changes;
};

void ledger_init(struct ledger *ledger);
void ledger_destroy(struct ledger *ledger);

/* Adds a waiting run, which overlaps no other. */
struct run *ledger_add(struct ledger *ledger, uint64_t first, uint64_t end, uint64_t offset);
/* A run that is no longer leased leaves its member's list. */
void ledger_move(struct ledger *ledger, struct run *run, enum run_state state);
void ledger_remove(struct ledger *ledger, struct run *run);
/* Takes `count` messages of so many bytes from a run's start, and the run with its last. */
void ledger_finish(struct ledger *ledger, struct run *run, uint64_t count, uint64_t bytes);
/* Leaves a run with `count` messages of so many bytes. The rest become the next run, if any. */
void ledger_split(struct ledger *ledger, struct run *run, uint64_t count, uint64_t bytes);
/* Counts a failure of a run of one message, which then waits or is to be parked. */
void ledger_fail(struct ledger *ledger, struct run *run, uint32_t max_attempts);

/* Each gives NULL if there is none. */
struct run *ledger_first(const struct ledger *ledger, enum run_state state);
struct run *ledger_find(const struct ledger *ledger, uint64_t position);
struct mark ledger_floor(const struct ledger *ledger);

static inline uint64_t ledger_run_count(const struct ledger *ledger)
{
    return ledger->counts[RUN_WAITING] + ledger->counts[RUN_LEASED] + ledger->counts[RUN_PARKING];
}

/* The stored form. It has room for twice RUNS_MAX; any later runs count as never given out. */
#define LEDGER_BYTES_MAX ASIDE_GROUP_BYTES_MAX

uint32_t ledger_encode(const struct ledger *ledger, uint8_t *out);
/* Adds what a stored form says of the messages from `next` on. Returns false if it is malformed. */
bool ledger_decode(struct ledger *ledger, const uint8_t *data, uint64_t bytes);
