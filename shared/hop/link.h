/*
 * A link is one hop's session between two daemons. It dials or is accepted, shakes hands, keeps
 * its channels alive with heartbeats, and packs frames into messages. Control frames go in order on
 * the first channel of the first rail, and pulls go on any channel of any.
 *
 * However it ends, it ends in on_closed, once no hardware can touch memory on its behalf.
 */
#pragma once

#include "hop/rail.h"

#define LINK_OUTBOX_BYTES 12288

struct link_events {
    /* The accepting side answers this, now or later, with link_welcome() or link_part(). */
    void (*on_hello)(struct link *link, const struct hello *hello);
    void (*on_welcome)(struct link *link, const struct welcome *welcome);
    /* A frame between roles. An error ends the link. May be NULL. */
    int (*on_frame)(struct link *link, const struct frame *frame, struct error *err);
    /* `why` has no code if both sides were done. The link is freed when this returns. */
    void (*on_closed)(struct link *link, const struct error *why);
};

/* The caller sets `source`, `buffer` and `pull.data`, and keeps it until on_pulled or on_closed. */
struct link_pull {
    struct locator source;
    const struct buffer *buffer;
    struct pull pull;
    struct list node;
};

/* The outlet or inlet on a link. Any handler but on_closed may be NULL. */
struct flow {
    int (*on_frame)(struct flow *flow, const struct frame *frame, struct error *err);
    /* Writes what it has to send. It is asked again for as long as it writes something. */
    void (*fill)(struct flow *flow, struct frame_writer *writer);
    void (*on_pulled)(struct flow *flow, struct link_pull *pull);
    void (*on_closed)(struct flow *flow);
};

enum link_state {
    LINK_DIALING,
    LINK_HELLO,
    LINK_PROVING,
    LINK_DECIDING, /* the hello has been heard, and not answered */
    LINK_OPEN,
    LINK_PARTING, /* our last frame is on its way, and the peer will close */
    LINK_CLOSING,
};

enum link_ending {
    ENDING_LOST,
    ENDING_NEVER_CONNECTED,
    ENDING_BY_PEER,
    ENDING_BY_US,
};

struct link {
    struct core *core;
    const struct transport *transport;
    const struct pipeline_conf *conf;
    struct stats *stats;
    const struct link_events *events;
    void *owner;
    struct flow *flow;
    struct flow *side_flow; /* or NULL. It only fills what room that one leaves */
    enum link_state state;
    struct list node; /* in the acceptor that accepted it */
    struct address peer;
    struct greeting greeting;
    struct hello hello;
    struct id challenge;
    struct keyring *keyring; /* or NULL */
    /* That of every rail and channel: a caller's from the start, a listener's once it is proved. */
    struct key key;
    bool is_introduced;  /* the hello has been sent or heard, with the proofs if there is a key */
    bool passes_notices; /* to on_frame, in place of printing them */
    uint32_t peer_features;
    struct rail *rails[RAILS_MAX];
    unsigned rail_count; /* 1 until it is open */

    struct exports *exports;    /* what the peer may pull, or NULL */
    const struct pool *landing; /* where our pulls land, or NULL */
    struct task *puller;
    struct list orphans; /* pulls whose rail has gone */
    struct task resume;
    uint64_t untold_bytes;
    bool is_landing_wanted;
    bool tally_is_due;

    bool dials;
    uid_t caller_user;      /* on a listener's side, or USER_UNKNOWN */
    uid_t listener_user;    /* where trust is by user */
    unsigned first_rail;    /* of the plan's */
    uint32_t skipped_rails; /* a bit for each of the plan's that it does without */
    const struct rail_plan *plan;
    uint64_t opened_ns; /* or 0 */
    uint64_t deadline_ns;
    uint64_t answer_due_ns; /* FOREVER, unless the listener must be heard from by then */
    bool waits_once_asked;  /* that limit ends with `has_asked` */
    bool has_asked;         /* a caller's hello may have been acted on */
    uint64_t heartbeat_ns;
    uint64_t next_heartbeat_ns;

    struct timer timer;
    uint64_t probes_sent;
    uint64_t probes_answered;
    struct task *prober;

    struct task flush;
    struct task give_up;
    uint8_t outbox[LINK_OUTBOX_BYTES];
    size_t outbox_bytes;
    bool farewell_sent;
    enum link_ending ending;
    struct error why;
    uint64_t mismatch_position;       /* of the message, if `why` is ERROR_MISMATCH */
    char redirect[DIRECT_TEXT_BYTES]; /* where the listener has sent the caller, or empty */
    char brokers[DIRECT_TEXT_BYTES];  /* the last FRAME_BROKERS, or empty */
};

struct link_setup {
    struct core *core;
    const struct pipeline_conf *conf;
    const struct link_events *events;
    void *owner;
    struct stats *stats;     /* where its channels are counted, or NULL */
    struct keyring *keyring; /* in place of the configuration's, or NULL */
};

