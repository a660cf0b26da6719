/*
 * A primary leads a stream for one epoch. It first hears from the other replicas, and hands over if
 * one has a better log. Then it begins its epoch, and serves once every in-sync replica matches it.
 * It alone changes the record's replicas and its in-sync set.
 */
#pragma once

#include "brokerd/replica/membership.h"
#include "brokerd/replica/mender.h"
#include "brokerd/replica/progress.h"

enum primary_phase {
    PRIMARY_OFF,
    PRIMARY_ASKING,
    PRIMARY_BEGUN, /* its epoch is in its log, and followers are matched with that */
    PRIMARY_ESTABLISHED,
    PRIMARY_LEAVING,
};

struct primary {
    struct replica *replica;
    enum primary_phase phase;
    uint64_t epoch;
    struct list followers;
    uint64_t started_ns;
    uint64_t active_ns; /* when a follower last got anywhere */
    uint64_t replicated_bytes;
    bool is_witness;       /* so what it knows to be committed can be read at once */
    uint64_t epoch_change; /* that must be saved before a follower hears of the epoch */
    uint64_t record_change;
    struct mark epoch_start;
    uint64_t replicated_change;
    uint64_t successor; /* that it is handing over to, once its clients have gone; or 0 */
};

void primary_init(struct primary *primary, struct replica *replica);
/* The record must name this broker as the primary. */
void primary_start(struct primary *primary);
/* It is off once its links have closed. */
void primary_stop(struct primary *primary);

/* At the start of a turn: moves the committed watermark, and changes the record. */
void primary_pump(struct primary *primary, bool has_clients);
/* At its end: sends followers what is new. */
void primary_send(struct primary *primary);
void primary_describe(const struct primary *primary, struct store_terms *terms);
void primary_list_suppliers(const struct primary *primary, struct suppliers *suppliers);
/* Whether any follower is repairing its log. */
bool primary_is_mending(const struct primary *primary);

/* For a queue that is to close. Returns whether no follower can reach its memory any more. */
bool primary_let_go(struct primary *primary);
/* For a stream that has been idle for a while: has the followers close their logs. */
void primary_rest(struct primary *primary);
/* Dials anew where a link was made with another key. */
void primary_use_key(struct primary *primary, const struct key *key);
/* Whether every follower that works has all that there is. */
bool primary_is_level(const struct primary *primary);
/* The same for every follower that is in sync, whether it works or not. */
bool primary_is_settled(const struct primary *primary);
/* Whether a follower that works is yet to answer or to catch up, which may end a stall. */
bool primary_is_bringing_on(const struct primary *primary);
bool primary_reaches_follower(const struct primary *primary);

/* NULL for the primary itself. */
struct progress *primary_find(const struct primary *primary, uint64_t identity);

/* The rest is what the files of a primary use of one another. */

/* primary.c */
void primary_move(struct primary *primary, enum primary_phase next);
/* Puts the view's record into the log, if that has another. */
void primary_keep_record(struct primary *primary);

/* The follower that has this index, from 1, in the view's record. */
static inline struct progress *primary_follower(const struct primary *primary, int index)
{
    return primary_find(primary, primary->replica->view.record.replicas[index]);
}

/* primary_start.c: takes it from PRIMARY_ASKING to PRIMARY_BEGUN, or out of its office. */
void primary_ask(struct primary *primary);

/* primary_record.c */
/* Returns whether the record in etcd is the one that is known here. If not, it sees to that. */
bool primary_check_etcd(struct primary *primary);
/* Proposes the change of replicas that is due, if any is. */
void primary_plan(struct primary *primary);
/* Says why too few replicas are in sync. */
void primary_wait_for_replicas(struct primary *primary);
/* Proposes that this replica be the primary. */
void primary_hand_over(struct primary *primary, uint64_t successor);
/* Chooses a successor if this broker is draining, or its log has failed or cannot be repaired. */
void primary_consider_leaving(struct primary *primary, bool has_clients);
