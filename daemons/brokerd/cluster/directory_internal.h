/* This is what the files of the directory share. All that changes is under its lock. */
#pragma once

#include <stdatomic.h>

#include "base/json.h"
#include "brokerd/cluster/directory.h"
#include "brokerd/common/context.h"
#include "brokerd/common/patterns.h"

/* What a broker tells those who keep a link to it. */
struct broker_status {
    uint32_t senders;
    uint8_t has_etcd;
    uint8_t reserved[3];
};

/* A broker that is registered, or that still answers although etcd has lost it. */
struct member {
    struct list node;
    char name[NAME_BYTES];
    struct broker_entry entry;
    uint64_t revision; /* of its key; 0 if it is not registered */
    uint64_t down_ns;  /* FOREVER while it is up, or has not yet been tried */
    bool has_answered; /* and is up, so `status` is its own */
    bool has_called;   /* since it last failed to answer, so it is worth dialing at once */
    struct broker_status status;
    unsigned new_primaries; /* streams that were placed on it from here since that status */
    unsigned new_replicas;  /* that were chosen here, and may not be in a record yet */
};

/* How many records name a broker. */
struct load {
    uint64_t identity;
    unsigned primaries;
    unsigned replicas;
};

#define RECENT_CHANGES 1024

struct directory {
    struct directory_setup setup;
    char name[NAME_BYTES];
    struct broker_entry own; /* its addresses are empty until the directory is started */
    struct id instance;
    const struct broker_context *first; /* core's */
    struct watchers *watchers;
    struct authority_watcher watcher;

    pthread_mutex_t lock;
    _Atomic uint64_t changes;
    _Atomic uint64_t broker_changes;
    uint64_t general_changes; /* `changes` after the last that concerned all streams */
    uint32_t recent_hashes[RECENT_CHANGES]; /* of the streams of the others, by `changes` before */
    atomic_bool is_ready;
    atomic_uint senders;

    struct error trouble; /* has a code while nothing is known of etcd */
    uint64_t listings;
    uint64_t cluster_id; /* the log folder's, or 0 */
    uint64_t stored_id;  /* etcd's, or 0 */
    uint64_t id_revision;
    uint64_t own_revision; /* of the key with this broker's name, whatever that holds */

    struct list members;
    json_t *streams;     /* by name, the address of a struct stream_entry */
    struct list changed; /* those that directory_each_stream() has yet to visit */
    struct load *loads;
    size_t load_count;
    uint64_t news_count; /* of streams, from etcd */
    unsigned call_count;

    /* Both by the name of a pattern's key. */
    json_t *patterns;        /* what etcd holds: {"kept", "revision"} */
    json_t *pattern_wishes;  /* whether to keep it, where etcd is yet to say that */
    bool may_write_patterns; /* since etcd may lack one that is in the table */
};

static inline void directory_lock(struct directory *directory)
{
    pthread_mutex_lock(&directory->lock);
}

static inline void directory_unlock(struct directory *directory)
{
    pthread_mutex_unlock(&directory->lock);
}

/* Those below are called with the lock held. */

/* Wakes every core. */
void directory_note_change(struct directory *directory);
void directory_note_stream_change(struct directory *directory, const char *stream);
void directory_note_broker_change(struct directory *directory);

/* Whether etcd belongs to another cluster than the log folder. */
static inline bool directory_is_astray(const struct directory *directory)
{
    return directory->cluster_id != 0 && directory->stored_id != 0 &&
           directory->cluster_id != directory->stored_id;
}

/* members.c */
struct member *members_find(const struct directory *directory, uint64_t identity);
/* The one that is registered under that name, or NULL. */
struct member *members_find_name(const struct directory *directory, const char *name);
void members_take(struct directory *directory, const char *name,
                  const struct authority_entry *entry);
/* Forgets those that are neither registered nor answering. */
void members_sweep(struct directory *directory);
struct broker_view members_view(const struct directory *directory, uint64_t identity);
/* Counts a record's replicas in or out of their brokers' loads. */
void members_count(struct directory *directory, const struct stream_record *record, int step);

/* pattern_keys.c */
struct pattern_write {
    char name[2 * NAME_BYTES];
    bool is_kept;
    uint64_t revision;
};

void pattern_keys_take(struct directory *directory, const char *name,
                       const struct authority_entry *entry);
/* Returns false if etcd lacks nothing. */
bool pattern_keys_find_write(struct directory *directory, struct pattern_write *write);

/* records.c */
void records_take(struct directory *directory, const char *stream,
                  const struct authority_entry *entry, bool is_listed);
/* After a listing: etcd holds no stream that records_take() has not been given since that count. */
void records_end_listing(struct directory *directory, uint64_t news_count);
void records_destroy(struct directory *directory);
