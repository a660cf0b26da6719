/*
 * The core's side of an inbox: it is the receiver's output, and owns the pools. For a seek it stops
 * the receiver, and starts another.
 */
#include <stdlib.h>

#include "base/units.h"
#include "client/inbox/inbox_internal.h"

static struct inbox *inbox_of(struct output *output)
{
    return OWNER_OF(output, struct inbox, output);
}

static void lock(const struct inbox *inbox)
{
    monitor_lock(inbox->setup.monitor);
}

static void unlock(const struct inbox *inbox)
{
    monitor_unlock(inbox->setup.monitor);
}

static void signal_and_unlock(const struct inbox *inbox)
{
    monitor_signal(inbox->setup.monitor);
    unlock(inbox);
}

/* Whether the program still wants what this receiver gets. With the lock. */
static bool is_wanted(const struct inbox *inbox)
{
    return inbox->generation == inbox->receiver_generation;
}

static void free_parcels(struct list *parcels)
{
    LIST_EACH(parcel, parcels, struct parcel, node) {
        buffer_drop(parcel->batch->extents[0].buffer);
        free(parcel);
    }
    list_init(parcels);
}

static void free_landing(struct landing *landing)
{
    list_remove(&landing->node);
    pool_empty(&landing->pool);
    free(landing);
}

static bool is_unused(const struct landing *landing)
{
    return landing->pool.spare_count == landing->pool.count;
}

static void free_released(struct inbox *inbox)
{
    struct list released;
    list_init(&released);
    lock(inbox);
    list_splice(&released, &inbox->released);
    unlock(inbox);
    free_parcels(&released);
    LIST_EACH(landing, &inbox->landings, struct landing, node)
        if (landing != inbox->landing && is_unused(landing))
            free_landing(landing);
}

/* A short stream gets a short window, but a program may hold as many batches as it was set up for.
 */
static uint32_t buffer_count_for(const struct inbox *inbox, uint64_t stride, uint32_t window)
{
    const struct shape set = conf_shape(&inbox->setup.conf->broker_to_receiver);
    if (inbox->setup.memory != NULL)
        return (uint32_t)min_u64(inbox->setup.memory_bytes / stride, WINDOW_MAX);
    return (uint32_t)max_u64(max_u64(window, 2),
                             min_u64(shape_pool_bytes(set) / stride, set.window));
}

static int fill_pool(struct inbox *inbox, struct pool *pool, uint32_t window, struct error *err)
{
    uint64_t stride = align_up(pool->layout.buffer_bytes, BLOCK_BYTES);
    uint32_t count = buffer_count_for(inbox, stride, window);
    if (inbox->setup.memory == NULL)
        return pool_grow(pool, count, err);
    if (count == 0)
        return error_set(err, -ERROR_TOO_LARGE,
                         "the stream's batches take %s, and the program's memory has only %s; give "
                         "it more",
                         format_size(stride).text, format_size(inbox->setup.memory_bytes).text);
    if (inbox->landing != NULL && !is_unused(inbox->landing)) {
        lock(inbox);
        inbox->needs_all_memory = true;
        signal_and_unlock(inbox);
        return error_set(err, -ERROR_SHORTAGE, NEEDS_ALL_MEMORY_TEXT);
    }
    return pool_grow_in(pool, count, inbox->setup.memory, err);
}

static int open_pool(struct output *output, struct pool_layout layout, uint32_t window,
                     struct pool **pool, struct error *err)
{
    struct inbox *inbox = inbox_of(output);
    struct landing *landing = inbox->landing;
    if (landing == NULL || landing->pool.layout.buffer_bytes < layout.buffer_bytes ||
        landing->pool.layout.tag_bytes < layout.tag_bytes) {
        if ((landing = calloc(1, sizeof(*landing))) == NULL)
            return error_no_memory(err);
        pool_init(&landing->pool, inbox->host.core, layout);
        if (fill_pool(inbox, &landing->pool, window, err) < 0) {
            free(landing);
            return error_code(err);
        }
        list_append(&inbox->landings, &landing->node);
    }
    lock(inbox);
    inbox->landing = landing;
    inbox->buffer_count = landing->pool.count;
    inbox->needs_all_memory = false;
    signal_and_unlock(inbox);
    free_released(inbox);
    *pool = &landing->pool;
    return 0;
}

