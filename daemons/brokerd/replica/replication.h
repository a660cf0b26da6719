/*
 * Replication gives a stream its part in the cluster: primary, follower or neither. It places a new
 * stream, takes over from a primary that is down, deletes a copy that the record has dropped, and
 * sets the terms on which the store serves. In a broker that stands alone it does nothing.
 */
#pragma once

#include "brokerd/replica/follower.h"
#include "brokerd/replica/primary.h"
#include "brokerd/replica/summons.h"

enum audience {
    AUDIENCE_SENDER,
    AUDIENCE_CLIENTS, /* and the receivers */
    AUDIENCE_ALL,     /* and operators, and those that wait for admission */
};

/* What replication needs of the stream's senders, receivers and operators. */
struct replication_events {
    /* Whether a sender or a receiver is attached, or its input is still closing. */
    bool (*has_clients)(void *owner);
    /* Whether a sender waits that could begin the stream. */
    bool (*wants_stream)(void *owner);
    void (*send_away)(void *owner, const struct error *why, enum audience audience);
    void (*tell)(void *owner, const char *news);
};

struct replication {
    struct replica replica; /* its `directory` is NULL in a broker that stands alone */
    const struct replication_events *events;
    void *owner;
    struct primary primary;
    struct follower follower;
    struct mender mender;
    struct summons summons;

    bool wants_primary;  /* a client has come, or there is work that only a primary can do */
    bool wants_deletion; /* of the record of this version, and of no later one */
    uint64_t deletion_version;
    bool has_sender;         /* as the directory was told */
    bool has_served;         /* so the clients must go before the log changes hands */
    bool is_clearing;        /* they are going, and no other is admitted */
    bool has_copy;           /* as the directory was told */
    bool has_looked;         /* at the log, since it was loaded */
    uint64_t judged_changes; /* of the directory */
    uint64_t judge_ns;
    uint64_t unused_ns; /* since when it has had no client, or 0 */

    enum stall last_stall;
    uint64_t stall_ns; /* since when */
    bool has_told_stall;
    bool has_bounced;
    uint64_t bounce_ns;
};

void replication_init(struct replication *replication, struct queue *queue,
                      const struct replication_events *events, void *owner);
void replication_destroy(struct replication *replication);

static inline bool replication_is_on(const struct replication *replication)
{
    return replication->replica.directory != NULL;
}

/* In each turn: just after the store's beginning, and just before its end. */
void replication_begin_turn(struct replication *replication);
void replication_end_turn(struct replication *replication);

void replication_on_client(struct replication *replication);
/* Whether a sender or a receiver has to wait outside for now. */
bool replication_holds_admission(const struct replication *replication);
/* Fails, so that the client tries again, where it would be refused for good and another may serve.
 */
int replication_check_admission(const struct replication *replication, const struct hello *hello,
                                struct error *err);
/* Fails if the stream has stood still since that time, for a cause that an operator should hear. */
int replication_check_stall(struct replication *replication, uint64_t since_ns, struct error *err);
/* What the stream waits for, if that is the cluster; else STALL_NONE. */
enum stall replication_stall_cause(const struct replication *replication);

/* Starts to leave a tombstone, after which each replica deletes its copy. */
void replication_delete(struct replication *replication);
/* Once that is wanted no more: whether it was done, or the record has changed meanwhile. */
bool replication_has_deleted(const struct replication *replication);
/* Whether no in-sync replica is left, so that only an operator can do anything for the stream. */
bool replication_is_lost(const struct replication *replication);
/* Makes this broker the primary, whatever it lacks. Call it each turn until it returns 1. */
int replication_promote(struct replication *replication, bool *has_begun, struct error *err);

/* For a stream with no client. Finishes its work, and returns whether it may be destroyed. */
bool replication_prepare_unloading(struct replication *replication);

/* Whether the stream's record has another broker as its primary. */
static inline bool replication_follows(const struct replication *replication)
{
    const struct replica *replica = &replication->replica;
    return stream_record_is_live(&replica->view.record) &&
           replica->view.record.replicas[0] != replica->identity;
}
