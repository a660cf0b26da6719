/*
 * The core's side of an outbox: it is the sender's input. The lock is never held during a call to
 * the sender, since that may call back.
 */
#include <stdlib.h>
#include <string.h>

#include "base/units.h"
#include "client/outbox/outbox_internal.h"
#include "client/sender/reserve.h"

/* A batch's table has room for a message every so many bytes, up to a limit. */
#define SHORT_MESSAGE_BYTES 64
#define SHORT_MESSAGES_MAX 16384
/* A shape grows by this share more than it must, so that it does not grow for every message. */
#define HEADROOM_DIVISOR 16

static struct outbox *outbox_of(struct input *input)
{
    return OWNER_OF(input, struct outbox, input);
}

static void wake(struct outbox *outbox)
{
    task_defer(outbox->host.core, &outbox->pump);
}

/* The window shrinks as messages grow, so the pool stays within its configured bytes or two. */
static struct shape shape_for(const struct conf *conf, uint64_t message_bytes)
{
    const struct shape set = conf_shape(&conf->sender_to_broker);
    uint64_t batch_bytes = max_u64(set.batch_bytes, message_bytes);
    uint64_t short_messages = min_u64(SHORT_MESSAGES_MAX, set.batch_bytes / SHORT_MESSAGE_BYTES);
    uint64_t window = max_u64(set.window * set.batch_bytes / batch_bytes, 2);
    return (struct shape){
        .batch_bytes = batch_bytes,
        .message_bytes = (uint32_t)min_u64(message_bytes, MESSAGE_BYTES_MAX),
        .batch_messages = (uint32_t)max_u64(set.batch_messages, short_messages),
        .window = (uint32_t)min_u64(window, set.window),
    };
}

uint64_t outbox_pinned_bytes(const struct outbox *outbox)
{
    uint64_t bytes = outbox->arena != NULL ? outbox->arena->region.bytes : 0;
    bytes += outbox->spare != NULL ? outbox->spare->region.bytes : 0;
    LIST_EACH(arena, &outbox->old_arenas, struct arena, node)
        bytes += arena->region.bytes;
    for (uint32_t i = 0; i < outbox->range_count; i++)
        bytes += outbox->ranges[i].region.base != NULL ? outbox->ranges[i].region.bytes : 0;
    return bytes;
}

void outbox_on_block_unused(struct buffer *buffer)
{
    struct block *block = OWNER_OF(buffer, struct block, buffer);
    struct outbox *outbox = block->owner;
    monitor_lock(outbox->monitor);
    block->is_in_flight = false;
    block_recycle(block);
    monitor_signal(outbox->monitor);
    monitor_unlock(outbox->monitor);
}

static int make_blocks(struct outbox *outbox, uint64_t block_bytes, uint32_t count,
                       uint32_t reserve, struct arena **out, struct error *err)
{
    const struct arena_setup setup = {
        .core = outbox->host.core,
        .block_bytes = block_bytes,
        .block_count = count,
        .reserve_count = reserve,
        .mapper = sender_setup_mapper(&outbox->setup),
        .is_shared = sender_setup_sharing(&outbox->setup) != SHARING_NONE,
        .on_unused = outbox_on_block_unused,
        .owner = outbox,
    };
    monitor_lock(outbox->monitor);
    uint64_t pinned_bytes = outbox_pinned_bytes(outbox) + arena_bytes(&setup);
    monitor_unlock(outbox->monitor);
    if (sender_setup_check_locked(&outbox->setup, outbox->conf, pinned_bytes, err) < 0)
        return err->code = -ERROR_TOO_LARGE;
    return arena_create(out, &setup, err);
}

static int make_arena(struct outbox *outbox, struct shape shape, struct arena **out,
                      struct error *err)
{
    uint64_t count = shape.window + divide_up(outbox->conf->sender.buffer, shape.batch_bytes);
    count = min_u64(max_u64(count, 2), SENDER_BATCHES_MAX);
    return make_blocks(outbox, shape.batch_bytes, (uint32_t)count,
                       reserve_count(sender_setup_mapper(&outbox->setup), shape), out, err);
}

static void make_spare(struct outbox *outbox)
{
    struct arena *spare = NULL;
    struct error err;
    bool is_refused = make_blocks(outbox, outbox->shape.batch_bytes, 1, 0, &spare, &err) < 0;
    monitor_lock(outbox->monitor);
    outbox->spare = spare;
    outbox->wants_spare = false;
    outbox->is_spare_refused = is_refused;
    monitor_signal(outbox->monitor);
    monitor_unlock(outbox->monitor);
}

