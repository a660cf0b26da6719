/*
 * A client is a sender or a receiver. Whoever runs one gives it a host, and hears of its outcome
 * there. A client says what happens, failures too, in diagnostics as it goes.
 */
#pragma once

#include "stats/stats.h"
#include "transport/transport.h"

struct client_host {
    struct core *core;
    const struct conf *conf;
    struct stats *stats;
    transport_finder_fn *find_transport;
    uint64_t unix_offset_ns; /* added to the core's time, it gives one that other hosts share */
    /*
     * The client has nothing in flight any more, and may be destroyed once this has returned. The
     * outcome's code is 0 for a success, or else one of these kinds, negated:
     *
     *   ERROR_CONFLICT    the settings do not fit the broker's, the stream or the output
     *   ERROR_AWAY        pipeline.reconnect_timeout has passed without a link that worked
     *   ERROR_STOPPED     it was stopped before the end
     *   ERROR_INCOMPLETE  a receiver has written out all that there is, with a gap or an abort
     *   ERROR_REFUSED     any other failure: the broker's, the input's or the output's
     */
    void (*on_done)(void *owner, const struct error *outcome);
    void *owner;
};

/* The outcome of a client that fails for that reason. */
static inline struct error client_outcome(const struct error *why)
{
    struct error outcome = *why;
    if (why->code != -ERROR_CONFLICT && why->code != -ERROR_AWAY && why->code != -ERROR_STOPPED)
        outcome.code = -ERROR_REFUSED;
    return outcome;
}
