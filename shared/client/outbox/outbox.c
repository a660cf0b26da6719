/* The program's side of an outbox. Every function here runs with the monitor's lock. */
#include <string.h>

#include "base/units.h"
#include "client/outbox/outbox_internal.h"
#include "reactor/pool.h"

/* A longer copy is made without the lock, so that the core does not wait for it. */
#define LOCKED_COPY_BYTES_MAX (32 * KIB)

/* With the registered ranges, a link must be able to export them all. */
#define OLD_ARENAS_MAX 24

_Static_assert(OLD_ARENAS_MAX + OUTBOX_RANGES_MAX < POOL_REGIONS_MAX, "a link exports them all");

/* What a step returns, beside an error. */
enum {
    STEP_WAITS,
    STEP_IS_DONE,
};

static bool has_failed(const struct outbox *outbox)
{
    return outbox->is_done && !outbox->progress.is_concluded;
}

static int give_outcome(const struct outbox *outbox, struct error *err)
{
    *err = outbox->outcome;
    return error_code(err);
}

/* What the program waits for may be held up by a batch that is not full, so that goes first. */
static int wait_for_core(struct outbox *outbox, struct deadline *deadline, struct error *err)
{
    if (backlog_count(&outbox->backlog) > 0 && !outbox->is_awaited) {
        outbox->is_awaited = true;
        monitor_wake_core(outbox->monitor);
    }
    return monitor_wait(outbox->monitor, deadline, err);
}

int outbox_await_start(struct outbox *outbox, struct deadline *deadline, struct error *err)
{
    while (!outbox->progress.has_begun && !outbox->is_done)
        if (monitor_wait(outbox->monitor, deadline, err) < 0)
            return error_code(err);
    return has_failed(outbox) ? give_outcome(outbox, err) : 0;
}

static int refuse_message(const struct outbox *outbox, struct error *err)
{
    if (outbox->loss.code != 0) {
        *err = outbox->loss;
        return error_code(err);
    }
    if (outbox->is_drained && (!outbox->is_done || outbox->progress.is_concluded))
        return error_set(err, -ERROR_REFUSED,
                         "it has been ended at position %" PRIu64 ", and takes no more; choose "
                         "another stream",
                         outbox->next_position);
    if (has_failed(outbox) && outbox->outcome.code != -ERROR_STOPPED)
        return give_outcome(outbox, err);
    return error_set(err, -EINVAL, "this sender has been ended, aborted or stopped; open another");
}

static int ask_to_grow(struct outbox *outbox, uint64_t bytes, struct error *err)
{
    if (outbox->growth == GROWTH_REFUSED && outbox->growth_bytes == bytes) {
        outbox->growth = GROWTH_NONE;
        *err = outbox->growth_error;
        return error_code(err);
    }
    unsigned old_count = 0;
    LIST_EACH(arena, &outbox->old_arenas, struct arena, node)
        old_count++;
    if (old_count >= OLD_ARENAS_MAX)
        return error_set(err, -ENOBUFS,
                         "loans hold the buffers of %d smaller sizes; send or release some first",
                         OLD_ARENAS_MAX);
    outbox->growth = GROWTH_WANTED;
    outbox->growth_bytes = bytes;
    monitor_wake_core(outbox->monitor);
    return STEP_WAITS;
}

/* Whether a message of that size may be added now, memory aside. */
static int admit(struct outbox *outbox, uint64_t bytes, struct error *err)
{
    if (!outbox_takes_more(outbox))
        return refuse_message(outbox, err);
    if (!outbox->progress.has_begun || outbox->has_gap || outbox->growth == GROWTH_WANTED ||
        outbox->growth == GROWTH_ASKED)
        return STEP_WAITS;
    return bytes <= outbox->shape.message_bytes ? STEP_IS_DONE : ask_to_grow(outbox, bytes, err);
}

uint64_t outbox_payload_limit(const struct outbox *outbox)
{
    return outbox->payload_bytes_max;
}