/*
 * Makes one attempt, over the plan's rail `first`. The plan must outlast the link. The link fills
 * in what the hello says of the features, the timeout, the key and the rails; 0 channels are one on
 * each rail. Both give NULL when memory has run out, and the arrival is then rejected.
 */
struct link *link_dial(const struct link_setup *setup, const struct rail_plan *plan, unsigned first,
                       const struct hello *hello);
struct link *link_accept(const struct link_setup *setup, struct arrival *arrival);
/*
 * For a caller that has others to ask: the link ends in -ETIMEDOUT unless the listener answers that
 * soon. With `waits_once_asked`, it is not cut short once the hello may have been acted on.
 */
void link_limit_wait(struct link *link, uint64_t wait_ns, bool waits_once_asked);
/*
 * Limits that wait if another rail is worth a try. `silences` counts the attempts just before this
 * one that timed out. Returns whether it has.
 */
bool link_limit_wait_for_rail(struct link *link, unsigned silences, bool waits_once_asked);
/* Adds a further channel to an accepted link, or rejects it. */
void link_join(struct link *link, struct arrival *arrival, const struct greeting *greeting);

/* Takes over an accepted link. */
void link_adopt(struct link *link, const struct link_events *events, void *owner);
/* An unanswered hello costs its link after peer_timeout, unless this is called. */
void link_keep_waiting(struct link *link);
void link_welcome(struct link *link, struct welcome welcome);

/* Ends the link and tells the peer why; with NULL, that all went well. Later calls do nothing. */
void link_part(struct link *link, const struct error *why);
/*
 * Answers a hello by sending the peer to another broker, at these addresses, in numbers and with
 * commas between. The link ends in ERROR_REJOIN, or in ERROR_CONFLICT for a peer that is too old.
 */
void link_redirect(struct link *link, const char *addresses);
/* Ends the link at once, without a word to the peer. */
void link_close(struct link *link, const struct error *why);
/* Closes it from a task, for want of memory. Until then it sends nothing that is queued. */
void link_lack_memory(struct link *link);
/* In on_closed: puts in words why a link ended too soon. `peer` is such as "the broker". */
void link_explain(const struct link *link, const struct error *why, const char *peer,
                  struct error *out);

struct peer_text {
    char text[HOST_BYTES + 128];
};

/* Who has called, for the record: an address, with the user and the key where those are known. */
struct peer_text link_caller(const struct link *link);

/*
 * The key that a sender takes, beside its own, from the direct links of receivers that have
 * another. Either end of the sender's link can make it. It is worth nothing at a broker, and those
 * who only read have their own, so that they cannot pose as the sender to the others.
 */
int link_make_direct_key(const struct link *sender, bool only_reads, struct key *key,
                         struct error *err);
/* Encrypts a key, or decrypts it, for the one time that a link with a key may carry one. */
int link_seal_key(const struct link *link, uint8_t bytes[KEY_BYTES], struct error *err);

/* Fails unless the peer's hello or welcome has a feature. `peer` is such as "the broker". */
int link_require(const struct link *link, enum feature feature, const char *peer,
                 struct error *err);

/* Queues a frame between roles. It goes out before anything that the flow has yet to write. */
void link_send(struct link *link, enum frame_type type, const void *body, size_t bytes);
void link_notify(struct link *link, const char *text);
/* Asks the peer for a sign of life. It has come once `probes_answered` reaches the result. */
uint64_t link_probe(struct link *link, struct task *wake);

/* Lets the peer pull the exports, on every rail, until the link has closed. */
void link_export(struct link *link, struct exports *exports);
/* Names the pool that pulls land in. `wake` is deferred when one that had to wait may go. */
void link_land_in(struct link *link, const struct pool *pool, struct task *wake);
/* Registers that pool ahead of the first pull. Returns whether the first rail is ready. */
bool link_prepare(struct link *link);
/* Starts a pull, after shortening `source` if need be. Gives -EAGAIN while no rail can take it. */
int link_pull(struct link *link, struct link_pull *pull, struct error *err);
/* Maps bytes in place of a pull, or gives NULL. They start on a multiple of `alignment`. */
struct mapped_range *link_map(struct link *link, const struct locator *source, uint64_t alignment);

/* The flow has something to write. */
static inline void link_wake(struct link *link)
{
    task_defer(link->core, &link->flush);
}

/* For an ack, which a peer is waiting for, and which should not queue behind others' payload. */
static inline void link_wake_first(struct link *link)
{
    if (!list_is_linked(&link->give_up.node))
        task_hurry(link->core, &link->flush);
}

static inline bool link_is_open(const struct link *link)
{
    return link != NULL && link->state == LINK_OPEN;
}

/* The first channel of an open link. */
static inline struct channel *link_channel(const struct link *link)
{
    return rail_channel(link->rails[0]);
}

/* Whether the first rail's peer has been told of all that it may pull. */
static inline bool link_has_announced(const struct link *link)
{
    return !export_view_has_news(&link->rails[0]->view);
}
