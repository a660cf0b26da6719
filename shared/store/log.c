/* A log's writes and syncs. */
#include <stdlib.h>

#include "base/state.h"
#include "store/log_internal.h"
#include "store/staging.h"

struct log_write {
    struct list node;
    struct log *log;
    struct buffer *buffer;
    struct disk_io io;
    struct log_address end_address;
    struct mark end;
    uint64_t began_ns;
    bool is_done;
};

static const struct state_def states[] = {
    [LOG_OPENING] = { "opening", TO(LOG_OPEN) | TO(LOG_CLOSED) },
    [LOG_OPEN] = { "open", TO(LOG_TRIMMING) },
    [LOG_TRIMMING] = { "trimming", TO(LOG_CLOSED) },
    [LOG_CLOSED] = { "closed", 0 },
};

static void wake_all(struct log *log)
{
    task_defer(log->setup.core, &log->pump);
    task_defer(log->setup.core, log->setup.wake);
}

void log_move(struct log *log, enum log_state next)
{
    state_check_move(states, log->state, next);
    log->state = next;
    wake_all(log);
}

void log_fail(struct log *log, const struct error *err)
{
    if (log->error.code == 0)
        log->error = *err;
    wake_all(log);
}

static void fail_io(struct log *log, int code, const char *verb, uint64_t sequence)
{
    struct error err;
    error_format_system(&err, code, "cannot %s %s", verb,
                        folder_segment_path(&log->folder, sequence).text);
    log_fail(log, &err);
}

static void on_written(struct disk_io *io)
{
    struct log_write *finished = OWNER_OF(io, struct log_write, io);
    struct log *log = finished->log;
    struct counters *counters = log->setup.counters;
    uint64_t now_ns = core_now(log->setup.core);
    counter_record(counters, HISTOGRAM_write_latency_ns, now_ns - finished->began_ns);
    counter_add(counters, COUNTER_write_ns, busy_time_leave(&log->writing, now_ns));
    finished->is_done = true;
    if (io->result < 0)
        fail_io(log, io->result, "write", finished->end_address.segment);

    LIST_EACH(write, &log->writes, struct log_write, node) {
        if (!write->is_done)
            break;
        if (log->error.code == 0) {
            struct log_segment *segment = &log->segments[write->end_address.segment];
            segment->written_bytes = write->end_address.offset;
            segment->written = write->end;
            log->written = write->end;
        }
        list_remove(&write->node);
        buffer_drop(write->buffer);
    }
    wake_all(log);
}

static void stage_segment_record(struct log *log, struct staging *staging, struct mark mark)
{
    uint64_t sequence = log->segment_count - 1;
    const struct segment_body body = {
        .stream = log->identity.id,
        .salt = log->identity.salt,
        .sequence = sequence,
        .previous_bytes = sequence > 0 ? log->segments[sequence - 1].used_bytes : 0,
    };
    staging_add_note(staging, RECORD_SEGMENT, mark, &body, sizeof(body));
}

/* Returns the mark after the last record. */
static struct mark stage_records(struct log *log, struct staging *staging)
{
    const struct log_entry *first = LIST_FIRST(&log->entries, struct log_entry, node);
    struct mark mark = first != NULL ? first->batch->mark : log->appended;
    uint64_t start = log_last_segment(log)->used_bytes;
    if (start == 0)
        stage_segment_record(log, staging, mark);
    if (first == NULL) {
        staging_add_note(staging, RECORD_END, mark, "", 0);
        log->end_is_submitted = true;
    }
    LIST_EACH(entry, &log->entries, struct log_entry, node) {
        entry->address = (struct log_address){ log->segment_count - 1, start + staging->used };
        if (!staging_add_batch(staging, entry->batch))
            break;
        list_remove(&entry->node);
        mark = entry->batch->end;
    }
    return mark;
}

static void submit_write(struct log *log)
{
    struct log_segment *segment = log_last_segment(log);
    struct buffer *buffer = pool_take(&log->write_pool);
    struct log_write *write = pool_tag(buffer);
    struct staging staging = {
        .data = buffer->data,
        .capacity = log->write_pool.layout.buffer_bytes,
        .room = segment->file_bytes - segment->used_bytes,
        .salt = record_salt(log->identity.salt, log->segment_count - 1),
        .durable = log->durable.position,
    };
    *write = (struct log_write){
        .log = log,
        .buffer = buffer,
        .io = { .verb = DISK_WRITE,
                .file = segment->file,
                .offset = segment->used_bytes,
                .done = on_written },
        .end = stage_records(log, &staging),
        .began_ns = core_now(log->setup.core),
    };
    segment->used_bytes += staging_finish(&staging, &write->io);
    write->end_address = (struct log_address){ log->segment_count - 1, segment->used_bytes };
    list_append(&log->writes, &write->node);
    busy_time_enter(&log->writing, write->began_ns);
    counter_add(log->setup.counters, COUNTER_writes, 1);
    log->folder.disk->ops->submit(log->folder.disk, &write->io);
}

/* The room that the next write needs, or 0. The end waits so as to vouch for all before it. */
static uint64_t next_write_bytes(const struct log *log)
{
    const struct log_entry *first = LIST_FIRST(&log->entries, struct log_entry, node);
    if (first != NULL)
        return staging_batch_bytes(first->batch);
    bool end_is_due =
        log->is_ending && !log->end_is_submitted && log->durable.position == log->appended.position;
    return end_is_due ? BLOCK_BYTES : 0;
}

