#include "brokerd/replica/responder.h"

#include "base/state.h"

#define READER_STAY_NS SECOND

static const struct state_def phases[] = {
    [RESPONDER_IDLE] = { "idle", TO(RESPONDER_ASKED) },
    [RESPONDER_ASKED] = { "asked", TO(RESPONDER_READING) | TO(RESPONDER_SENDING) },
    [RESPONDER_READING] = { "reading", TO(RESPONDER_SENDING) },
    [RESPONDER_SENDING] = { "sending", TO(RESPONDER_IDLE) },
};

static void move(struct responder *responder, enum responder_phase next)
{
    state_check_move(phases, responder->phase, next);
    responder->phase = next;
    responder->used_ns = replica_now(responder->replica);
    stream_wake(responder->replica->stream);
}

static void send_answer(struct responder *responder, enum answer_kind kind)
{
    responder->answer.kind = kind;
    if (responder->answer.end == 0)
        responder->answer.end = replica_store_status(responder->replica->store).durable.position;
    move(responder, RESPONDER_SENDING);
    link_wake(responder->link);
}

static void send_batch(struct responder *responder, const struct batch *batch)
{
    struct answer *answer = &responder->answer;
    responder->batch = batch;
    answer->count = batch->count;
    answer->bytes = batch->bytes;
    answer->mark = batch->mark;
    answer->time_ns = batch->time_ns;
    answer->has_envelopes = batch->has_envelopes;
    counter_add_progress(responder->replica->stream->counters, COUNTER_bytes_replicated,
                         batch->bytes);
    send_answer(responder, ANSWER_FOUND);
}

/* A primary may yet get it from a third replica. A follower has only the asker to get it from. */
static void send_flaw(struct responder *responder, const struct flaw *flaw)
{
    const struct replica *replica = responder->replica;
    bool has_hope = replica->view.record.replicas[0] == replica->identity && flaw != NULL &&
                    flaw->state != FLAW_LASTING;
    send_answer(responder, has_hope ? ANSWER_LATER : ANSWER_LACKING);
}

static bool fill_part(struct responder *responder, struct frame_writer *writer)
{
    const struct batch *batch = responder->batch;
    const uint64_t table_bytes = responder->answer.count * sizeof(struct message);
    const uint64_t left = table_bytes + responder->answer.bytes - responder->sent_bytes;
    uint64_t bytes = min_u64(left, frame_room(writer));
    if (bytes == 0)
        return false;
    if (responder->sent_bytes < table_bytes) {
        bytes = min_u64(bytes, table_bytes - responder->sent_bytes);
        memcpy(frame_body(writer), (const uint8_t *)batch->table + responder->sent_bytes, bytes);
    } else {
        const struct extent piece = batch_step(batch, &responder->cursor, bytes);
        memcpy(frame_body(writer), extent_data(&piece), bytes = piece.bytes);
    }
    frame_commit(writer, FRAME_ANSWER_PART, bytes);
    responder->sent_bytes += bytes;
    return true;
}

static void fill(struct flow *flow, struct frame_writer *writer)
{
    struct responder *responder = OWNER_OF(flow, struct responder, flow);
    const struct answer *answer = &responder->answer;
    if (responder->phase != RESPONDER_SENDING ||
        (!responder->has_sent_answer && !frame_put(writer, FRAME_ANSWER, answer, sizeof(*answer))))
        return;
    responder->has_sent_answer = true;
    while (fill_part(responder, writer))
        continue;
    if (responder->sent_bytes < answer->count * sizeof(struct message) + answer->bytes)
        return;
    if (responder->batch == &responder->reader.batch)
        log_reader_next(&responder->reader);
    parcel_drop(&responder->parcel);
    move(responder, RESPONDER_IDLE);
}

static bool close_reader(struct responder *responder)
{
    if (responder->reader_bytes == 0)
        return true;
    if (!log_reader_is_quiet(&responder->reader))
        return false;
    log_reader_destroy(&responder->reader);
    stream_refund(responder->replica->stream, responder->reader_bytes);
    responder->reader_bytes = 0;
    return true;
}

static int open_reader(struct responder *responder, struct shape shape, struct error *err)
{
    struct store *store = responder->replica->store;
    const uint64_t bytes = store->kind->reader_cost(&shape, shape.batch_bytes);
    if (stream_charge(store->stream, bytes, "a repair", err) < 0)
        return error_code(err);
    responder->reader_bytes = bytes;
    responder->reader_shape = shape;
    if (store->kind->open_reader(store, &responder->reader, shape.batch_bytes, SHARING_NONE, err) <
        0) {
        close_reader(responder);
        return error_code(err);
    }
    responder->reader.awaits_repairs = false;
    return 0;
}

static void look_for_batch(struct responder *responder)
{
    const struct replica_status own = replica_store_status(responder->replica->store);
    const uint64_t position = responder->query.aside.position;
    const uint64_t first = own.superblock->first.position;
    struct log_reader *reader = &responder->reader;
    struct error err;
    if (position < first || position >= own.durable.position) {
        responder->answer.end = position < first ? first : UINT64_MAX;
        send_answer(responder, ANSWER_LACKING);
        return;
    }
    if (!shape_equal(responder->reader_shape, own.superblock->shape) && !close_reader(responder))
        return;
    if (responder->reader_bytes == 0 && open_reader(responder, own.superblock->shape, &err) < 0) {
        send_answer(responder, ANSWER_LATER);
        return;
    }
    if (!reader->is_active || reader->error.code != 0 || reader->position != position)
        log_reader_start(reader, position, NULL);
    move(responder, RESPONDER_READING);
}

