/* An open log gathers its entries into writes, and keeps several in flight. */
#include "reactor/sums.h"
#include "store/log_internal.h"
#include "store/write_buffer.h"

enum write_state {
    WRITE_IN_FLIGHT,
    WRITE_REFUSED, /* for want of space, where the file system could not reserve it */
    WRITE_CHECKING,
    WRITE_DONE,
};

struct log_write {
    struct list node;
    struct log *log;
    struct buffer *buffer;
    enum write_state state;
    bool was_refused;
    struct disk_io request; /* the disk consumes `io` */
    struct disk_io io;
    uint64_t sequence;
    struct segment_progress progress;
    uint64_t began_ns;
    const struct batch *foreign; /* the last batch, if its payload is; or NULL */
    struct batch_scan scan;
};

struct pool_layout log_write_layout(const struct shape *shape)
{
    return (struct pool_layout){ .buffer_bytes = write_buffer_capacity(shape),
                                 .tag_bytes = sizeof(struct log_write) };
}

static void reap_writes(struct log *log)
{
    LIST_EACH(write, &log->writes, struct log_write, node) {
        if (write->state == WRITE_IN_FLIGHT || (write->state != WRITE_DONE && !log->error.code))
            return;
        if (log->error.code == 0) {
            struct log_segment *oldest = log_first_open(log);
            struct log_segment *segment = oldest + (write->sequence - oldest->sequence);
            segment->written = write->progress;
            segment->written_ns = write->began_ns;
            log->written = write->progress.mark;
        }
        list_remove(&write->node);
        if (write->request.is_durable)
            log_end_own_sync(log, write->began_ns);
        buffer_drop(write->buffer);
    }
}

static void check_writes(struct log *log)
{
    uint64_t budget = SLICE_BYTES;
    LIST_EACH(write, &log->writes, struct log_write, node) {
        if (write->state != WRITE_CHECKING || log->error.code != 0)
            continue;
        enum batch_scan_result result = core_verify(log->setup.core, write->foreign, &write->scan,
                                                    &budget, log->setup.counters);
        if (result == BATCH_SCAN_MORE) {
            task_yield(log->setup.core, &log->pump);
            break;
        }
        if (result == BATCH_SCAN_MISMATCH)
            log_refuse_message(log, write->foreign->mark.position + write->scan.message);
        write->state = WRITE_DONE;
        task_defer(log->setup.core, log->setup.wake);
    }
    reap_writes(log);
}

static void on_written(struct disk_io *io)
{
    struct log_write *write = OWNER_OF(io, struct log_write, io);
    struct log *log = write->log;
    struct counters *counters = log->setup.counters;
    uint64_t now_ns = core_now(log->setup.core);
    counter_record(counters, HISTOGRAM_write_latency_ns, now_ns - write->began_ns);
    counter_add(counters, COUNTER_write_ns, busy_time_leave(&log->writing, now_ns));
    write->state = io->result < 0           ? WRITE_REFUSED
                   : write->foreign != NULL ? WRITE_CHECKING
                                            : WRITE_DONE;
    if (io->result < 0) {
        struct error err;
        log_describe_io(log, io, write->sequence, &err);
        log_handle_error(log, &err, &log->write_shortage);
        log->refused_writes += !write->was_refused;
        write->was_refused = true;
        /* It may be a long time until it is made again, so it then gets a sync and a check anew. */
        if (write->request.is_durable)
            log_abandon_own_sync(log);
        write->request.is_durable = false;
    } else if (write->was_refused && --log->refused_writes == 0) {
        log->write_shortage.code = 0;
    }
    reap_writes(log);
    log_wake(log);
}

static void submit(struct log *log, struct log_write *write)
{
    write->state = WRITE_IN_FLIGHT;
    write->io = write->request;
    write->began_ns = core_now(log->setup.core);
    busy_time_enter(&log->writing, write->began_ns);
    counter_add(log->setup.counters, COUNTER_writes, 1);
    log->folder.disk->ops->submit(log->folder.disk, &write->io);
}

