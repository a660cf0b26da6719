/*
 * A group shares a stream's messages among its members. This is its state, for the files of this
 * folder: member.c follows each member's link, dealer.c gives out the messages, parking.c sets
 * aside those that fail, saver.c loads and saves the ledger, and groups.c runs them all.
 */
#pragma once

#include "brokerd/feed/feed.h"
#include "brokerd/group/allowance.h"
#include "brokerd/group/ledger.h"
#include "brokerd/group/source.h"
#include "hop/groups.h"

/* How long a change to a group's files waits after the disk has refused one. */
#define GROUP_RETRY_NS SECOND

/* An operator's change to all of one group's parked messages, made one file at a time. */
struct chore {
    enum chore_kind {
        CHORE_NONE,
        CHORE_RETRY,
        CHORE_FORGET,
    } kind;
    char group[NAME_BYTES];
    uint64_t number; /* of those that have begun */
    struct aside_job job;
    uint64_t count;      /* of the files that it has changed */
    uint64_t change;     /* that it has made to the store, or 0 */
    struct error error;  /* how the last one went */
    bool has_just_ended; /* so no other starts until its request has had a turn */
};

/* A stream's groups that have a member, or work left to do. */
struct groups {
    struct stream_context *stream;
    struct store *store;
    struct queue *queue;
    const struct feed_events *events;
    void *owner;
    struct list list;
    uint32_t member_count;
    struct chore chore;
};

enum group_phase {
    GROUP_WAITING,  /* for the stream */
    GROUP_LOCATING, /* the position that a new group starts at */
    GROUP_LOADING,
    GROUP_OPENING, /* its cursor is being saved */
    GROUP_SERVING,
};

struct saver {
    struct aside_job job;
    struct buffer buffer;
    struct batch batch;
    struct message entry;
    uint64_t saved_changes; /* of the ledger */
    uint64_t draft_changes;
    bool is_saving;
    bool has_file_runs; /* the file may say more than the cursor */
    bool is_failing;
    uint64_t due_ns;       /* for the next save, or 0 */
    uint64_t floor_change; /* to the store, that saves `floor`, plus 1; 0 until it is hurried */
    struct mark floor;
    bool has_finished; /* as the cursor has it */
};

struct parking {
    struct aside_job job;
    bool has_job;
    struct batch batch;
    struct message entry;
    uint64_t due_ns;       /* after a failure */
    uint64_t seen_changes; /* of the index of asides, plus 1 */
    uint64_t *finished;    /* retried messages whose asides are yet to be removed */
    size_t finished_count;
};

struct group {
    struct list node;
    struct groups *groups;
    char name[NAME_BYTES];
    enum group_phase phase;
    struct list members; /* the next to be served comes first */
    struct ledger ledger;
    uint64_t gaps_from;
    struct log_seek seek;
    struct source source;
    struct list unpulled; /* the offers of new messages, in order */
    struct saver saver;
    struct parking parking;
    struct timer timer;
};

struct member {
    struct list node;
    struct group *group;
    struct link *link; /* NULL once it has closed */
    struct join join;  /* its broadcasts are kept up to date */
    bool has_joined;
    bool has_started;
    enum stall told_stall;
    uint64_t untold_gaps_from;

    struct shape shape;
    struct pool offers;
    struct outlet outlet;
    struct sender_pool sender_pool;
    struct pin pin;
    uint64_t charged_bytes;

    struct list leases; /* runs, in the order that it got them */
    struct allowance allowance;
    bool has_suspect;  /* so it gets nothing else until it asks again */
    struct ack heard;  /* the last ack that has been acted on */
    uint64_t moved_ns; /* its leases run from here */
};

/* The tag of a slot in a member's pool of offers. */
struct lease_offer {
    struct buffer *buffer;
    struct list node; /* in the group's `unpulled`, or in none */
    struct offer offer;
    struct message table[];
};

static inline const struct aside_index *group_asides(const struct group *group)
{
    return group->groups->store->status.asides;
}

/* Has the stream take a turn by that time. */
static inline void group_wake_at(struct group *group, uint64_t due_ns)
{
    if (due_ns != FOREVER && (!list_is_linked(&group->timer.node) || due_ns < group->timer.due_ns))
        timer_set(group->groups->stream->core, &group->timer, due_ns);
}

static inline uint64_t group_now(const struct group *group)
{
    return core_now(group->groups->stream->core);
}
