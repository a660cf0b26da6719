/*
 * A store keeps a stream, and decides when a batch is safe. There are two kinds behind this
 * interface. The log store writes batches to disk, and a batch is safe once it is synced. The
 * memory store, for passthrough without persist, keeps only the stream's position, and a batch is
 * safe once every receiver has it.
 *
 * Callers read `status`, which changes only inside these calls.
 */
#pragma once

#include "brokerd/common/context.h"
#include "hop/requests.h"
#include "store/reader.h"

struct store_status {
    bool is_loaded; /* until then the rest is empty */
    bool is_known;  /* a zero `id` then means that there is no such stream */
    struct id id;
    struct shape shape; /* holds any of its batches */
    struct content content;
    struct origin origin; /* the newest input */
    struct tag_rest tag_rest;
    struct mark first; /* the oldest message that a receiver can still get */
    struct mark end;   /* how far receivers may count on the stream */
    uint64_t first_ns; /* the times of the messages at `first` and before `end`, or 0 */
    uint64_t last_ns;
    struct span damage;
    struct span loss; /* that, unless another replica may repair it */
    struct stream_limits limits;
    const struct gap_list *gaps;
    const struct abort_reason *abort; /* NULL unless it has ended so */
    bool is_ending;                   /* its end is recorded, and perhaps not yet saved */
    bool has_ended;
    bool has_checksums;
    bool is_readable;  /* a receiver can be served while there is no sender */
    bool has_expired;  /* retention has deleted some of the newest input */
    bool needs_sender; /* the one that was lost: nobody can go on or end it in that one's place */

    /* Watermarks of the open input, as positions. */
    uint64_t written;
    uint64_t synced;          /* on this broker's own disk */
    uint64_t retirable;       /* the store no longer needs the batches before it */
    struct mark committed;    /* the sender may be told that all before it is safe */
    bool has_committed_start; /* its receivers have confirmed all that came before this link */
    bool is_input_open;
    bool is_input_committed;    /* all of it, and the record of its end */
    uint32_t awaited_receivers; /* that must be served before the sender gets credit */

    const struct cursor *cursors;
    uint32_t cursor_count;
    const struct aside_index *asides; /* of a store that has start_aside_job() */
    bool cannot_save;                 /* changes to cursors, for now */
    struct record_location newest;    /* the last batch that can be read back */

    const struct error *shortage; /* why it waits for space, or NULL */
    const struct error *mismatch; /* in a mapped message that it was given, or NULL */
    uint64_t mismatch_position;
};

/* What a store needs to know of the stream's peers. */
struct store_peers {
    bool has_sender;          /* or the last one's input is still closing */
    bool is_sender_comparing; /* its input with the stream */
    bool is_sender_attached;
    bool has_receiver;
    uint32_t served_count; /* receivers */
    bool has_returning_receiver;
    bool all_have_finished;
    bool some_hold_cursors;
    struct mark least_confirmed; /* by any receiver; at UINT64_MAX if there is none */
    uint64_t spared_position;    /* the first that retention must leave for them */
};

struct store_events {
    struct store_peers (*describe_peers)(void *owner);
    bool (*is_attached)(void *owner, const char *receiver);
    void (*tell_sender)(void *owner, const char *news);
    void (*tell_receivers)(void *owner, const char *news);
};

/* How a store can serve one receiver. */
struct receiver_terms {
    bool keeps_cursor;
    bool holds_sender; /* it must get every batch while that is live */
    bool takes_oldest; /* unless it knows its position, it starts at whatever is kept */
};

/* What a cluster allows a store. A broker that stands alone has store_terms_alone. */
struct store_terms {
    bool serves; /* receivers and operators */
    bool takes_sender;
    bool is_in_charge;          /* of retention and of patterns' cursors */
    bool is_short_of_replicas;  /* so changes are not saved for now */
    bool gives_up;              /* an input closes without being committed */
    bool may_be_repaired;       /* another replica may have what is damaged here */
    bool is_kept_for_primary;   /* so broker.retention.total_bytes must leave it */
    uint64_t replicated_change; /* every in-sync replica has saved it */
    uint64_t followed_position; /* the first that a follower still has to copy, or UINT64_MAX */
};