static int check_payload(const struct outbox *outbox, uint64_t bytes, struct error *err)
{
    if (bytes <= outbox->payload_bytes_max)
        return 0;
    bool is_fixed = outbox->payload_bytes_max < MESSAGE_BYTES_MAX;
    return error_set(err, -ERROR_TOO_LARGE, "the message has %" PRIu64 " bytes, and %s is %s; %s",
                     bytes, is_fixed ? "sender_to_broker.message_size" : "the limit",
                     format_exact_size(outbox->payload_bytes_max).text,
                     is_fixed ? "raise that, or leave it unset" : "send it in pieces");
}

static int take_room(struct outbox *outbox, uint64_t bytes, bool is_copy, struct piece *piece,
                     struct error *err)
{
    struct shelf *shelf = &outbox->arena->messages;
    if (shelf_take(shelf, bytes, is_copy ? 1 : ENVELOPE_ALIGNMENT, piece))
        return STEP_IS_DONE;
    if (shelf->loaned_count < shelf->count || outbox->copying_count > 0)
        return STEP_WAITS;
    if (is_copy && outbox->spare != NULL)
        return shelf_take(&outbox->spare->messages, bytes, 1, piece) ? STEP_IS_DONE : STEP_WAITS;
    if (is_copy && !outbox->is_spare_refused) {
        outbox->wants_spare = true;
        monitor_wake_core(outbox->monitor);
        return STEP_WAITS;
    }
    outbox->is_spare_refused &= !is_copy;
    return error_set(err, -ENOBUFS,
                     "loans hold all %" PRIu32 " buffers; send or release some first, or raise "
                     "sender.buffer",
                     shelf->count);
}

/* `bytes` leaves room for an envelope that is already known. */
static int lend(struct outbox *outbox, struct loan *loan, uint64_t bytes, bool is_copy,
                struct deadline *deadline, struct error *err)
{
    struct piece piece = { 0 };
    int status = STEP_WAITS;
    while ((status = admit(outbox, bytes, err)) >= 0) {
        if (status == STEP_IS_DONE)
            status = take_room(outbox, bytes, is_copy, &piece, err);
        if (status != STEP_WAITS || (status = wait_for_core(outbox, deadline, err)) < 0)
            break;
    }
    if (status < 0)
        return status;
    ASSERT(piece.block != NULL);
    block_add_loan(piece.block);
    outbox->copying_count += is_copy;
    *loan = (struct loan){ piece.block, piece_data(&piece), bytes, is_copy };
    return 0;
}

int outbox_loan(struct outbox *outbox, struct loan *loan, uint64_t bytes, struct deadline *deadline,
                struct error *err)
{
    if (check_payload(outbox, bytes, err) < 0)
        return error_code(err);
    return lend(outbox, loan, bytes, false, deadline, err);
}

/* 0 if the message goes without. */
static uint64_t envelope_bytes_of(const struct outbox *outbox, const struct envelope *envelope)
{
    bool has_one = !envelope_is_empty(envelope) ||
                   (outbox->gives_all_envelopes && envelope->payload_bytes < MIB);
    return has_one ? envelope_bytes(envelope) : 0;
}

int outbox_loan_for_copy(struct outbox *outbox, struct loan *loan, const struct envelope *envelope,
                         struct deadline *deadline, struct error *err)
{
    if (check_payload(outbox, envelope->payload_bytes, err) < 0)
        return error_code(err);
    return lend(outbox, loan, envelope->payload_bytes + envelope_bytes_of(outbox, envelope), true,
                deadline, err);
}

const struct region *outbox_pool_of(const struct loan *loan)
{
    return loan->block->buffer.region;
}

void outbox_release(struct outbox *outbox, struct loan *loan)
{
    struct block *block = loan->block;
    outbox->copying_count -= loan->is_for_copy;
    loan->block = NULL;
    block_drop_loan(block);
    if (!block_is_unused(block))
        return;
    monitor_signal(outbox->monitor);
    if (!list_is_empty(&outbox->old_arenas))
        monitor_wake_core(outbox->monitor);
}

/* A message on its way in. */
struct posting {
    const struct envelope *envelope;
    uint64_t envelope_bytes; /* 0 if it goes without */
    const void *data;        /* that is yet to be copied, or NULL */
    struct piece payload;    /* where it lies, otherwise */
    uint64_t room_bytes;     /* that are the message's from there on */
};