static struct segment_body describe_last_segment(const struct log *log)
{
    const struct log_segment *segment = log_last_segment(log);
    return (struct segment_body){
        .stream = log->superblock.id,
        .salt = log->superblock.salt,
        .sequence = segment->sequence,
        .previous_bytes = log->segment_count > 1 ? segment[-1].used_bytes : 0,
    };
}

static void stage_segment_record(struct log *log, struct write_buffer *write_buffer)
{
    struct log_segment *segment = log_last_segment(log);
    const struct timed_record before =
        log->segment_count > 1 ? segment[-1].last : (struct timed_record){ 0 };
    segment->first_ns = LIST_FIRST(&log->entries, struct log_entry, node)->batch->time_ns;
    log->index.depth = 0;
    write_buffer_add_segment(write_buffer, segment->start);
    write_buffer_stamp(write_buffer, (struct record_stamp){ .time_ns = segment->first_ns,
                                                            .jump = before.offset,
                                                            .jump_ns = before.time_ns });
}

static void stage_records(struct log *log, struct write_buffer *write_buffer,
                          struct log_write *write)
{
    struct segment_progress *progress = &write->progress;
    struct log_segment *segment = log_last_segment(log);
    if (segment->used_bytes == 0)
        stage_segment_record(log, write_buffer);
    LIST_EACH(entry, &log->entries, struct log_entry, node) {
        const struct batch *batch = entry->batch;
        if (!log_may_write(log, batch) || !write_buffer_add_batch(write_buffer, batch))
            break;
        segment->last =
            (struct timed_record){ segment->used_bytes + write_buffer_last_at(write_buffer),
                                   batch->time_ns };
        write_buffer_stamp(write_buffer, time_index_add(&log->index, segment->last));
        entry->address = (struct log_address){ segment->sequence, segment->last.offset };
        list_remove(&entry->node);
        write->foreign = batch_is_foreign(batch) ? batch : NULL;
        progress->mark = batch->end;
        progress->newest = (struct record_location){ batch->mark, entry->address, batch->time_ns };
    }
}

/* Where records may reach now. */
static uint64_t room_end(const struct log *log)
{
    return log->is_zeroing ? log->zeroing_offset : log_last_segment(log)->file_bytes;
}

/*
 * A sender that waits for each ack gains nothing from a separate sync, so its write makes itself
 * durable. That covers only its own bytes, so all before it must be durable already. If it is
 * refused for want of space it is made again whole, which unlike a second sync cannot succeed
 * without its data.
 */
static bool may_sync_itself(const struct log *log)
{
    const struct log_segment *segment = log_last_segment(log);
    return log->is_in_lockstep && list_is_empty(&log->entries) && log->open_count == 1 &&
           log->sync_parts == 0 && segment->durable_bytes == segment->used_bytes;
}

static void start_write(struct log *log)
{
    struct log_segment *segment = log_last_segment(log);
    struct buffer *buffer = pool_take(&log->write_pool);
    struct log_write *write = pool_tag(buffer);
    struct write_buffer write_buffer = {
        .data = buffer->data,
        .capacity = log->write_pool.layout.buffer_bytes,
        .room = room_end(log) - segment->used_bytes,
        .salt = record_salt(log->superblock.salt, segment->sequence),
        .durable = log->durable.position,
        .segment = describe_last_segment(log),
    };
    *write = (struct log_write){
        .log = log,
        .buffer = buffer,
        .request = { .verb = DISK_WRITE,
                     .file = segment->file,
                     .offset = segment->used_bytes,
                     .done = on_written },
        .sequence = segment->sequence,
    };
    stage_records(log, &write_buffer, write);
    ASSERT(write->progress.mark.position > 0);
    write->request.is_durable = may_sync_itself(log);
    write->progress.bytes = segment->used_bytes +=
        write_buffer_finish(&write_buffer, &write->request);
    list_append(&log->writes, &write->node);
    submit(log, write);
    if (write->request.is_durable)
        log_begin_sync(log, segment, &write->progress);
}

