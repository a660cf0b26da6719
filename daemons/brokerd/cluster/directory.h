/*
 * The directory is what this broker knows of its cluster: the brokers, which of them answer, and
 * every stream's record. It follows etcd, and may lag behind it. All cores share it, off the data
 * path, and each is woken when it changes. A broker is named by its log folder's identity.
 */
#pragma once

#include "base/name.h"
#include "base/stream_record.h"
#include "cluster/authority.h"
#include "cluster/keys.h"
#include "hop/rail.h"

struct directory;
struct pattern;

struct directory_setup {
    struct authority *authority; /* which outlasts the directory's cores */
    const char *name;
    const char *host;    /* the same for all brokers of one machine, and for no others */
    uint64_t identity;   /* of the log folder */
    bool encrypts;       /* on one of the transports that it advertises */
    uint64_t cluster_id; /* that the folder carries, or 0 if it has never joined one */
    /*
     * Makes a folder that carries no cluster's id carry this one, durably. It runs on a helper
     * thread, before the broker registers. May be NULL.
     */
    int (*keep_cluster_id)(void *owner, uint64_t id, struct error *err);
    /*
     * This broker cannot be in the cluster, and why has been reported. The owner stops every core,
     * and the first then ends with EXIT_FAILURE. It is called on that core, at most once.
     */
    void (*on_refused)(void *owner);
    void *owner;
};

/* Before any core's broker starts. It copies the texts, and calls nothing yet. */
struct directory *directory_create(const struct directory_setup *setup);
/*
 * On the first core, once its broker has started and listens: begins to watch and to register. The
 * addresses are those that others are to dial, each with its scheme and in numbers, with commas
 * between. That core's broker_stop() stops the authority.
 */
void directory_start(struct directory *directory, const char *addresses);
/* After every core's broker has been destroyed, and the authority has stopped. */
void directory_destroy(struct directory *directory);

/* How a broker looks from here. This broker is always up. */
struct broker_view {
    char name[NAME_BYTES]; /* for one that is gone, words that say so */
    bool is_gone;          /* no broker is registered with this identity */
    bool is_up;            /* it answers, or has not yet been tried */
    bool has_answered;     /* so it is known to be up */
    uint64_t down_ns;      /* since when it has not, on the cores' clock */
    bool has_etcd;         /* as it last said */
    bool is_draining;
};

#define NEVER_SETTLED UINT64_MAX

struct stream_view {
    /* The newest that this broker has heard of, from etcd, a peer or a log. */
    struct stream_record record;
    /* What etcd was last seen to hold. It differs if that news is late, or etcd has lost changes.
     */
    struct stream_record stored;
    uint64_t revision;        /* of that, for a swap */
    uint64_t own_epoch;       /* the last that this process has begun, or 0 */
    uint64_t settled_version; /* see directory_note_settled(); 0 if that was never called */
    /* It began its epoch while it seemed down, and so counts as down only from then on. */
    bool is_primary_unseen;
    struct broker_view replicas[REPLICAS_MAX]; /* those of `record` */
};

uint64_t directory_identity(const struct directory *directory);
/* It has read etcd once, and this broker is registered there. Until then a broker serves nobody. */
bool directory_is_ready(struct directory *directory);
/* Gives ERROR_AWAY, and why, while etcd does not answer or the directory is not ready. */
int directory_check_etcd(struct directory *directory, struct error *err);
/* Grows whenever any answer here may have changed. It takes no lock. */
uint64_t directory_changes(struct directory *directory);

#define STREAM_FILTER_BITS 8192

/* A set of streams, by their names' hashes. It also has some that were not put in. */
struct stream_filter {
    uint64_t words[STREAM_FILTER_BITS / 64];
};

static inline bool stream_filter_has(const struct stream_filter *filter, uint32_t name_hash)
{
    return (filter->words[name_hash % STREAM_FILTER_BITS / 64] >> name_hash % 64 & 1) != 0;
}