static void post(struct outbox *outbox, const struct posting *posting, const struct piece *payload,
                 const struct piece *envelope)
{
    struct backlog *backlog = &outbox->backlog;
    if (posting->envelope_bytes > 0)
        envelope_write(posting->envelope, piece_data(envelope));
    outbox->gives_all_envelopes |= posting->envelope_bytes > 0;
    backlog_add(backlog, payload, envelope,
                (posting->envelope_bytes > 0 ? BACKLOG_HAS_ENVELOPE : 0U) |
                    (posting->envelope->is_broadcast ? BACKLOG_IS_BROADCAST : 0U));
    outbox->next_position++;
    if (outbox->appetite == WANTS_ANYTHING ||
        (outbox->appetite == WANTS_FULL_BATCH && backlog_fills(backlog, &outbox->shape))) {
        outbox->appetite = WANTS_NOTHING;
        monitor_wake_core(outbox->monitor);
    }
}

static int post_copy(struct outbox *outbox, const struct posting *posting, struct error *err)
{
    uint64_t bytes = posting->envelope->payload_bytes;
    struct piece payload;
    int status = take_room(outbox, bytes + posting->envelope_bytes, true, &payload, err);
    if (status != STEP_IS_DONE)
        return status;
    const struct piece envelope = { payload.block, payload.offset + bytes,
                                    posting->envelope_bytes };
    payload.bytes = bytes;
    if (bytes > 0)
        memcpy(piece_data(&payload), posting->data, bytes);
    post(outbox, posting, &payload, &envelope);
    return STEP_IS_DONE;
}

/* The envelope goes behind the payload if it can, so that the two are pulled together. */
static int post_in_place(struct outbox *outbox, const struct posting *posting)
{
    const struct piece *payload = &posting->payload;
    struct piece room = { payload->block, payload->offset, posting->room_bytes };
    struct piece envelope = { payload->block, payload->offset + payload->bytes,
                              posting->envelope_bytes };
    uint64_t bytes = payload->bytes + envelope.bytes;
    bool is_behind = envelope.bytes == 0 || (posting->data != NULL && bytes <= room.bytes) ||
                     (payload->bytes == room.bytes && piece_resize(&room, bytes));
    if (!is_behind && !shelf_take(&outbox->arena->envelopes, envelope.bytes, 1, &envelope))
        return STEP_WAITS;
    post(outbox, posting, payload, &envelope);
    return STEP_IS_DONE;
}

static int await_posting(struct outbox *outbox, const struct posting *posting, uint64_t *position,
                         struct deadline *deadline, struct error *err)
{
    uint64_t bytes = posting->envelope->payload_bytes + posting->envelope_bytes;
    for (;;) {
        int status = admit(outbox, bytes, err);
        *position = outbox->next_position;
        if (status == STEP_IS_DONE && !backlog_has_room(&outbox->backlog))
            status = STEP_WAITS;
        if (status == STEP_IS_DONE)
            status = posting->payload.block != NULL ? post_in_place(outbox, posting)
                                                    : post_copy(outbox, posting, err);
        if (status != STEP_WAITS)
            return status < 0 ? status : 0;
        if (wait_for_core(outbox, deadline, err) < 0)
            return error_code(err);
    }
}

static void point_at(struct posting *posting, struct block *block, const uint8_t *data,
                     uint64_t room_bytes)
{
    posting->payload = (struct piece){ block, (uint64_t)(data - block->buffer.data),
                                       posting->envelope->payload_bytes };
    posting->room_bytes = room_bytes;
}

static int put_long_copy(struct outbox *outbox, struct posting *posting, uint64_t *position,
                         struct deadline *deadline, struct error *err)
{
    uint64_t bytes = posting->envelope->payload_bytes;
    struct loan loan;
    if (lend(outbox, &loan, bytes + posting->envelope_bytes, true, deadline, err) < 0)
        return error_code(err);
    monitor_unlock(outbox->monitor);
    memcpy(loan.data, posting->data, bytes);
    monitor_lock(outbox->monitor);
    point_at(posting, loan.block, loan.data, loan.bytes);
    int status = await_posting(outbox, posting, position, deadline, err);
    outbox_release(outbox, &loan);
    return status;
}

