/* A stream in the broker: its sender, its log and its receivers. It exists while any of them does.
 */
#pragma once

#include "brokerd/broker.h"
#include "brokerd/route.h"
#include "hop/stall.h"

enum stream_phase {
    STREAM_LOADING, /* looking for it in the log folder */
    STREAM_WAITING, /* for a sender */
    STREAM_OPENING, /* making its log */
    STREAM_FLOWING,
    STREAM_SETTLING, /* the sender has gone, and the log is finishing */
    STREAM_SETTLED,  /* nothing will be added */
};

struct stream {
    struct list node;
    struct broker *broker;
    char name[NAME_BYTES];
    enum stream_phase phase;
    struct task pump;
    struct counters *counters;
    struct stall_watch stall;
    struct strategy strategy;
    bool persists;
    uint64_t charged_bytes;
    uint64_t pinned_bytes;

    struct link *sender;
    struct id id;
    struct shape shape;
    uint64_t total_bytes; /* as far as anyone knows, or SIZE_UNKNOWN */
    bool has_checksums;
    char source[ADDRESS_TEXT_BYTES]; /* where the sender lets receivers pull */
    struct log *log;
    struct route route;
    struct error failure; /* why it will never reach its end */

    struct list feeds;
    uint32_t feed_count;
    uint32_t finished_feed_count; /* that took the whole stream, and have left */
};

int stream_create(struct stream **out, struct broker *broker, const char *name, struct error *err);
int stream_add_sender(struct stream *stream, struct link *link, struct error *err);
/* Sends the sender away. Receivers get what is durable, and then the same reason. */
void stream_fail(struct stream *stream, const struct error *why);
/* Has a peer print trouble that does not end its own link. */
void stream_tell(const struct stream *stream, struct link *link, const struct error *news);

/* Takes memory from the broker's budget, until stream_refund() or the stream's end. */
int stream_charge(struct stream *stream, uint64_t bytes, const char *what, struct error *err);
void stream_refund(struct stream *stream, uint64_t bytes);

struct welcome stream_welcome(const struct stream *stream);
/* Whether the end is safe to pass on; `end` is then the mark that it lies at. */
bool stream_has_ended(const struct stream *stream, struct mark *end);

static inline void stream_wake(struct stream *stream)
{
    task_defer(stream->broker->core, &stream->pump);
}

static inline bool stream_passes_through(const struct stream *stream)
{
    return stream->strategy.source == SOURCE_SENDER;
}