static int add_parcel(struct inbox *inbox, const struct batch *batch, struct error *err)
{
    struct parcel *parcel = calloc(1, sizeof(*parcel));
    if (parcel == NULL)
        return error_no_memory(err);
    *parcel = (struct parcel){ .landing = inbox->landing, .batch = batch };
    buffer_hold(batch->extents[0].buffer);
    lock(inbox);
    list_append(&inbox->arrived, &parcel->node);
    if (!is_wanted(inbox))
        inbox_set_aside(inbox, parcel);
    signal_and_unlock(inbox);
    return 0;
}

static void take_request(struct output *output, struct output_request *request)
{
    struct inbox *inbox = inbox_of(output);
    if (request->start != NULL) {
        lock(inbox);
        inbox->taken = inbox->acknowledged = request->start->mark;
        inbox->next_position = inbox->taken.position;
        unlock(inbox);
    }
    if (request->batch != NULL && output->error.code == 0)
        add_parcel(inbox, request->batch, &output->error);
    request->error = output->error.code != 0 ? &output->error : NULL;
    request->done(request);
}

static bool poll_reader(struct output *output, struct mark *taken, uint64_t *bytes)
{
    struct inbox *inbox = inbox_of(output);
    lock(inbox);
    *bytes += inbox->acknowledged.offset - taken->offset;
    *taken = inbox->acknowledged;
    unlock(inbox);
    return true;
}

static void on_gap(struct output *output, const struct gap *gap)
{
    struct inbox *inbox = inbox_of(output);
    lock(inbox);
    gap_list_add(&inbox->gaps, (struct mark){ .position = gap->position });
    gap_list_add(&inbox->gaps, (struct mark){ .position = gap->last_position });
    unlock(inbox);
}

/* The first one stands, so a loss of the link after the end does not hide that. With the lock. */
static void set_result(struct inbox *inbox, const struct error *result)
{
    if (!is_wanted(inbox) || inbox->has_result)
        return;
    inbox->has_result = true;
    inbox->result = *result;
    if (result->code == 0)
        error_format(&inbox->result, -ENODATA, "it has ended");
}

/* The program hears of the end before it has acknowledged all, since it may be waiting for more. */
static void follow(struct output *output)
{
    struct inbox *inbox = inbox_of(output);
    struct error incomplete;
    bool is_welcome = receiver_is_welcome(inbox->receiver) && !inbox->has_told_welcome;
    bool has_ended = !inbox->has_told_end && receiver_has_everything(inbox->receiver, &incomplete);
    if (!is_welcome && !has_ended)
        return;
    inbox->has_told_welcome = true;
    inbox->has_told_end |= has_ended;
    lock(inbox);
    inbox->is_welcome = true;
    inbox->broker_persists = receiver_broker_persists(inbox->receiver);
    if (has_ended && output->error.code == 0)
        set_result(inbox, &incomplete);
    signal_and_unlock(inbox);
}

static void cancel(struct output *output)
{
}

static void on_done(void *owner, const struct error *outcome)
{
    struct inbox *inbox = owner;
    inbox->is_receiver_done = true;
    lock(inbox);
    set_result(inbox, outcome);
    signal_and_unlock(inbox);
    task_defer(inbox->host.core, &inbox->pump);
}

static int start_receiver(struct inbox *inbox, struct error *err)
{
    inbox->is_receiver_stopping = inbox->is_receiver_done = inbox->has_told_end = false;
    inbox->output.error.code = 0;
    return receiver_start(&inbox->receiver, &inbox->receiver_setup, err);
}

static void seek(struct inbox *inbox)
{
    char from[FROM_TEXT_BYTES];
    struct error err;
    lock(inbox);
    memcpy(from, inbox->from, sizeof(from));
    inbox->receiver_generation = inbox->generation;
    inbox->taken = inbox->acknowledged = (struct mark){ 0 };
    inbox->next_position = inbox->gaps.count = 0;
    unlock(inbox);
    if (conf_set(inbox->setup.conf, "receiver.from", from, "the seek", &err) == 0 &&
        start_receiver(inbox, &err) == 0)
        return;
    lock(inbox);
    set_result(inbox, &err);
    signal_and_unlock(inbox);
}