/* A shape with headroom that is refused is asked for once more without. */
static void end_growth(struct outbox *outbox, const struct error *refusal)
{
    bool tries_again =
        refusal != NULL && refusal->code != -ERROR_AWAY && !outbox->has_tried_headroom;
    outbox->has_tried_headroom = tries_again;
    monitor_lock(outbox->monitor);
    outbox->growth = tries_again ? GROWTH_WANTED : refusal != NULL ? GROWTH_REFUSED : GROWTH_NONE;
    if (refusal != NULL) {
        error_format(&outbox->growth_error, -ERROR_TOO_LARGE, "a message of %s does not fit: %s",
                     format_size(outbox->growth_bytes).text, refusal->text);
    } else {
        list_append(&outbox->old_arenas, &outbox->arena->node);
        if (outbox->spare != NULL)
            list_append(&outbox->old_arenas, &outbox->spare->node);
        outbox->spare = NULL;
        outbox->arena = outbox->next_arena;
        outbox->shape = outbox->next_shape;
    }
    monitor_signal(outbox->monitor);
    monitor_unlock(outbox->monitor);
    if (refusal != NULL && outbox->next_arena != NULL)
        arena_destroy(outbox->next_arena, outbox->host.core);
    outbox->next_arena = NULL;
    wake(outbox);
}

static void on_reshaped(struct input *input, const struct error *refusal)
{
    end_growth(outbox_of(input), refusal);
}

static void grow(struct outbox *outbox, uint64_t bytes)
{
    struct error err;
    if (!outbox->has_tried_headroom)
        bytes = min_u64(align_up(bytes + bytes / HEADROOM_DIVISOR, BLOCK_BYTES), MESSAGE_BYTES_MAX);
    outbox->next_shape = shape_for(outbox->conf, bytes);
    if (make_arena(outbox, outbox->next_shape, &outbox->next_arena, &err) < 0)
        end_growth(outbox, &err);
    else
        sender_reshape(outbox->sender, outbox->next_shape);
}

/* A short batch goes only while half the window is free, which leaves the rest for full ones. */
static enum appetite appetite_of(const struct outbox *outbox)
{
    uint32_t in_flight = outbox->requests_max - outbox->request_count;
    if (outbox->request_count == 0 || in_flight >= outbox->shape.window)
        return WANTS_NOTHING;
    return 2 * in_flight < outbox->shape.window ? WANTS_ANYTHING : WANTS_FULL_BATCH;
}

static bool is_batch_due(const struct outbox *outbox)
{
    if (backlog_ready_count(&outbox->backlog) == 0)
        return false;
    bool is_urgent = outbox->is_awaited || outbox->has_gap || outbox->ending != OUTBOX_OPEN ||
                     outbox->growth == GROWTH_WANTED;
    return outbox->appetite == WANTS_ANYTHING ||
           (outbox->appetite == WANTS_FULL_BATCH &&
            (is_urgent || backlog_fills(&outbox->backlog, &outbox->shape)));
}

/*
 * A broker passes on only one pool of a sender's, so that is to be the newest arena. A block that
 * the program can still reach is copied, since a receiver would write out whatever it finds there.
 */
static bool back_batch(struct outbox *outbox, const struct batch *batch)
{
    struct shelf *shelf = &outbox->arena->messages;
    struct block *block = OWNER_OF(batch->extents[0].buffer, struct block, buffer);
    return shelf->mapper != NULL && batch->bytes >= shelf->mapper->mapped_bytes_min &&
           batch->extent_count == 1 && block->shelf == shelf && block->loan_count == 0 &&
           block_back(block);
}

