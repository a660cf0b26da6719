/* A slot receives one of a pattern's streams: it opens the output, and runs a receiver on it. */
#pragma once

#include "client/receiver/receiver.h"
#include "client/watcher.h"
#include "sinkd/template.h"

struct slot {
    struct list node; /* its owner's */
    void *subject;    /* likewise */
    bool is_done;     /* so the next two are final, and it may be destroyed */
    struct error outcome;
    struct receiver_standing standing; /* as slot_look() last found it */
    uint64_t began_ns;
    uint64_t moved_ns; /* when it was last seen to move */
    bool is_stopping;

    const struct conf *conf; /* with the pattern */
    struct task *wake;
    struct expansion expansion;
    struct receiver_setup setup;
    struct job preparation;
    struct receiver *receiver; /* NULL until the output is open */
};

/* `setup` has no output. `wake` is deferred once the slot is done. */
struct slot *slot_start(const struct receiver_setup *setup, const struct watcher *watcher,
                        const char *stream, struct task *wake);
void slot_look(struct slot *slot);
void slot_stop(struct slot *slot);
/* Stops it without a word of failure. */
void slot_pause(struct slot *slot);
void slot_destroy(struct slot *slot);