void inbox_fail(struct inbox *inbox, const struct error *why)
{
    lock(inbox);
    inbox->receiver_generation = inbox->generation;
    set_result(inbox, why);
    inbox->is_done = true;
    signal_and_unlock(inbox);
}

static void pump(struct task *task)
{
    static const struct error stopped = { -ERROR_STOPPED, "the receiver was stopped" };
    struct inbox *inbox = OWNER_OF(task, struct inbox, pump);
    free_released(inbox);
    lock(inbox);
    bool is_stopping = inbox->is_stopping;
    bool is_seeking = !is_wanted(inbox);
    bool is_done = inbox->is_done;
    unlock(inbox);
    if (inbox->receiver != NULL && inbox->is_receiver_done) {
        receiver_destroy(inbox->receiver);
        inbox->receiver = NULL;
    }
    if (inbox->receiver != NULL && (is_stopping || is_seeking) && !inbox->is_receiver_stopping) {
        inbox->is_receiver_stopping = true;
        receiver_stop(inbox->receiver);
    } else if (inbox->receiver != NULL) {
        receiver_poke(inbox->receiver);
    } else if (is_stopping && !is_done) {
        inbox_fail(inbox, &stopped);
        inbox->host.on_done(inbox->host.owner, &stopped);
    } else if (is_seeking && !is_done) {
        seek(inbox);
    }
}

int inbox_start(struct inbox *inbox, const struct receiver_setup *setup, struct error *err)
{
    inbox->host = setup->host;
    inbox->receiver_setup = *setup;
    inbox->receiver_setup.output = &inbox->output;
    inbox->receiver_setup.host.on_done = on_done;
    inbox->receiver_setup.host.owner = inbox;
    if (start_receiver(inbox, err) < 0)
        return error_code(err);
    lock(inbox);
    inbox->setup.monitor->task = &inbox->pump;
    unlock(inbox);
    task_defer(inbox->host.core, &inbox->pump);
    return 0;
}

void inbox_cancel(struct inbox *inbox)
{
    lock(inbox);
    inbox->is_stopping = true;
    unlock(inbox);
    if (inbox->receiver != NULL)
        receiver_cancel(inbox->receiver);
    task_defer(inbox->host.core, &inbox->pump);
}

void inbox_detach(struct inbox *inbox)
{
    lock(inbox);
    inbox->setup.monitor->task = NULL;
    unlock(inbox);
    task_cancel(&inbox->pump);
    LIST_EACH(landing, &inbox->landings, struct landing, node)
        landing->pool.core = NULL;
}

int inbox_create(struct inbox **out, const struct inbox_setup *setup, struct error *err)
{
    static const struct output_ops ops = { .write = take_request,
                                           .poll = poll_reader,
                                           .cancel = cancel,
                                           .open_pool = open_pool,
                                           .on_gap = on_gap,
                                           .follow = follow,
                                           .get_progress = inbox_get_progress,
                                           .take_rejections = inbox_take_rejections,
                                           .drop_leases = inbox_drop_leases };
    struct inbox *inbox = calloc(1, sizeof(*inbox));
    if (inbox == NULL)
        return error_no_memory(err);
    inbox->setup = *setup;
    inbox->is_member = conf_is_member(&setup->conf->receiver);
    inbox->output = (struct output){ .ops = &ops,
                                     .name = "the program",
                                     .has_reader = true,
                                     .holds_batches = true,
                                     .takes_messages = true };
    task_init(&inbox->pump, pump);
    list_init(&inbox->landings);
    list_init(&inbox->arrived);
    list_init(&inbox->held);
    list_init(&inbox->released);
    *out = inbox;
    return 0;
}

void inbox_destroy(struct inbox *inbox)
{
    free_parcels(&inbox->arrived);
    free_parcels(&inbox->held);
    free_parcels(&inbox->released);
    LIST_EACH(landing, &inbox->landings, struct landing, node)
        free_landing(landing);
    free(inbox->rejections);
    free(inbox);
}
