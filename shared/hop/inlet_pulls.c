/* An inlet requests its payload in order, and checks it once it has landed. */
#include "hop/inlet_internal.h"
#include "reactor/sums.h"

void inlet_count_landed(struct inlet *inlet, struct intake *intake, uint64_t bytes)
{
    intake->landed += bytes;
    if (intake->landed < intake->batch.bytes)
        return;
    struct counters *counters = inlet->setup.counters;
    uint64_t now_ns = core_now(inlet->setup.core);
    counter_record(counters, HISTOGRAM_transfer_latency_ns, now_ns - intake->offered_ns);
    counter_add(counters, COUNTER_transfer_ns, busy_time_leave(&inlet->transfer, now_ns));
    task_defer(inlet->setup.core, &inlet->pump);
}

void inlet_on_pulled(struct flow *flow, struct link_pull *link_pull)
{
    struct inlet *inlet = port_of(flow)->inlet;
    struct inlet_pull *pull = OWNER_OF(link_pull, struct inlet_pull, link_pull);
    pull->next_spare = inlet->spare_pulls;
    inlet->spare_pulls = pull;
    inlet_count_landed(inlet, pull->intake, link_pull->pull.bytes);
    task_defer(inlet->setup.core, &inlet->pump);
}

static bool map_whole(struct inlet *inlet, struct link *link, struct intake *intake)
{
    uint64_t alignment = inlet->setup.maps == MAP_FOR_LOG ? BLOCK_BYTES : 1;
    uint64_t bytes = intake->batch.bytes;
    if (inlet->setup.maps == MAP_NOTHING || !intake->may_map || intake->requested > 0 ||
        (intake->mapped = link_map(link, intake->locators, alignment)) == NULL)
        return false;
    batch_set_payload(&intake->batch, &intake->mapped->buffer, bytes);
    intake->requested = bytes;
    counter_add(inlet->setup.counters, COUNTER_pulls, 1);
    inlet_count_landed(inlet, intake, bytes);
    return true;
}

static int request_piece(struct inlet *inlet, struct intake *intake, struct error *err)
{
    struct link *link = intake->from_sender ? inlet->direct.link : inlet->upstream.link;
    struct inlet_pull *slot = inlet->spare_pulls;
    if (slot == NULL || !link_is_open(link))
        return -EAGAIN;
    if (map_whole(inlet, link, intake))
        return 0;
    struct batch_cursor ahead = inlet->pull_cursor;
    struct link_pull *pull = &slot->link_pull;
    pull->source = locators_step(intake->locators, &ahead, PULL_BYTES_MAX);
    pull->buffer = intake->buffer;
    pull->pull.data = intake->buffer->data + intake->requested;
    int status = link_pull(link, pull, err);
    if (status < 0)
        return status;

    intake->requested += pull->source.bytes;
    /* The link may have shortened it. */
    locators_step(intake->locators, &inlet->pull_cursor, pull->source.bytes);
    slot->intake = intake;
    inlet->spare_pulls = slot->next_spare;
    counter_add(inlet->setup.counters, COUNTER_pulls, 1);
    return 0;
}

static int request_all(struct inlet *inlet, struct error *err)
{
    while (inlet->pulling != NULL) {
        struct intake *intake = inlet->pulling;
        if (intake->requested == intake->batch.bytes) {
            inlet->pulling = LIST_NEXT(&inlet->intakes, intake, struct intake, node);
            inlet->pull_cursor = (struct batch_cursor){ 0 };
            continue;
        }
        int status = request_piece(inlet, intake, err);
        if (status < 0)
            return status == -EAGAIN ? 0 : status;
    }
    return 0;
}

static void count_arrival(struct counters *counters, const struct intake *intake)
{
    counter_add_progress(counters, COUNTER_bytes_received, intake->batch.bytes);
    counter_add(counters, COUNTER_bytes_mapped, intake->mapped != NULL ? intake->batch.bytes : 0);
    counter_add(counters, COUNTER_messages_received, intake->batch.count);
    counter_add(counters, COUNTER_batches_received, 1);
}

static void hand_on(struct inlet *inlet, struct intake *intake)
{
    struct counters *counters = inlet->setup.counters;
    intake->received_ns = core_now(inlet->setup.core);
    counter_add(counters, COUNTER_stage_pull_ns, intake->received_ns - intake->offered_ns);
    if (inlet->setup.is_copy)
        counter_add_progress(counters, COUNTER_bytes_copied, intake->batch.bytes);
    else
        count_arrival(counters, intake);
    list_remove(&intake->node);
    inlet->received = intake->batch.end;
    inlet->setup.events->on_received(inlet, intake);
    task_defer(inlet->setup.core, inlet->setup.wake);
}

/* Whoever holds the bytes is told which message it was, so that it can check its own copy. */
static int report_mismatch(struct inlet *inlet, const struct intake *intake, struct error *err)
{
    uint64_t position = intake->batch.mark.position + intake->scan.message;
    counter_add(inlet->setup.counters, COUNTER_checksum_errors, 1);
    error_format(err, -ERROR_MISMATCH,
                 "the message at position %" PRIu64 " arrived with a wrong "
                 "checksum; suspect the network or the memory of either host",
                 position);
    inlet->upstream.link->mismatch_position = position;
    if (intake->from_sender && link_is_open(inlet->direct.link)) {
        inlet->direct.link->mismatch_position = position;
        link_part(inlet->direct.link, err);
    }
    return error_code(err);
}

static int receive_landed(struct inlet *inlet, struct error *err)
{
    uint64_t budget = SLICE_BYTES;
    LIST_EACH(intake, &inlet->intakes, struct intake, node) {
        if (intake->landed < intake->batch.bytes)
            return 0;
        bool is_left_to_log = intake->mapped != NULL && inlet->setup.maps == MAP_FOR_LOG;
        enum batch_scan_result result =
            inlet->setup.verifies && !is_left_to_log
                ? core_verify(inlet->setup.core, &intake->batch, &intake->scan, &budget,
                              inlet->setup.counters)
                : BATCH_SCAN_DONE;
        if (result == BATCH_SCAN_MORE) {
            task_yield(inlet->setup.core, &inlet->pump);
            return 0;
        }
        if (result == BATCH_SCAN_MISMATCH)
            return report_mismatch(inlet, intake, err);
        hand_on(inlet, intake);
    }
    return 0;
}

bool inlet_is_prepared(struct inlet *inlet)
{
    if (!link_is_open(inlet->upstream.link))
        return false;
    bool upstream_is_ready = !inlet->setup.pulls_upstream || link_prepare(inlet->upstream.link);
    return (!link_is_open(inlet->direct.link) || link_prepare(inlet->direct.link)) &&
           upstream_is_ready;
}

void inlet_pump(struct task *task)
{
    struct inlet *inlet = OWNER_OF(task, struct inlet, pump);
    struct link *link = inlet->upstream.link;
    struct error err;
    if (!link_is_open(link))
        return;
    /* Before the first credit, only a registration that has finished wakes us. */
    if (inlet->ack.credit == 0)
        task_defer(inlet->setup.core, inlet->setup.wake);
    if (request_all(inlet, &err) < 0 || receive_landed(inlet, &err) < 0)
        link_part(link, &err);
}