/* Gives the streams that the changes after `*seen` may concern, and moves that past them. */
struct stream_filter directory_take_changes(struct directory *directory, uint64_t *seen);

void directory_view(struct directory *directory, const char *stream, struct stream_view *view);
/*
 * Takes a valid record from a peer or a log, if it follows the one that is known. With `overrides`
 * it is also taken if neither follows the other.
 */
void directory_learn(struct directory *directory, const char *stream,
                     const struct stream_record *record, bool overrides);
void directory_note_own_epoch(struct directory *directory, const char *stream, uint64_t epoch);
/* The version of the record under which the copy here leaves a primary nothing to do, if any. */
void directory_note_settled(struct directory *directory, const char *stream, uint64_t version);
/* A stream has gained a sender here, or lost it. */
void directory_note_sender(struct directory *directory, bool has_come);
/* Whether this broker's log folder holds that stream. */
void directory_note_copy(struct directory *directory, const char *stream, bool has_copy);

/*
 * Visits the streams that have a record, a tombstone or a copy here, in any order. It holds no lock
 * meanwhile. Unless `is_full`, it visits only those whose own record or copy has changed since the
 * last such call.
 */
void directory_each_stream(struct directory *directory, bool is_full,
                           void (*visit)(const char *stream, const struct stream_view *view,
                                         bool has_copy, void *context),
                           void *context);
/* Grows whenever a broker's view changes. It takes no lock. */
uint64_t directory_broker_changes(struct directory *directory);

/* Visits every broker, this one too, with the lock held. */
void directory_each_broker(struct directory *directory,
                           void (*visit)(const struct broker_entry *entry,
                                         const struct broker_view *view, void *context),
                           void *context);
/* This broker, unless it has lost etcd and another that is up has not. */
uint64_t directory_find_informed(struct directory *directory);

/* Has etcd keep a pattern, or drop it, as soon as it can. Every broker's table follows etcd. */
void directory_put_pattern(struct directory *directory, const struct pattern *pattern,
                           bool is_kept);
/* Whether etcd is known to say so. */
bool directory_has_pattern(struct directory *directory, const struct pattern *pattern,
                           bool is_kept);

/* Gives -ENOENT for a name that no broker has. */
int directory_find_broker(struct directory *directory, const char *name, uint64_t *identity,
                          struct error *err);
/* A broker's addresses, as a client's redirect takes them. Returns false if it is gone. */
bool directory_addresses(struct directory *directory, uint64_t broker, char *text, size_t size);
/* Those of so many others, with spaces between brokers. The ones that are up go first. */
void directory_other_addresses(struct directory *directory, unsigned most, char *text, size_t size);
/* The rails to another broker, in numbers. It does not block. */
int directory_plan(struct directory *directory, uint64_t broker, struct rail_plan *plan,
                   struct error *err);

/*
 * Chooses a broker for one more replica of a record, or gives 0. It is known to answer, is not
 * draining, and is no replica yet. One on another host than the replicas that are up goes first,
 * and then the least loaded: by open streams as a primary for the first replica, and by all
 * replicas for the rest. Choices that are not yet in etcd count too, so that a burst of new streams
 * is spread. With `is_trial` the choice is not counted.
 */
uint64_t directory_choose(struct directory *directory, const struct stream_record *record,
                          bool is_trial);

/* One attempt at etcd, from a core. By its end the directory has taken what etcd answered. */
struct record_call {
    struct core *core; /* the owner sets these two */
    struct task *wake; /* deferred at its end */
    bool is_running;
    struct error error; /* with a code, a swap may yet be made */

    /* The directory's. */
    struct directory *directory;
    char stream[NAME_BYTES];
    char *value;
    uint64_t listings; /* these two as they were when it began */
    uint64_t news_count;
    struct authority_call call;
};

void directory_read(struct directory *directory, struct record_call *call, const char *stream);
/* `revision` is that of the view which the record was made from. */
void directory_swap(struct directory *directory, struct record_call *call, const char *stream,
                    const struct stream_record *record, uint64_t revision);
