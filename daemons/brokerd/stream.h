/* A stream in the broker: its sender, its log and its receivers. It exists while it has work. */
#pragma once

#include "brokerd/broker.h"
#include "brokerd/gauges.h"
#include "brokerd/inflow.h"
#include "brokerd/retention.h"
#include "brokerd/route.h"
#include "brokerd/unlogged.h"
#include "hop/stall.h"

struct stream {
    struct list node;
    struct broker *broker;
    char name[NAME_BYTES];
    uint32_t name_hash;
    struct task pump;
    struct counters *counters;
    struct gauges gauges;
    struct stall_watch stall;
    struct strategy strategy;
    uint64_t charged_bytes;
    bool is_over_budget; /* by its last request, even if no other stream took anything */
    uint64_t pinned_bytes;

    struct folder folder;
    struct log *log;          /* NULL where nothing is persisted */
    struct unlogged unlogged; /* in its place */
    struct retention retention;
    bool has_loaded;
    bool must_announce;
    bool is_short_of_space;
    struct error deletion; /* how the last one went */
    struct error failure;  /* why it takes no sender; -ERROR_AWAY if trying later may help */
    bool is_broken;        /* nor any receiver */
    bool has_lost_writes;  /* so its failure lasts until the broker is restarted */

    struct list lobby;
    struct list requests;
    struct inflow inflow;
    struct route route;
    struct list feeds;
    uint32_t feed_count;
};

/* Where a stream stands, whether or not it has a log. */
struct standing {
    struct id id;       /* zero while there is no such stream */
    struct shape shape; /* holds any of its batches */
    struct mark first;
    struct mark end; /* durable, or else passed on */
    struct origin origin;
    bool has_ended;
    struct span damage;
    struct content content;
    const struct abort_reason *abort; /* NULL unless it has ended so */
    const struct gap_list *gaps;
};

int stream_create(struct stream **out, struct broker *broker, const char *name, struct error *err);
struct standing stream_standing(const struct stream *stream);
struct welcome stream_welcome(const struct stream *stream);
/* The stream's size in bytes, as far as anyone knows, or SIZE_UNKNOWN. */
uint64_t stream_total_bytes(const struct stream *stream);

/* Has a peer print trouble that does not end its own link. */
void stream_tell(const struct stream *stream, struct link *link, const char *news);
/* Tells a peer the cause of a stall, if it is not the one in `*told`. */
void stream_tell_stall(const struct stream *stream, struct link *link, enum stall *told);

/* Takes memory from the broker's budget, until stream_refund(). */
int stream_charge(struct stream *stream, uint64_t bytes, const char *what, struct error *err);
void stream_refund(struct stream *stream, uint64_t bytes);

/* Each of these returns a number for stream_has_saved(). All that was received must be durable. */
uint64_t stream_add_gap(struct stream *stream, struct mark mark);
/* With a reason, it is aborted. */
uint64_t stream_end(struct stream *stream, const struct abort_reason *reason);

static inline bool stream_has_saved(const struct stream *stream, uint64_t change)
{
    return stream->log == NULL || log_has_saved(stream->log, change);
}

/* It must have no peer and an idle log. It counts as not loaded until that is over. */
void stream_delete(struct stream *stream);

static inline void stream_wake(struct stream *stream)
{
    task_defer(stream->broker->core, &stream->pump);
}

static inline bool stream_is_loaded(const struct stream *stream)
{
    return stream->log == NULL || stream->has_loaded;
}

static inline bool stream_passes_through(const struct stream *stream)
{
    return stream->strategy.source == SOURCE_SENDER;
}

/* The link of the sender whose batches the route takes, or NULL. */
static inline struct link *stream_sender(const struct stream *stream)
{
    return stream->inflow.phase == INFLOW_FLOWING ? stream->inflow.link : NULL;
}
