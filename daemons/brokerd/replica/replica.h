/*
 * A replica is this broker's copy of a cluster's stream, with what it knows of the stream's record.
 * The primary's and the follower's code both work on it. It makes one call to etcd at a time.
 */
#pragma once

#include "brokerd/cluster/directory.h"
#include "brokerd/queue/queue.h"
#include "brokerd/replica/protocol.h"
#include "brokerd/store/replica_store.h"

struct replica {
    struct stream_context *stream;
    struct store *store;
    struct queue *queue;
    struct directory *directory;
    uint64_t identity;
    struct timer timer;

    struct stream_view view;
    uint64_t seen_changes; /* of the directory */

    bool knows_spare;
    uint64_t spare;

    struct record_call call;
    bool awaits_call;
    bool is_reading;
    bool has_read;      /* etcd, since the record last changed or was doubted */
    bool is_read_stale; /* the one that is running */
    uint64_t retry_ns;
    struct error etcd_error;       /* of the last call */
    struct stream_record proposal; /* of version 0 unless it may be about to count */
    uint64_t proposal_revision;

    bool cannot_mend; /* its log is damaged, and the last repair has failed on this broker */

    /* Why its clients wait, if that may last. It is set anew in each turn. */
    enum stall stall;
    struct error trouble;
};

void replica_init(struct replica *replica, struct queue *queue);
/* It must be idle. */
void replica_destroy(struct replica *replica);
/* Begins a turn: takes news from the directory, and the outcome of a call. */
void replica_refresh(struct replica *replica);

static inline uint64_t replica_now(const struct replica *replica)
{
    return core_now(replica->stream->core);
}

static inline const struct cluster_conf *replica_conf(const struct replica *replica)
{
    return &replica->stream->conf->cluster;
}

/* Returns whether that time has come. If not, the stream is woken then. */
bool replica_is_past(struct replica *replica, uint64_t time_ns);

void replica_wait(struct replica *replica, enum stall stall, const char *format, ...)
    PRINTF_LIKE(3, 4);
/* Says that the stream waits for etcd, if that is slow or does not answer. */
void replica_wait_for_etcd(struct replica *replica, const char *purpose);

/* The record that the view has is taken from a peer or the log; see directory_learn(). */
void replica_learn(struct replica *replica, const struct stream_record *record, bool overrides);
/* Returns true once etcd has been read, since the last change of the record or replica_doubt(). */
bool replica_read(struct replica *replica);
void replica_doubt(struct replica *replica);

/* Whether etcd was last seen to hold the record that is known here. */
static inline bool replica_agrees_with_etcd(const struct replica *replica)
{
    return stream_record_equal(&replica->view.record, &replica->view.stored);
}

bool replica_may_propose(struct replica *replica);
/*
 * Asks etcd to replace its record, if replica_may_propose(). The view shows the outcome. A change
 * that adds to the in-sync set is asked for until its outcome is known; any other only once.
 */
void replica_propose(struct replica *replica, const struct stream_record *record);
/* The broker that one more replica would go to, or 0. */
uint64_t replica_spare(struct replica *replica);

/* What this broker would report of its own log. */
struct report replica_report(const struct replica *replica);
/* Whether a repair of its log is under way, or about to be. */
bool replica_is_mending(const struct replica *replica);
/* Whether a stream of this name from outside the cluster lies in its place. */
bool replica_has_clash(const struct replica *replica);
/* Fails, with ERROR_AWAY, if the log here cannot be written. One that is only damaged can. */
int replica_check_able(const struct replica *replica, struct error *err);

static inline bool replica_is_idle(const struct replica *replica)
{
    return !replica->awaits_call &&
           (replica->proposal.version == 0 || replica->stream->broker->is_stopping);
}