/* Returns a request that it has filled, or NULL. */
static struct input_request *fill_request(struct outbox *outbox)
{
    struct input_request *request = LIST_FIRST(&outbox->requests, struct input_request, job.node);
    if (outbox->loss.code != 0 && backlog_ready_count(&outbox->backlog) == 0)
        backlog_clear(&outbox->backlog);
    bool is_empty = backlog_count(&outbox->backlog) == 0;
    outbox->appetite = appetite_of(outbox);
    outbox->is_awaited &= !is_empty;
    if (request == NULL ||
        !(is_empty ? outbox->has_gap || outbox->ending != OUTBOX_OPEN : is_batch_due(outbox)))
        return NULL;
    if (is_empty && outbox->has_gap) {
        request->ends_in_gap = true;
        outbox->has_gap = false;
        monitor_signal(outbox->monitor);
    } else if (is_empty) {
        request->is_last = true;
        request->has_failed = outbox->ending != OUTBOX_ENDED;
        outbox->input.must_abort = outbox->ending == OUTBOX_ABORTED;
    } else {
        backlog_cut(&outbox->backlog, &outbox->shape, request->batch);
        request->bytes = request->batch->bytes;
        request->may_map = back_batch(outbox, request->batch);
        monitor_signal(outbox->monitor);
    }
    list_remove(&request->job.node);
    outbox->request_count--;
    return request;
}

static void fill_requests(struct outbox *outbox)
{
    for (;;) {
        monitor_lock(outbox->monitor);
        struct input_request *request = fill_request(outbox);
        monitor_unlock(outbox->monitor);
        if (request == NULL)
            return;
        request->done(request);
    }
}

/* Withdrawing a region from the links calls nobody back, so this keeps the lock. */
static void free_memory(struct outbox *outbox)
{
    LIST_EACH(arena, &outbox->old_arenas, struct arena, node) {
        if (arena_is_unused(arena)) {
            sender_forget_region(outbox->sender, &arena->region);
            arena_destroy(arena, outbox->host.core);
        }
    }
    for (struct range *range = outbox->ranges; range < outbox->ranges + outbox->range_count;
         range++) {
        if (range->is_leaving && !range->is_withdrawn && block_is_unused(&range->block)) {
            sender_forget_region(outbox->sender, &range->region);
            range->is_withdrawn = true;
            monitor_signal(outbox->monitor);
        }
    }
}

static void note_progress(struct outbox *outbox)
{
    const struct sender_progress now = sender_progress(outbox->sender);
    const struct sender_progress *last = &outbox->progress;
    if (outbox->is_done)
        return;
    if (!last->has_begun)
        outbox->next_position = now.first;
    if (now.has_begun != last->has_begun || now.released != last->released ||
        now.confirmed != last->confirmed)
        monitor_signal(outbox->monitor);
    outbox->progress = now;
}

static void pump(struct task *task)
{
    struct outbox *outbox = OWNER_OF(task, struct outbox, pump);
    fill_requests(outbox);
    monitor_lock(outbox->monitor);
    note_progress(outbox);
    free_memory(outbox);
    bool is_empty = backlog_count(&outbox->backlog) == 0;
    bool is_idle = is_empty && (outbox->progress.is_idle || !outbox->progress.has_begun);
    bool is_open = outbox_takes_more(outbox);
    bool grows =
        is_empty && outbox->progress.may_reshape && is_open && outbox->growth == GROWTH_WANTED;
    bool leaves = is_idle && outbox->ending == OUTBOX_STOPPED;
    bool wants_spare = is_open && outbox->wants_spare;
    uint64_t growth_bytes = outbox->growth_bytes;
    outbox->growth = grows ? GROWTH_ASKED : outbox->growth;
    monitor_unlock(outbox->monitor);
    if (wants_spare)
        make_spare(outbox);
    if (grows)
        grow(outbox, growth_bytes);
    if (leaves)
        sender_cancel(outbox->sender, true);
}

static void take_request(struct input *input, struct input_request *request)
{
    struct outbox *outbox = outbox_of(input);
    list_append(&outbox->requests, &request->job.node);
    outbox->request_count++;
}

static void follow(struct input *input)
{
    wake(outbox_of(input));
}

static void drain(struct input *input)
{
    struct outbox *outbox = outbox_of(input);
    monitor_lock(outbox->monitor);
    if (outbox->ending == OUTBOX_OPEN) {
        outbox->ending = outbox->defers_drain ? OUTBOX_OPEN : OUTBOX_ENDED;
        outbox->is_drained = true;
    }
    monitor_signal(outbox->monitor);
    monitor_unlock(outbox->monitor);
    wake(outbox);
}

static void cancel(struct input *input)
{
    struct outbox *outbox = outbox_of(input);
    LIST_EACH(request, &outbox->requests, struct input_request, job.node) {
        list_remove(&request->job.node);
        outbox->request_count--;
        request->is_last = true;
        request->done(request);
    }
}

