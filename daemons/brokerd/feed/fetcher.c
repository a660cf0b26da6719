#include "brokerd/feed/fetcher.h"

#include <stdlib.h>

#include "daemon/allocate.h"

static struct live_batch **slot_at(const struct fetcher *fetcher, uint64_t count)
{
    return &fetcher->references[count % fetcher->sizing->references_max];
}

/* The oldest referenced batch that is not wholly used, or NULL. */
static struct live_batch *first_unused(const struct fetcher *fetcher)
{
    return fetcher->used_count == fetcher->taken_count ? NULL
                                                       : *slot_at(fetcher, fetcher->used_count);
}

void fetcher_init(struct fetcher *fetcher, struct queue *queue, const struct feed_sizing *sizing)
{
    *fetcher = (struct fetcher){ .queue = queue, .sizing = sizing };
}

void fetcher_destroy(struct fetcher *fetcher)
{
    fetcher_release(fetcher, UINT64_MAX);
    log_reader_destroy(&fetcher->reader);
    free(fetcher->references);
}

void fetcher_start_at(struct fetcher *fetcher, uint64_t position, const struct log_address *record)
{
    fetcher->claimed = position;
    fetcher->knows_where = record != NULL;
    if (record != NULL)
        fetcher->missed_at = *record;
    fetcher->has_missed = position < fetcher->queue->retired.position;
}

int fetcher_open_reader(struct fetcher *fetcher, enum sharing sharing, struct error *err)
{
    struct store *store = fetcher->queue->store;
    int status = store->kind->open_reader(store, &fetcher->reader, fetcher->sizing->window_bytes,
                                          sharing, err);
    fetcher->has_reader = status > 0;
    return status < 0 ? status : 0;
}

void fetcher_resize(struct fetcher *fetcher)
{
    fetcher->references = reallocate(fetcher->references, fetcher->sizing->references_max,
                                     sizeof(struct live_batch *));
}

/*
 * A reader is always behind, since more becomes durable during each read. So once it is within a
 * window of the live batches the fetcher takes those, and the reader closes the distance.
 */
static bool may_rejoin_at(const struct fetcher *fetcher, const struct batch *batch,
                          struct mark offered)
{
    return fetcher->reader.is_active && first_unused(fetcher) == NULL &&
           batch->mark.offset <= offered.offset + fetcher->sizing->window_bytes;
}

void fetcher_take_live(struct fetcher *fetcher, struct mark offered)
{
    const struct queue *queue = fetcher->queue;
    uint32_t references_max = fetcher->sizing->references_max;
    if (references_max == 0)
        return;
    for (struct live_batch *batch = queue_find(queue, fetcher->claimed); batch != NULL;
         batch = queue_next(queue, batch)) {
        const struct batch *contents = &batch->intake.batch;
        if (fetcher->taken_count - fetcher->released_count == references_max ||
            batch->state < queue->stream->strategy.forward_at ||
            (contents->mark.position > fetcher->claimed &&
             !may_rejoin_at(fetcher, contents, offered)))
            return;
        live_batch_hold(batch);
        *slot_at(fetcher, fetcher->taken_count++) = batch;
        fetcher->claimed = contents->end.position;
        fetcher->has_missed = fetcher->knows_where = false;
    }
}

void fetcher_release(struct fetcher *fetcher, uint64_t position)
{
    for (; fetcher->released_count < fetcher->taken_count; fetcher->released_count++) {
        struct live_batch *batch = *slot_at(fetcher, fetcher->released_count);
        if (batch->intake.batch.end.position > position)
            return;
        live_batch_release(batch);
    }
}

void fetcher_on_retiring(struct fetcher *fetcher, const struct live_batch *batch)
{
    const struct batch *contents = &batch->intake.batch;
    if (fetcher->claimed < contents->mark.position || fetcher->claimed >= contents->end.position)
        return;
    fetcher->has_missed = fetcher->knows_where = true;
    fetcher->missed_at = batch->entry.address;
    stream_wake(fetcher->queue->stream);
}

void fetcher_read_ahead(struct fetcher *fetcher, uint64_t position)
{
    struct log_reader *reader = &fetcher->reader;
    const struct live_batch *live = first_unused(fetcher);
    if (!fetcher->has_reader)
        return;
    if (live == NULL && fetcher->has_missed && !reader->is_active)
        log_reader_start(reader, position, fetcher->knows_where ? &fetcher->missed_at : NULL);
    else if (live != NULL && reader->is_active && live->intake.batch.mark.position <= position)
        log_reader_stop(reader);
    else if (live != NULL && reader->is_active && live->state >= BATCH_WRITTEN &&
             live->state != BATCH_DROPPED)
        log_reader_limit(reader, live->entry.address);
    log_reader_fetch(reader);
}

struct fetched fetcher_peek(struct fetcher *fetcher, uint64_t position, uint64_t *budget)
{
    struct live_batch *live = first_unused(fetcher);
    fetcher_read_ahead(fetcher, position);
    if (live != NULL && live->intake.batch.mark.position <= position)
        return (struct fetched){ &live->intake.batch, live };
    const struct batch *batch =
        fetcher->has_reader ? log_reader_peek(&fetcher->reader, budget) : NULL;
    /* The log may hold more than is committed. */
    if (batch != NULL && batch->end.position > fetcher->queue->store->status.end.position)
        batch = NULL;
    /* Once the reader has begun on a batch, the live copy is no longer wanted. */
    if (batch != NULL)
        fetcher->claimed = max_u64(fetcher->claimed, batch->end.position);
    return (struct fetched){ batch, NULL };
}

void fetcher_next(struct fetcher *fetcher, struct fetched used)
{
    if (used.live != NULL)
        fetcher->used_count++;
    else
        log_reader_next(&fetcher->reader);
}

void fetcher_skip(struct fetcher *fetcher, uint64_t from, uint64_t to,
                  const struct log_address *record)
{
    /* A batch that is partly used keeps its reference, since an offer may point into it. */
    const struct live_batch *begun = first_unused(fetcher);
    if (begun != NULL && begun->intake.batch.mark.position < from)
        fetcher->used_count++;
    while (fetcher->taken_count > fetcher->used_count)
        live_batch_release(*slot_at(fetcher, --fetcher->taken_count));
    log_reader_stop(&fetcher->reader);
    fetcher_start_at(fetcher, to, record);
    fetcher->has_missed = true;
}