extern const struct store_terms store_terms_alone;

struct store {
    const struct store_kind *kind;
    struct stream_context *stream;
    const struct store_events *events;
    void *owner;
    struct store_terms terms;
    struct store_status status;
    struct error failure;  /* why it takes no sender; -ERROR_AWAY if trying later may help */
    bool is_broken;        /* nor any receiver */
    bool has_no_folder;    /* so it cannot be deleted either */
    bool has_lost_writes;  /* so its failure lasts until the broker is restarted */
    bool must_announce;    /* what it has recovered, once it is loaded */
    bool was_shown;        /* the counter file had the stream before this store was made */
    struct error deletion; /* how the last one went */
    struct error removal;  /* has a code if it is absent because retention has removed it */
    char hold[3 * NAME_BYTES + 128]; /* which cursor holds retention back, in words; or empty */
};

/*
 * The operations of one kind of store. Those that return a uint64_t make a change, and return its
 * number for has_saved(). Those that are marked "optional" may be NULL, and have a wrapper below.
 */
struct store_kind {
    /* The broker pulls each payload and appends it. Otherwise it only passes offers on. */
    bool takes_payload;
    enum stall commit_stall; /* what a commit waits for */

    /* These need no store. list_streams() blocks, and returns -errno. */
    int (*list_streams)(const struct broker_context *broker,
                        void (*visit)(const char *name, void *context), void *context);
    uint64_t (*input_cost)(const struct conf *conf, const struct shape *shape);
    uint64_t (*reader_cost)(const struct shape *shape, uint64_t window_bytes);

    /* `common` has its first five fields and `was_shown` set. The store starts to load. */
    int (*create)(struct store **out, const struct store *common, struct error *err);
    void (*destroy)(struct store *store);

    /* Each turn of the stream: first, after the receivers' part, and last. */
    void (*begin_turn)(struct store *store);
    void (*follow_receivers)(struct store *store); /* optional */
    void (*end_turn)(struct store *store);

    /* Refuses a peer that it cannot serve. */
    int (*admit)(const struct store *store, const struct hello *hello, struct error *err);
    struct receiver_terms (*terms_for)(const struct hello *hello);
    /* Optional. For the open input's sender, or a receiver; with no `loss` if that has it all. */
    void (*on_peer_left)(struct store *store, const struct link *link, const struct error *loss);

    /* An input's life, in this order. One input is open at a time. */
    void (*expect_sender)(struct store *store);
    /* Returns 1 once the status is fit to be told to this sender, and 0 until then. */
    int (*take_sender)(struct store *store, const struct hello *hello, struct error *err);
    int (*open_input)(struct store *store, const struct log_input *input, const struct hello *hello,
                      struct error *err);
    void (*on_first_credit)(struct store *store);                       /* optional */
    void (*on_offered)(struct store *store, const struct batch *batch); /* optional */
    void (*append)(struct store *store, struct log_entry *entry);       /* with `takes_payload` */
    void (*on_retired)(struct store *store, const struct batch *batch); /* optional */
    /* All of it has come. Call it each turn from then on. `abort` may be NULL. */
    void (*finish_input)(struct store *store, bool keeps_open, const struct abort_reason *abort);
    /* The sender has gone, knowing of its success or not. Call it until it returns true. */
    bool (*close_input)(struct store *store, bool was_heard);
    /* Gives the error, if any, for which the sender must leave now. */
    int (*check_input)(const struct store *store, struct error *err);

    /* Changes to the stream as a whole. All that was appended must be committed. */
    uint64_t (*add_gap)(struct store *store, struct mark mark);
    /* Counts an input that was cut short as finished, so that any sender may append. Only a
     * store that `is_readable` has it. */
    uint64_t (*give_up_input)(struct store *store);
    uint64_t (*end)(struct store *store, const struct abort_reason *abort);
    /* Optional. The sender is sent away for `why`. Returns true if that has aborted the stream. */
    bool (*abandon_input)(struct store *store, const struct abort_reason *abort,
                          const struct error *why);
    /* Only a store that `is_readable` has it. */
    uint64_t (*set_limits)(struct store *store, const struct stream_limits *limits);
    bool (*has_saved)(const struct store *store, uint64_t change);