static void set_outcome(struct outbox *outbox, const struct error *outcome)
{
    outbox->is_done = true;
    outbox->outcome = outbox->loss.code != 0 ? outbox->loss : *outcome;
    outbox->progress.is_concluded &= outbox->loss.code == 0;
    outbox->progress.released = max_u64(outbox->progress.released, outbox->progress.confirmed);
    backlog_clear(&outbox->backlog);
    monitor_signal(outbox->monitor);
}

static void on_done(void *owner, const struct error *outcome)
{
    struct outbox *outbox = owner;
    monitor_lock(outbox->monitor);
    note_progress(outbox);
    set_outcome(outbox, outcome);
    monitor_unlock(outbox->monitor);
    if (outbox->host.on_done != NULL)
        outbox->host.on_done(outbox->host.owner, outcome);
}

void outbox_fail(struct outbox *outbox, const struct error *why)
{
    monitor_lock(outbox->monitor);
    set_outcome(outbox, why);
    monitor_unlock(outbox->monitor);
}

int outbox_start(struct outbox *outbox, const struct sender_setup *setup, struct error *err)
{
    struct arena *arena = NULL;
    outbox->host = setup->host;
    outbox->setup = *setup;
    outbox->setup.input = &outbox->input;
    outbox->setup.host.on_done = on_done;
    outbox->setup.host.owner = outbox;
    if (make_arena(outbox, outbox->input.shape, &arena, err) < 0)
        return error_code(err);
    if (sender_start(&outbox->sender, &outbox->setup, err) < 0) {
        arena_destroy(arena, setup->host.core);
        return error_code(err);
    }
    monitor_lock(outbox->monitor);
    outbox->arena = arena;
    outbox->monitor->task = &outbox->pump;
    monitor_unlock(outbox->monitor);
    return 0;
}

struct sender *outbox_sender(const struct outbox *outbox)
{
    return outbox->sender;
}

void outbox_cancel(struct outbox *outbox)
{
    if (outbox->sender != NULL)
        sender_cancel(outbox->sender, false);
}

void outbox_detach(struct outbox *outbox)
{
    monitor_lock(outbox->monitor);
    outbox->monitor->task = NULL;
    monitor_unlock(outbox->monitor);
    if (outbox->sender != NULL)
        sender_destroy(outbox->sender);
    outbox->sender = NULL;
    task_cancel(&outbox->pump);
    if (outbox->next_arena != NULL)
        arena_destroy(outbox->next_arena, outbox->host.core);
    outbox->next_arena = NULL;
}

int outbox_create(struct outbox **out, struct monitor *monitor, const struct conf *conf,
                  const char *name, bool resumes, struct error *err)
{
    static const struct input_ops ops = { .read = take_request,
                                          .drain = drain,
                                          .cancel = cancel,
                                          .follow = follow,
                                          .on_reshaped = on_reshaped };
    const struct hop_conf *hop = &conf->sender_to_broker;
    bool is_fixed = conf_is_set(conf, "sender_to_broker.message_size");
    if (input_check_messages(conf, name, err) < 0)
        return error_code(err);
    struct outbox *outbox = malloc(sizeof(*outbox));
    if (outbox == NULL)
        return error_no_memory(err);
    /* The backlog's rings come last. They are large, and a short stream touches little of them. */
    memset(outbox, 0, offsetof(struct outbox, backlog.lengths));
    outbox->monitor = monitor;
    outbox->conf = conf;
    outbox->payload_bytes_max = is_fixed ? hop->message_size : MESSAGE_BYTES_MAX;
    outbox->shape = shape_for(conf, conf_shape(hop).batch_bytes);
    outbox->requests_max = outbox->shape.window;
    outbox->input = (struct input){ .ops = &ops,
                                    .total_bytes = UINT64_MAX,
                                    .gives_messages = true,
                                    .resumes = resumes,
                                    .shape = outbox->shape };
    text_format(outbox->input.name, sizeof(outbox->input.name), "%s", name);
    task_init(&outbox->pump, pump);
    list_init(&outbox->requests);
    list_init(&outbox->old_arenas);
    *out = outbox;
    return 0;
}

void outbox_destroy(struct outbox *outbox)
{
    LIST_EACH(arena, &outbox->old_arenas, struct arena, node)
        arena_destroy(arena, NULL);
    if (outbox->arena != NULL)
        arena_destroy(outbox->arena, NULL);
    if (outbox->spare != NULL)
        arena_destroy(outbox->spare, NULL);
    free(outbox);
}