static bool has_room(const struct log *log, uint64_t bytes)
{
    return log->open_count > 0 && !log->must_roll &&
           log_last_segment(log)->used_bytes + bytes <= room_end(log);
}

/* A file that retention is letting go is worth a longer wait than a new one. */
static bool is_time_for_spare(const struct log *log)
{
    const struct log_segment *segment = log_last_segment(log);
    bool awaits_recyclable =
        log->recycle_list.count == 0 && !log_has_saved(log, log->saver.urgent_changes);
    return segment->used_bytes > segment->file_bytes / 4 * (awaits_recyclable ? 3 : 1);
}

/*
 * A log starts with one buffer, since a whole set takes a huge page, whose clearing would cost a
 * short stream more than its writes do. It goes on with that one while there is no memory for more.
 */
static void add_buffers_if_needed(struct log *log)
{
    struct pool *pool = &log->write_pool;
    struct error ignored;
    uint32_t wanted = log->setup.conf->concurrent_writes;
    if (pool->count < wanted && pool->spare_count == 0 && !list_is_empty(&log->entries))
        pool_grow(pool, wanted, &ignored);
}

/* A write that syncs itself goes alone, since it could be told of another write's failure. */
static bool may_start_write(const struct log *log)
{
    const struct log_write *first = LIST_FIRST(&log->writes, struct log_write, node);
    const struct pool *pool = &log->write_pool;
    return pool->spare_count > 0 &&
           pool->count - pool->spare_count < log->setup.conf->concurrent_writes &&
           !list_is_empty(&log->entries) && (first == NULL || !first->request.is_durable);
}

static void start_writes(struct log *log)
{
    /* A reader that does not know envelopes would cut their records off as a torn tail. */
    if (!log_has_saved(log, log->envelopes_change) || !log_has_saved(log, log->opening_change))
        return;
    for (add_buffers_if_needed(log); may_start_write(log); add_buffers_if_needed(log)) {
        const struct batch *batch = LIST_FIRST(&log->entries, struct log_entry, node)->batch;
        uint64_t bytes = write_buffer_batch_bytes(batch);
        if (!log_may_write(log, batch)) {
            log_copy_broadcast(log, batch);
            return;
        }
        if (!has_room(log, bytes) && log->is_zeroing)
            return;
        if (!has_room(log, bytes) && !log_roll(log, batch->mark)) {
            log_start_spare(log, bytes + BLOCK_BYTES);
            return;
        }
        start_write(log);
    }
    if (log->open_count > 0)
        log_zero_ahead(log);
    if (!log->is_closing && !log->has_tried_spare && log->open_count > 0 && is_time_for_spare(log))
        log_start_spare(log, 0);
}

static void repeat_refused_writes(struct log *log)
{
    LIST_EACH(write, &log->writes, struct log_write, node)
        if (write->state == WRITE_REFUSED)
            submit(log, write);
}

/* No batch may come that would begin the next one. */
static void close_last_segment(struct log *log)
{
    const struct log_segment *segment = log_last_segment(log);
    if (log->sync_parts > 0 || log->is_zeroing || segment->durable_bytes < segment->used_bytes)
        return;
    log->folder.disk->ops->close(log->folder.disk, segment->file);
    log->open_count = 0;
    log_wake(log);
}

void log_pump_writes(struct log *log)
{
    check_writes(log);
    if (log->error.code != 0)
        return;
    if (log->sync_parts == 0 && log->open_count > 0)
        log_start_sync(log);
    if (log->must_roll && log->open_count == 1)
        close_last_segment(log);
    if (log->refused_writes == 0)
        start_writes(log);
    else if (!log_is_backing_off(log))
        repeat_refused_writes(log);
}