    /* Gives -ESTALE, with the remedy, for a position before the first. */
    int (*refuse_position)(const struct store *store, uint64_t position, struct error *err);
    /* Returns 1, or 0 if nothing can be read back. */
    int (*open_reader)(struct store *store, struct log_reader *reader, uint64_t window_bytes,
                       enum sharing sharing, struct error *err);

    /* These are needed only where admit() and terms_for() allow a position or a cursor. */
    void (*seek)(struct store *store, struct log_seek *seek, uint64_t position);
    void (*seek_time)(struct store *store, struct log_seek *seek, uint64_t time_ns);
    void (*put_cursor)(struct store *store, const struct cursor *cursor);
    uint64_t (*drop_cursor)(struct store *store, const char *name);
    uint64_t (*save_cursors)(struct store *store);
    bool (*holds_retention)(const struct store *store, const struct cursor *cursor);
    /* Needed only where admit() allows a member of a group. The stream must exist. */
    void (*start_aside_job)(struct store *store, struct aside_job *job);

    /* Fills in what an operator is told of how the stream is kept. */
    void (*describe)(const struct store *store, struct stream_status *status);
    /* Hurries its work, and returns whether it may be deleted. */
    bool (*prepare_deletion)(struct store *store);
    /* It must have no peer. It counts as not loaded until that is over. */
    void (*delete_stream)(struct store *store);

    /* Optional. For a stream that has peers, but has been idle for a while. */
    void (*rest)(struct store *store);
    /* For a stream with no peer. Hurries its work, and returns whether it may be destroyed. */
    bool (*prepare_unloading)(struct store *store);
    /* Optional, after that. Returns true if retention wants it deleted in place of destroyed. */
    bool (*begin_removal)(struct store *store);
    /* Whether the counter file should go on showing the stream. */
    bool (*is_worth_showing)(const struct store *store);
};

static inline struct store_peers store_ask_peers(const struct store *store)
{
    return store->events->describe_peers(store->owner);
}

static inline void store_follow_receivers(struct store *store)
{
    if (store->kind->follow_receivers != NULL)
        store->kind->follow_receivers(store);
}

static inline void store_on_peer_left(struct store *store, const struct link *link,
                                      const struct error *loss)
{
    if (store->kind->on_peer_left != NULL)
        store->kind->on_peer_left(store, link, loss);
}

static inline void store_on_first_credit(struct store *store)
{
    if (store->kind->on_first_credit != NULL)
        store->kind->on_first_credit(store);
}

static inline void store_on_offered(struct store *store, const struct batch *batch)
{
    if (store->kind->on_offered != NULL)
        store->kind->on_offered(store, batch);
}

static inline void store_on_retired(struct store *store, const struct batch *batch)
{
    if (store->kind->on_retired != NULL)
        store->kind->on_retired(store, batch);
}

static inline bool store_abandon_input(struct store *store, const struct abort_reason *abort,
                                       const struct error *why)
{
    return store->kind->abandon_input != NULL && store->kind->abandon_input(store, abort, why);
}

static inline void store_rest(struct store *store)
{
    if (store->kind->rest != NULL)
        store->kind->rest(store);
}

static inline bool store_begin_removal(struct store *store)
{
    return store->kind->begin_removal != NULL && store->kind->begin_removal(store);
}

/* The welcome for a peer of this stream. */
struct welcome store_welcome(const struct store *store);
const struct cursor *store_find_cursor(const struct store *store, const char *name);
/* Lets the name of a stream that retention has removed count as new. */
void store_forget_removal(struct store *store);
int store_check_room_for_cursor(const struct store *store, struct error *err);
/* Refuses a receiver.from that lies past the end. */
int store_check_position(const struct store *store, uint64_t position, struct error *err);
/* As the kind's operations of these names, with a line in the broker's diagnostics. */
uint64_t store_add_gap(struct store *store, struct mark mark);
uint64_t store_end(struct store *store, const struct abort_reason *abort);

/* For an error of the log's. What the disk did can pass, and what the log holds cannot. */
int store_judge_error(struct error *err);
/* The same for a read, where damage can pass if another replica is sound. */
int store_judge_read_error(const struct store *store, struct error *err);
