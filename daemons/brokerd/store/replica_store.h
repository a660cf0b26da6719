/* These are the log store's operations for one replica of a cluster's stream. It must be loaded. */
#pragma once

#include "brokerd/store/store.h"
#include "store/repair.h"

/* The log as it is here, committed or not. */
struct replica_status {
    const struct superblock *superblock;
    const struct replica_state *state;
    const struct log_asides *asides;
    bool is_stored;
    bool is_open;   /* it takes batches */
    bool has_input; /* from when one starts to open until it has closed */
    struct mark appended;
    struct mark durable;
    uint64_t epoch;         /* that it has reached */
    uint64_t urgent_change; /* the last that someone may be waiting for */
    uint64_t saved_change;  /* on this disk */
};

struct replica_status replica_store_status(const struct store *store);
/* Has a store take up its terms, which the caller has changed. */
void replica_store_follow_terms(struct store *store, bool was_in_charge);
/* Whether no batch, cut or copy is under way in it. */
bool replica_store_is_closed(const struct store *store);
bool replica_store_is_due_for_retention(const struct store *store);
/* Starts to save all changes that are waiting. */
void replica_store_save(struct store *store);

/* Those that are of any more concern: what retention or a group has let go is left out. */
struct flaws *replica_store_flaws(const struct store *store);
struct log_repair *replica_store_start_repair(struct store *store, uint64_t position);

/* For a primary. Those that return a uint64_t give the number of their change. */

/* In a log that has never had a record, all that is durable stays committed. */
uint64_t replica_store_put_record(struct store *store, const struct stream_record *record);
/* From here on, the log counts as having all that was acknowledged. */
uint64_t replica_store_begin_epoch(struct store *store, uint64_t epoch);
/* From a primary's start until it leaves with its followers level. */
void replica_store_set_unsettled(struct store *store, bool is_unsettled);
/* For an operator's promotion: commits the log as it is, behind a gap unless it is known to be
 * whole. */
void replica_store_force(struct store *store);
/* Every in-sync replica has synced all before the mark, and saved the terms' `replicated_change`.
 */
void replica_store_commit(struct store *store, struct mark mark);
/* Copies the superblock for a follower, with a state version of its own. Returns its last change.
 */
uint64_t replica_store_describe(struct store *store, struct superblock *out);

/* For a follower. `primary` is what that call gave. */

struct replica_match {
    const struct superblock *primary;
    struct mark end;  /* of the primary's log */
    bool starts_anew; /* so nothing of the log here is kept */
    bool has_deleted; /* these two start false */
    bool has_copied;
};

/*
 * Makes the log a prefix of the primary's, and saves the primary's epochs. Call it each turn until
 * it returns 1. It must have no input.
 */
int replica_store_match(struct store *store, struct replica_match *match, struct error *err);
/* The log must have reached the primary's `durable`. Returns the number of the change. */
uint64_t replica_store_take_state(struct store *store, const struct superblock *primary);
/* Before an aside is written. Call it each turn until it returns true. */
bool replica_store_prepare_for_asides(struct store *store);
/* The batches go in by the store's append(). */
int replica_store_open(struct store *store, struct shape shape, struct error *err);
/* Call it until it returns true. */
bool replica_store_close(struct store *store);
