/*
 * A watcher learns from the broker of every stream that matches the pattern in pipeline.stream,
 * present and future. After each new link the broker tells of all again, so none is missed. The
 * watcher keeps a record of each, by which its owner can tell what has changed.
 */
#pragma once

#include "client/client.h"
#include "client/dialer.h"
#include "hop/patterns.h"

/* The start of the owner's record of one stream. The rest of that starts as zeros. */
struct watched {
    char name[NAME_BYTES];
    struct list node;
    struct news news; /* the latest, with the last identity that was known */
    uint64_t link_number;
};

struct watcher;

struct watcher_events {
    /*
     * `before` has NEWS_NONE for a new record. The owner drops a record once it has had its last
     * news and is of no more use, and clears `was_reopened` once it has acted on that. One that a
     * new link does not mention counts as finished.
     */
    void (*on_news)(struct watcher *watcher, struct watched *stream, const struct news *before);
    /* It has become current, or has lost its link. */
    void (*on_link_changed)(struct watcher *watcher);
};

struct watcher_setup {
    struct client_host host; /* whose outcome is never a success */
    const struct destination *broker;
    const struct watcher_events *events;
    size_t record_bytes;
    /* So the broker keeps the pattern for receiver.name, and leaves out what that has finished. */
    bool keeps_cursors;
};

struct watcher {
    struct watcher_setup setup;
    struct list streams;
    bool is_current;            /* its link has told of every stream that existed */
    uint64_t unreachable_count; /* of a cluster's streams that match, as last told */
    bool broker_persists;

    void *index; /* of the streams, for tsearch() */
    struct task pump;
    struct dialer dialer;
    struct hello hello;
    struct link *link; /* NULL between links */
    uint64_t link_number;
    struct error outcome; /* has a code once it is leaving */
    bool is_done;
};

/* It runs on the host's core until that hears its outcome. */
void watcher_start(struct watcher *watcher, const struct watcher_setup *setup);
void watcher_stop(struct watcher *watcher);
/* Frees the records that are left. */
void watcher_destroy(struct watcher *watcher);
void watcher_drop(struct watcher *watcher, struct watched *stream);

/* Whether the name has passed to another stream. */
static inline bool watched_is_replaced(const struct watched *stream, const struct news *before)
{
    return !id_is_zero(before->id) && !id_is_zero(stream->news.id) &&
           !id_equal(before->id, stream->news.id);
}