static void submit_writes(struct log *log)
{
    for (uint64_t bytes = 0;
         log->write_pool.spare_count > 0 && (bytes = next_write_bytes(log)) > 0;) {
        const struct log_segment *segment = log_last_segment(log);
        if (segment->used_bytes + bytes > segment->file_bytes && !log_roll(log)) {
            log_start_spare(log);
            return;
        }
        submit_write(log);
    }
    if (!log->is_closing &&
        log_last_segment(log)->used_bytes > log_last_segment(log)->file_bytes / 4)
        log_start_spare(log);
}

static void on_synced(struct disk_io *io)
{
    struct log *log = OWNER_OF(io, struct log, sync);
    struct counters *counters = log->setup.counters;
    uint64_t now_ns = core_now(log->setup.core);
    counter_record(counters, HISTOGRAM_sync_latency_ns, now_ns - log->sync_began_ns);
    counter_add(counters, COUNTER_sync_ns, now_ns - log->sync_began_ns);
    counter_add(counters, COUNTER_syncs, 1);
    log->is_syncing = false;
    if (io->result < 0)
        fail_io(log, io->result, "sync", log->first_unsynced);
    if (log->error.code == 0) {
        const struct log_segment *last = log_last_segment(log);
        counter_add(counters, COUNTER_bytes_durable,
                    log->sync_target.written.offset - log->durable.offset);
        log->segments[log->first_unsynced].durable_bytes = log->sync_target.written_bytes;
        log->durable = log->sync_target.written;
        log->has_ended = log->end_is_submitted && last->durable_bytes == last->used_bytes;
        if (!log->end_is_submitted)
            counter_set(counters, COUNTER_finished_at_ns, now_ns);
    }
    wake_all(log);
}

/* One file at a time and oldest first, so that what is durable never has a gap. */
static void submit_sync(struct log *log)
{
    struct disk *disk = log->folder.disk;
    struct log_segment *segment = &log->segments[log->first_unsynced];
    for (; segment != log_last_segment(log) && segment->durable_bytes == segment->used_bytes;
         segment++) {
        disk->ops->close(disk, segment->file);
        log->first_unsynced++;
    }
    if (segment->durable_bytes == segment->written_bytes)
        return;
    log->is_syncing = true;
    log->sync_target = *segment;
    log->sync_began_ns = core_now(log->setup.core);
    log->sync = (struct disk_io){ .verb = DISK_SYNC, .file = segment->file, .done = on_synced };
    disk->ops->submit(disk, &log->sync);
}

static bool is_quiet(const struct log *log)
{
    return list_is_empty(&log->writes) && !log->is_syncing && !log->job_is_running;
}

static void pump(struct task *task)
{
    struct log *log = OWNER_OF(task, struct log, pump);
    if (log->state != LOG_OPEN)
        return;
    if (log->error.code == 0) {
        if (!log->is_syncing)
            submit_sync(log);
        submit_writes(log);
    }
    if (!is_quiet(log))
        return;
    /* A spare that could not be made matters only now that all before it is durable. */
    if (log->error.code == 0 && next_write_bytes(log) > 0)
        log_fail(log, &log->job_error);
    if (log->error.code != 0 || log->is_closing)
        log_start_trimming(log);
}

void log_append(struct log *log, struct log_entry *entry)
{
    ASSERT(!log->is_closing && mark_equal(entry->batch->mark, log->appended));
    log->appended = entry->batch->end;
    if (log->error.code != 0)
        return;
    list_append(&log->entries, &entry->node);
    task_defer(log->setup.core, &log->pump);
}

void log_close(struct log *log, bool ends)
{
    if (log->is_closing)
        return;
    log->is_closing = true;
    log->is_ending = ends;
    task_defer(log->setup.core, &log->pump);
}

static struct pool_layout write_layout(const struct shape *shape)
{
    return (struct pool_layout){ staging_capacity(shape), sizeof(struct log_write), false };
}

uint64_t log_cost(const struct shape *shape, uint32_t writes_max)
{
    return pool_cost(write_layout(shape), writes_max);
}

static struct log *create(const struct log_setup *setup, const struct folder *folder)
{
    struct log *log = allocate(1, sizeof(*log));
    log->setup = *setup;
    log->folder = *folder;
    log->spare.file = -1;
    task_init(&log->pump, pump);
    list_init(&log->entries);
    list_init(&log->writes);
    return log;
}

struct log *log_load(const struct log_setup *setup, const struct folder *folder)
{
    struct log *log = create(setup, folder);
    log_start_loading(log);
    return log;
}

struct log *log_create(const struct log_setup *setup, const struct folder *folder)
{
    struct log *log = create(setup, folder);
    log->identity.shape = setup->shape;
    core_random(setup->core, &log->identity.id, sizeof(log->identity.id));
    core_random(setup->core, &log->identity.salt, sizeof(log->identity.salt));
    pool_init(&log->write_pool, setup->core, write_layout(&setup->shape));
    if (pool_grow(&log->write_pool, setup->writes_max, &log->error) < 0)
        log_move(log, LOG_CLOSED);
    else
        log_start_creating(log);
    return log;
}

void log_destroy(struct log *log)
{
    ASSERT(log->state == LOG_CLOSED);
    task_cancel(&log->pump);
    free(log->segments);
    free(log);
}