static struct range *find_range(struct outbox *outbox, const uint8_t *data, uint64_t bytes)
{
    for (struct range *range = outbox->ranges; range < outbox->ranges + outbox->range_count;
         range++)
        if (range->region.base != NULL && data >= range->region.base &&
            range_fits((uint64_t)(data - range->region.base), bytes, range->region.bytes))
            return range;
    return NULL;
}

/* The range counts as having a piece meanwhile, so that it cannot be unregistered during a wait. */
static int put_registered(struct outbox *outbox, struct posting *posting, struct range *range,
                          uint64_t *position, struct deadline *deadline, struct error *err)
{
    point_at(posting, &range->block, posting->data, 0);
    posting->data = NULL;
    range->block.piece_count++;
    int status = await_posting(outbox, posting, position, deadline, err);
    range->block.piece_count--;
    if (status == 0)
        outbox->registered_end = outbox->next_position;
    if (range->is_leaving)
        monitor_wake_core(outbox->monitor);
    return status;
}

int outbox_put(struct outbox *outbox, const struct envelope *envelope, const void *data,
               struct loan *loan, uint64_t *position, struct deadline *deadline, struct error *err)
{
    uint64_t bytes = envelope->payload_bytes;
    struct posting posting = { .envelope = envelope };
    if (check_payload(outbox, bytes, err) < 0)
        return error_code(err);
    posting.envelope_bytes = envelope_bytes_of(outbox, envelope);
    if (loan != NULL) {
        posting.data = loan->is_for_copy ? loan->data : NULL;
        point_at(&posting, loan->block, loan->data, loan->bytes);
        return await_posting(outbox, &posting, position, deadline, err);
    }
    posting.data = data;
    struct range *range = bytes > 0 ? find_range(outbox, data, bytes) : NULL;
    if (range != NULL && !range->is_leaving &&
        sender_setup_sharing(&outbox->setup) != SHARING_NEEDED)
        return put_registered(outbox, &posting, range, position, deadline, err);
    if (bytes > LOCKED_COPY_BYTES_MAX)
        return put_long_copy(outbox, &posting, position, deadline, err);
    return await_posting(outbox, &posting, position, deadline, err);
}

void outbox_hold_from(struct outbox *outbox, uint64_t position)
{
    uint64_t count = outbox->next_position - position;
    if (outbox->is_done || outbox->loss.code != 0)
        return;
    ASSERT(count <= backlog_count(&outbox->backlog));
    if (count < outbox->backlog.unfilled_count)
        monitor_wake_core(outbox->monitor);
    outbox->backlog.unfilled_count = count;
}

void outbox_put_gap(struct outbox *outbox)
{
    outbox->has_gap = true;
    monitor_wake_core(outbox->monitor);
}

void outbox_defer_drain(struct outbox *outbox)
{
    outbox->defers_drain = true;
}

bool outbox_is_draining(const struct outbox *outbox)
{
    return outbox->is_drained;
}

bool outbox_takes_more(const struct outbox *outbox)
{
    return outbox->ending == OUTBOX_OPEN && !outbox->is_done;
}

int outbox_register(struct outbox *outbox, void *memory, uint64_t bytes, struct error *err)
{
    struct range *slot = NULL;
    uint8_t *base = memory;
    if (!outbox_takes_more(outbox))
        return refuse_message(outbox, err);
    if (!outbox->progress.has_begun)
        return error_set(err, -EINVAL, "the sender is not connected yet; wait for that first");
    for (struct range *range = outbox->ranges + OUTBOX_RANGES_MAX; range-- > outbox->ranges;) {
        const struct region *other = &range->region;
        if (other->base == NULL)
            slot = range;
        else if (base < other->base + other->bytes && other->base < base + bytes)
            return error_set(err, -EINVAL, "some of that memory is registered already");
    }
    if (slot == NULL)
        return error_set(err, -EINVAL, "%d ranges are registered, which is the limit; join some",
                         OUTBOX_RANGES_MAX);
    if (sender_setup_check_locked(&outbox->setup, outbox->conf, outbox_pinned_bytes(outbox) + bytes,
                                  err) < 0)
        return err->code = -ERROR_TOO_LARGE;
    *slot = (struct range){
        .region = { base, bytes, .fd = -1 },
        .block = { .buffer = { base, &slot->region, 0, outbox_on_block_unused }, .owner = outbox },
    };
    outbox->range_count =
        (uint32_t)max_u64(outbox->range_count, (uint64_t)(slot - outbox->ranges) + 1);
    return 0;
}