static void read_batch(struct responder *responder)
{
    struct log_reader *reader = &responder->reader;
    uint64_t budget = SLICE_BYTES;
    log_reader_fetch(reader);
    const struct batch *batch = log_reader_peek(reader, &budget);
    log_reader_fetch(reader);
    if (batch != NULL) {
        send_batch(responder, batch);
    } else if (reader->error.code == -EBADMSG) {
        responder->answer.end = reader->seek.damage.end;
        send_flaw(responder,
                  flaws_find(replica_store_flaws(responder->replica->store), reader->position));
    } else if (reader->error.code != 0) {
        send_answer(responder, ANSWER_LATER);
    }
}

static void look_for_aside(struct responder *responder)
{
    struct store *store = responder->replica->store;
    const struct replica_status own = replica_store_status(store);
    const struct aside *aside = &responder->query.aside;
    const bool is_of_group = aside->kind == ASIDE_GROUP;
    struct error err;
    if (is_of_group &&
        responder->query.since > own.asides->last_group_changes[log_group_slot(aside->group)]) {
        send_answer(responder, ANSWER_UNCHANGED);
        return;
    }
    if (!is_of_group &&
        (aside = aside_index_find(&own.asides->index, aside->position, aside->group)) == NULL) {
        send_answer(responder, ANSWER_ABSENT);
        return;
    }
    const uint64_t bytes =
        is_of_group ? ASIDE_GROUP_BYTES_MAX : own.superblock->shape.message_bytes;
    if ((responder->parcel = parcel_create(store->stream, 1, bytes, &err)) == NULL) {
        send_answer(responder, ANSWER_LATER);
        return;
    }
    responder->job = (struct aside_job){ ASIDE_READ, *aside, .into = &responder->parcel->batch };
    store->kind->start_aside_job(store, &responder->job);
    move(responder, RESPONDER_READING);
}

/* A group goes on without a file that is damaged, and so must the others. */
static void take_aside(struct responder *responder)
{
    const struct aside_job *job = &responder->job;
    const int code = job->error.code;
    if (code == 0)
        send_batch(responder, job->into);
    else if (job->aside.kind == ASIDE_GROUP && (code == -ENOENT || code == -EBADMSG))
        send_answer(responder, ANSWER_ABSENT);
    else if (code == -EBADMSG)
        send_flaw(responder,
                  flaws_find_aside(replica_store_flaws(responder->replica->store), &job->aside));
    else
        send_answer(responder, ANSWER_LATER);
}

/* Returns how many there are. `out` may be NULL. */
static size_t list_asides(const struct responder *responder, const struct replica_status *own,
                          struct aside *out)
{
    const struct aside_index *index = &own->asides->index;
    const uint64_t end = min_u64(responder->query.aside.position, own->durable.position);
    size_t count = 0;
    for (const struct aside *aside = index->items; aside < index->items + index->count; aside++) {
        if (aside->kind == ASIDE_BROADCAST && aside->position >= end)
            continue;
        if (out != NULL)
            out[count] = aside_make(aside->kind, aside->position, aside->group);
        count++;
    }
    return count;
}

static void look_for_asides(struct responder *responder)
{
    const struct replica_status own = replica_store_status(responder->replica->store);
    struct error err;
    if (responder->query.since > own.asides->last_parking_change) {
        send_answer(responder, ANSWER_UNCHANGED);
        return;
    }
    const uint64_t bytes = list_asides(responder, &own, NULL) * sizeof(struct aside);
    struct parcel *parcel = parcel_create(responder->replica->stream, 0, bytes, &err);
    if ((responder->parcel = parcel) == NULL) {
        send_answer(responder, ANSWER_LATER);
        return;
    }
    list_asides(responder, &own, (void *)parcel->buffer.data);
    send_batch(responder, &parcel->batch);
}

void responder_pump(struct responder *responder)
{
    static void (*const looks[])(struct responder * responder) = {
        [QUERY_BATCH] = look_for_batch,
        [QUERY_ASIDE] = look_for_aside,
        [QUERY_ASIDES] = look_for_asides,
    };
    if (responder->phase == RESPONDER_ASKED)
        looks[responder->query.kind](responder);
    if (responder->phase == RESPONDER_READING && responder->query.kind == QUERY_BATCH)
        read_batch(responder);
    else if (responder->phase == RESPONDER_READING && !responder->job.is_running)
        take_aside(responder);
    if (responder->phase == RESPONDER_IDLE && responder->reader_bytes != 0 &&
        replica_is_past(responder->replica, responder->used_ns + READER_STAY_NS))
        close_reader(responder);
}

int responder_on_query(struct responder *responder, const struct frame *frame, struct error *err)
{
    struct query query;
    if (responder->phase != RESPONDER_IDLE || !frame_read(frame, &query, sizeof(query)) ||
        query.kind >= QUERY_KIND_COUNT || !aside_is_valid(&query.aside))
        return frame_unexpected(frame, err);
    responder->query = query;
    responder->answer = (struct answer){
        .version = replica_store_status(responder->replica->store).asides->last_change + 1
    };
    responder->batch = NULL;
    responder->has_sent_answer = false;
    responder->sent_bytes = 0;
    responder->cursor = (struct batch_cursor){ 0 };
    move(responder, RESPONDER_ASKED);
    return 0;
}

void responder_start(struct responder *responder, struct replica *replica, struct link *link)
{
    *responder = (struct responder){ replica, link, .flow.fill = fill };
    link->side_flow = &responder->flow;
}

bool responder_stop(struct responder *responder)
{
    if (responder->job.is_running || !close_reader(responder))
        return false;
    parcel_drop(&responder->parcel);
    return true;
}
