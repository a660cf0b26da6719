/*
 * Tells one history of a stream from another. A batch that is sent again has the same bytes, but
 * its new primary gives it another time. So whoever has a message that was called durable, in a log
 * or in an output, must have it with the same time.
 */
#include "daemon/allocate.h"
#include "sim/cluster.h"

static uint64_t *time_at(struct sim_times *times, uint64_t position)
{
    if (position >= times->count) {
        uint64_t count = 2 * position + 1;
        times->items = reallocate(times->items, count, sizeof(*times->items));
        memset(times->items + times->count, 0, (count - times->count) * sizeof(*times->items));
        times->count = count;
    }
    return &times->items[position];
}

void sim_times_clear(struct sim_times *times)
{
    free(times->items);
    *times = (struct sim_times){ 0 };
}

/* The first to be asked sets it. A record whose stamp was damaged has no time, nor have its copies.
 */
static bool agrees(struct sim_stream *stream, uint64_t position, uint64_t time_ns)
{
    uint64_t *known_ns = time_at(&stream->promise.times, position);
    if (*known_ns == 0)
        *known_ns = time_ns;
    return (time_ns == 0 && stream->has_flipped_record) || *known_ns == time_ns;
}

void sim_times_note_stored(struct sim_log *log, const struct batch *batch)
{
    for (uint64_t position = batch->mark.position; position < batch->end.position; position++)
        *time_at(&log->times, position) = batch->time_ns;
    log->agreed = min_u64(log->agreed, batch->mark.position);
}

void sim_times_check_log(struct sim_log *log, uint64_t end)
{
    log->agreed = max_u64(log->agreed, log->survivor.first.position);
    for (; log->agreed < min_u64(end, log->survivor.end.position); log->agreed++)
        if (!agrees(log->stream, log->agreed, *time_at(&log->times, log->agreed)))
            sim_fail(log->server->sim,
                     "b%td has another message at position %" PRIu64
                     " of %s than was called durable",
                     log->server - log->server->sim->servers, log->agreed, log->stream->name);
}

/* A batch has the time of its first message, but one that a member gets may not. */
void sim_times_check_output(struct sim_node *receiver, const struct batch *batch)
{
    if (batch->time_ns != 0 && !conf_is_member(&receiver->conf.receiver) &&
        receiver->stream->promise.void_before == 0 &&
        !agrees(receiver->stream, batch->mark.position, batch->time_ns))
        sim_fail(receiver->sim, "receivers of %s disagree at position %" PRIu64,
                 receiver->stream->name, batch->mark.position);
}