/* The core withdraws a range, and the slot is freed here. */
int outbox_unregister(struct outbox *outbox, void *memory, struct deadline *deadline,
                      struct error *err)
{
    struct range *range = find_range(outbox, memory, 0);
    while (range != NULL && range->region.base != memory)
        range = range + 1 < outbox->ranges + outbox->range_count ? range + 1 : NULL;
    if (range == NULL)
        return error_set(err, -EINVAL, "no registered range starts at that address");
    if (!range->is_leaving)
        monitor_wake_core(outbox->monitor);
    range->is_leaving = true;
    while (range->is_leaving && !range->is_withdrawn && !outbox->is_done)
        if (wait_for_core(outbox, deadline, err) < 0)
            return error_code(err);
    if (range->is_leaving && range->region.base == memory)
        range->region.base = NULL;
    return 0;
}

struct outbox_progress outbox_progress(const struct outbox *outbox)
{
    const struct sender_progress *progress = &outbox->progress;
    return (struct outbox_progress){ outbox->next_position, progress->released,
                                     progress->confirmed };
}

/* In passthrough, receivers may still be pulling a message that is confirmed. */
int outbox_await(struct outbox *outbox, uint64_t position, bool is_confirmed,
                 struct deadline *deadline, struct error *err)
{
    const struct sender_progress *progress = &outbox->progress;
    uint64_t released = is_confirmed ? min_u64(position, outbox->registered_end) : position;
    while (progress->released < released || (is_confirmed && progress->confirmed < position)) {
        if (outbox->is_done)
            return give_outcome(outbox, err);
        if (wait_for_core(outbox, deadline, err) < 0)
            return error_code(err);
    }
    return 0;
}

static void set_ending(struct outbox *outbox, enum outbox_ending ending, const char *reason)
{
    bool keeps_open = outbox->conf->sender.on_eof == ON_EOF_KEEP_OPEN;
    /* An input that keeps its stream open has no other end than a stop. */
    outbox->ending = ending == OUTBOX_STOPPED && keeps_open && outbox->progress.has_begun
                         ? OUTBOX_ENDED
                         : ending;
    if (ending == OUTBOX_ABORTED)
        error_format(&outbox->input.error, -ERROR_REFUSED, "%s", reason);
    else
        error_format(&outbox->input.error, -ERROR_STOPPED, "the sender was stopped");
    monitor_signal(outbox->monitor);
    monitor_wake_core(outbox->monitor);
}

void outbox_drop_held(struct outbox *outbox, const struct error *why)
{
    if (outbox->is_done || outbox->loss.code != 0)
        return;
    outbox->loss = *why;
    set_ending(outbox, OUTBOX_ABORTED, why->text);
}

int outbox_finish(struct outbox *outbox, enum outbox_ending ending, const char *reason,
                  struct deadline *deadline, struct error *err)
{
    if (outbox->ending == OUTBOX_OPEN)
        set_ending(outbox, ending, reason);
    else if (ending != OUTBOX_STOPPED && ending != outbox->ending)
        return refuse_message(outbox, err);
    while (!outbox->is_done)
        if (monitor_wait(outbox->monitor, deadline, err) < 0)
            return error_code(err);
    bool has_stopped_well = ending == OUTBOX_STOPPED && outbox->outcome.code == -ERROR_STOPPED &&
                            outbox->progress.confirmed == outbox->next_position;
    return outbox->progress.is_concluded || has_stopped_well ? 0 : give_outcome(outbox, err);
}
