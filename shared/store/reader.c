#include "store/reader.h"
#include "reactor/sums.h"

#include <stdlib.h>
#include <string.h>

#define CHUNKS_PER_WINDOW 8
#define SMALLEST_CHUNK_BYTES (64 * KIB)
#define USUAL_CHUNK_BYTES (4 * MIB)

static const struct log_address no_limit = { UINT64_MAX, 0 };

/* No record spans more than ten chunks, which keeps its extents few. */
static struct pool_layout chunk_layout(const struct shape *shape, uint64_t window_bytes,
                                       enum sharing sharing)
{
    uint64_t bytes = min_u64(window_bytes / CHUNKS_PER_WINDOW, USUAL_CHUNK_BYTES);
    bytes =
        max_u64(max_u64(bytes, SMALLEST_CHUNK_BYTES), record_bytes_max(shape) / CHUNKS_PER_WINDOW);
    return (struct pool_layout){ .buffer_bytes = align_up(bytes, BLOCK_BYTES),
                                 .sharing = sharing,
                                 .may_idle = true };
}

/* The largest record must fit wherever in a chunk it starts. */
static uint32_t chunk_count(const struct shape *shape, uint64_t window_bytes)
{
    uint64_t chunk_bytes = chunk_layout(shape, window_bytes, SHARING_NONE).buffer_bytes;
    return (uint32_t)divide_up(max_u64(window_bytes, record_bytes_max(shape)), chunk_bytes) + 1;
}

uint64_t log_reader_cost(const struct shape *shape, uint64_t window_bytes)
{
    return pool_cost(chunk_layout(shape, window_bytes, SHARING_NONE),
                     chunk_count(shape, window_bytes)) +
           record_body_bytes_max(shape);
}

static void free_memory(struct log_reader *reader)
{
    pool_empty(&reader->pool);
    free(reader->chunks);
    free(reader->batch.table);
}

int log_reader_init(struct log_reader *reader, struct log *log, uint64_t window_bytes,
                    enum sharing sharing, struct task *wake, struct error *err)
{
    const struct shape *shape = &log->superblock.shape;
    *reader = (struct log_reader){ .wake = wake, .awaits_repairs = true, .file = -1 };
    list_init(&reader->pin.node);
    pool_init(&reader->pool, log->setup.core, chunk_layout(shape, window_bytes, sharing));
    if (pool_grow(&reader->pool, chunk_count(shape, window_bytes), err) < 0)
        return error_code(err);
    reader->chunks = calloc(reader->pool.count, sizeof(struct buffer *));
    batch_reset(&reader->batch, calloc(record_body_bytes_max(shape), 1));
    if (reader->chunks == NULL || reader->batch.table == NULL) {
        free_memory(reader);
        return error_no_memory(err);
    }
    reader->log = log;
    return 0;
}

static struct disk *disk_of(const struct log_reader *reader)
{
    return reader->log->folder.disk;
}

static uint64_t chunk_bytes(const struct log_reader *reader)
{
    return reader->pool.layout.buffer_bytes;
}

static struct buffer **chunk_slot(const struct log_reader *reader, uint64_t index)
{
    return &reader->chunks[index % reader->pool.count];
}

/* The contiguous bytes from `at` on, at most `limit` of them. */
static struct extent piece_at(const struct log_reader *reader, uint64_t at, uint64_t limit)
{
    uint64_t offset = at % chunk_bytes(reader);
    return (struct extent){ *chunk_slot(reader, at / chunk_bytes(reader)), offset,
                            min_u64(limit, chunk_bytes(reader) - offset) };
}

static void drop_chunks_before(struct log_reader *reader, uint64_t index)
{
    while (reader->first_chunk < min_u64(index, reader->end_chunk))
        buffer_drop(*chunk_slot(reader, reader->first_chunk++));
}

static void close_file(struct log_reader *reader)
{
    if (reader->file >= 0)
        disk_of(reader)->ops->close(disk_of(reader), reader->file);
    reader->file = -1;
}

/* The kernel may still be reading into the chunks, so a change of course waits for quiet. */
static void restart(struct log_reader *reader)
{
    drop_chunks_before(reader, UINT64_MAX);
    close_file(reader);
    reader->must_restart = false;
    reader->read_error.code = 0;
    reader->first_chunk = reader->end_chunk = reader->requested = reader->landed = 0;
    reader->parsed = reader->start.offset % BLOCK_BYTES;
    reader->parse_at = reader->request_at = reader->start;
    reader->request_at.offset -= reader->parsed;
}

void log_reader_destroy(struct log_reader *reader)
{
    if (reader->log == NULL)
        return;
    ASSERT(log_reader_is_quiet(reader));
    log_reader_stop(reader);
    restart(reader);
    log_unpin(&reader->pin);
    free_memory(reader);
}

void log_reader_close_file(struct log_reader *reader)
{
    if (reader->log != NULL && log_reader_is_quiet(reader))
        close_file(reader);
}

void log_reader_stop(struct log_reader *reader)
{
    batch_drop_extents(&reader->batch);
    reader->has_batch = false;
    reader->is_active = false;
    reader->must_restart = true;
}

void log_reader_start(struct log_reader *reader, uint64_t position,
                      const struct log_address *record)
{
    log_reader_stop(reader);
    reader->is_active = true;
    reader->error.code = 0;
    reader->position = position;
    reader->has_sought = reader->has_met_bad_read = false;
    reader->state = record != NULL ? READER_POSITIONED : READER_UNPOSITIONED;
    reader->start = record != NULL ? *record : (struct log_address){ 0 };
    reader->limit = no_limit;
}

void log_reader_limit(struct log_reader *reader, struct log_address address)
{
    reader->limit = address;
}

static void fail_io(struct log_reader *reader, int code)
{
    if (reader->read_error.code == 0)
        error_format_system(&reader->read_error, code, "cannot read %s",
                            folder_segment_path(&reader->log->folder, reader->file_segment).text);
}

static void open_file(struct job *job)
{
    struct log_reader *reader = OWNER_OF(job, struct log_reader, open_job);
    const struct file_path path = folder_segment_path(&reader->log->folder, reader->file_segment);
    reader->file = disk_of(reader)->ops->open(disk_of(reader), path.text, DISK_OPEN_READ);
}

/* The owner's retention runs before the next fetch, so a busy reader does not pin for ever. */
static void on_io_done(struct log_reader *reader)
{
    if (log_reader_is_quiet(reader))
        log_unpin(&reader->pin);
    task_defer(reader->log->setup.core, reader->wake);
}

static void on_opened(struct job *job)
{
    struct log_reader *reader = OWNER_OF(job, struct log_reader, open_job);
    reader->is_opening = false;
    if (reader->file < 0)
        fail_io(reader, reader->file);
    on_io_done(reader);
}

static bool have_file(struct log_reader *reader)
{
    if (reader->file >= 0 && reader->file_segment == reader->request_at.segment)
        return true;
    if (log_reader_is_quiet(reader)) {
        close_file(reader);
        reader->file_segment = reader->request_at.segment;
        reader->is_opening = true;
        reader->open_job = (struct job){ .work = open_file, .done = on_opened };
        core_offload(reader->log->setup.core, &reader->open_job);
    }
    return false;
}

static void on_read(struct disk_io *io)
{
    struct reader_io *finished = OWNER_OF(io, struct reader_io, io);
    struct log_reader *reader = finished->reader;
    const struct log_setup *setup = &reader->log->setup;
    counter_add(setup->counters, COUNTER_reloads, 1);
    counter_add(setup->counters, COUNTER_stage_reload_ns,
                core_now(setup->core) - finished->began_ns);
    finished->is_done = true;
    while (reader->reads_ended < reader->reads_begun) {
        const struct reader_io *read = &reader->reads[reader->reads_ended % READER_READS_MAX];
        if (!read->is_done)
            break;
        if (read->io.result < 0)
            fail_io(reader, read->io.result);
        reader->landed += reader->read_error.code == 0 ? read->bytes : 0;
        reader->reads_ended++;
    }
    on_io_done(reader);
}

/*
 * Moves an address at the end of a full segment to the start of the next, adding the rest of the
 * last block to `*passed`. Returns its segment, or NULL if the log no longer has that.
 */
static const struct log_segment *step_segment(const struct log *log, struct log_address *address,
                                              uint64_t *passed)
{
    const struct log_segment *segment = log_find_segment(log, address->segment);
    while (segment != NULL && segment + 1 < log->segments + log->segment_count &&
           address->offset >= segment->used_bytes) {
        *passed += align_up(address->offset, BLOCK_BYTES) - address->offset;
        *address = (struct log_address){ (++segment)->sequence, 0 };
    }
    return segment;
}

static uint64_t readable_bytes(struct log_reader *reader)
{
    struct log_address *at = &reader->request_at;
    const struct log_segment *segment = step_segment(reader->log, at, &reader->requested);
    if (segment == NULL || at->segment > reader->limit.segment)
        return 0;
    uint64_t end = segment->durable_bytes;
    if (at->segment == reader->limit.segment)
        end = min_u64(end, reader->limit.offset);
    return align_up(end, BLOCK_BYTES) - min_u64(align_up(end, BLOCK_BYTES), at->offset);
}

static bool request(struct log_reader *reader)
{
    uint64_t bytes = readable_bytes(reader);
    if (bytes == 0 || !have_file(reader))
        return false;
    if (reader->requested == reader->end_chunk * chunk_bytes(reader)) {
        if (reader->pool.spare_count == 0)
            return false;
        *chunk_slot(reader, reader->end_chunk++) = pool_take(&reader->pool);
    }
    struct extent piece = piece_at(reader, reader->requested, bytes);
    struct reader_io *read = &reader->reads[reader->reads_begun++ % READER_READS_MAX];
    *read = (struct reader_io){
        .io = { .verb = DISK_READ,
                .file = reader->file,
                .offset = reader->request_at.offset,
                .parts = { { extent_data(&piece), piece.bytes } },
                .part_count = 1,
                .done = on_read },
        .reader = reader,
        .bytes = piece.bytes,
        .began_ns = core_now(reader->log->setup.core),
    };
    reader->requested += piece.bytes;
    reader->request_at.offset += piece.bytes;
    disk_of(reader)->ops->submit(disk_of(reader), &read->io);
    return true;
}

static bool must_await_repair(const struct log_reader *reader)
{
    const struct flaw *flaw = flaws_find(&reader->log->flaws, reader->position);
    return reader->awaits_repairs && superblock_is_of_replica(&reader->log->superblock) &&
           flaw != NULL && flaw->state == FLAW_IN_HAND;
}

/* For a replica, what the disk cannot read, or has lost, is a flaw too. Returns whether to wait for
 * its repair.
 */
static bool note_bad_read(struct log_reader *reader, const struct error *error)
{
    struct log *log = reader->log;
    bool is_bad = error->code == -EIO || error->code == -ENODATA || error->code == -ENOENT;
    if (!is_bad || reader->has_met_bad_read || !superblock_is_of_replica(&log->superblock))
        return false;
    reader->has_met_bad_read = true;
    flaws_add(&log->flaws, (struct span){ reader->position, reader->position + 1 });
    task_defer(log->setup.core, log->setup.wake);
    return must_await_repair(reader);
}

static void find_start(struct log_reader *reader)
{
    struct log *log = reader->log;
    if (reader->state == READER_SEEKING &&
        (reader->seek.error.code == -EBADMSG ? must_await_repair(reader)
                                             : note_bad_read(reader, &reader->seek.error)))
        reader->state = READER_AWAITS_REPAIR;
    if (reader->state == READER_AWAITS_REPAIR && must_await_repair(reader))
        return;
    if (reader->state == READER_SEEKING) {
        reader->state = READER_POSITIONED;
        reader->has_sought = true;
        reader->error = reader->seek.error;
        reader->start = reader->seek.address;
        return;
    }
    if (log_check_kept(log, reader->position, &reader->error) < 0 ||
        reader->position >= log->durable.position)
        return;
    const struct log_segment *segment = log_segment_before(log, reader->position);
    if (reader->state == READER_UNPOSITIONED && segment != NULL &&
        segment->start.position == reader->position) {
        reader->state = READER_POSITIONED;
        reader->start = (struct log_address){ segment->sequence, 0 };
    } else {
        reader->state = READER_SEEKING;
        log_seek_start(&reader->seek, log, reader->position, reader->wake);
    }
}

static bool is_reading(const struct log_reader *reader)
{
    return reader->is_active && !reader->must_restart && reader->error.code == 0;
}

void log_reader_fetch(struct log_reader *reader)
{
    if (reader->must_restart && log_reader_is_quiet(reader)) {
        if (reader->is_active && reader->state != READER_POSITIONED && reader->error.code == 0)
            find_start(reader);
        restart(reader);
        reader->must_restart = reader->is_active && reader->state != READER_POSITIONED;
    }
    while (is_reading(reader) && !reader->is_opening && reader->read_error.code == 0 &&
           reader->reads_begun - reader->reads_ended < READER_READS_MAX && request(reader))
        continue;
    if (is_reading(reader) && !log_reader_is_quiet(reader))
        log_pin(reader->log, &reader->pin, reader->parse_at.segment);
    /* An open file would keep the space of a segment that retention has deleted. */
    if (reader->file_segment < reader->log->superblock.first_sequence)
        log_reader_close_file(reader);
}

static void copy_out(const struct log_reader *reader, uint64_t at, void *out, uint64_t bytes)
{
    for (uint64_t done = 0; done < bytes;) {
        struct extent piece = piece_at(reader, at + done, bytes - done);
        memcpy((uint8_t *)out + done, extent_data(&piece), piece.bytes);
        done += piece.bytes;
    }
}

static bool require_seek(struct log_reader *reader)
{
    bool is_gone = log_find_segment(reader->log, reader->parse_at.segment) == NULL;
    if (reader->has_sought && !is_gone && reader->read_error.code != 0)
        reader->error = reader->read_error;
    else if (reader->has_sought && !is_gone)
        error_format(&reader->error, -EIO,
                     "%s reads differently each time, at position %" PRIu64 "; suspect the disk",
                     reader->log->folder.path, reader->position);
    log_reader_stop(reader);
    reader->is_active = true;
    reader->state = READER_MUST_SEEK;
    if (note_bad_read(reader, &reader->error)) {
        reader->error.code = 0;
        reader->state = READER_AWAITS_REPAIR;
    }
    task_defer(reader->log->setup.core, reader->wake);
    return false;
}

/* Whether this much has landed after what is parsed. If it never will, the course is lost. */
static bool has_landed(struct log_reader *reader, uint64_t bytes)
{
    if (reader->landed >= reader->parsed + bytes)
        return true;
    return reader->read_error.code != 0 && require_seek(reader);
}

static void take_payload(struct log_reader *reader, const struct record_header *header)
{
    uint64_t at = reader->parsed + record_payload_at(header);
    for (uint64_t done = 0; done < header->payload_bytes;) {
        struct extent piece = piece_at(reader, at + done, header->payload_bytes - done);
        batch_add_extent(&reader->batch, piece.buffer, piece.offset, piece.bytes);
        done += piece.bytes;
    }
    reader->scan = (struct batch_scan){ 0 };
    reader->has_batch = true;
}

static uint64_t read_time(const struct log_reader *reader, const struct record_header *header,
                          uint32_t salt)
{
    struct record_stamp stamp = { 0 };
    if (record_has_room_for_stamp(header))
        copy_out(reader, reader->parsed + record_stamp_at(header), &stamp, sizeof(stamp));
    record_check_stamp(header, &stamp, salt);
    return stamp.time_ns;
}

/* Returns whether it got past one more record. */
static bool parse_record(struct log_reader *reader)
{
    const struct log *log = reader->log;
    struct record_header header;
    const struct log_segment *segment = step_segment(log, &reader->parse_at, &reader->parsed);
    if (segment == NULL)
        return require_seek(reader);
    if (!range_fits(reader->parse_at.offset, sizeof(header), segment->durable_bytes))
        return reader->position < log->durable.position && require_seek(reader);
    if (!has_landed(reader, sizeof(header)))
        return false;
    copy_out(reader, reader->parsed, &header, sizeof(header));
    if (!record_is_plausible(&header, &log->superblock.shape) ||
        !range_fits(reader->parse_at.offset, record_bytes(&header), segment->durable_bytes))
        return require_seek(reader);
    if (!has_landed(reader, sizeof(header) + header.body_bytes))
        return false;
    copy_out(reader, reader->parsed + sizeof(header), reader->batch.table, header.body_bytes);
    uint32_t salt = record_salt(log->superblock.salt, reader->parse_at.segment);
    if (header.checksum != record_checksum(&header, reader->batch.table, salt))
        return require_seek(reader);
    if (!has_landed(reader, record_bytes(&header)))
        return false;

    if (record_is_batch(&header)) {
        if (!record_to_batch(&header, &log->superblock.shape, &reader->batch) ||
            header.mark.position > reader->position ||
            reader->batch.end.position <= reader->position)
            return require_seek(reader);
        reader->batch.time_ns = read_time(reader, &header, salt);
        reader->batch_at = reader->parse_at;
        take_payload(reader, &header);
    }
    reader->parsed += record_bytes(&header);
    reader->parse_at.offset += record_bytes(&header);
    drop_chunks_before(reader, reader->parsed / chunk_bytes(reader));
    return true;
}

const struct batch *log_reader_peek(struct log_reader *reader, uint64_t *budget)
{
    if (!is_reading(reader))
        return NULL;
    while (!reader->has_batch)
        if (!parse_record(reader))
            return NULL;
    /* Whatever verify_checksums says: a disk can damage data long after it was in flight. */
    enum batch_scan_result result = core_verify(reader->log->setup.core, &reader->batch,
                                                &reader->scan, budget, reader->log->setup.counters);
    if (result == BATCH_SCAN_MORE)
        task_yield(reader->log->setup.core, reader->wake);
    if (result == BATCH_SCAN_MISMATCH) {
        counter_add(reader->log->setup.counters, COUNTER_checksum_errors, 1);
        require_seek(reader);
    }
    return result == BATCH_SCAN_DONE ? &reader->batch : NULL;
}

void log_reader_next(struct log_reader *reader)
{
    counter_add(reader->log->setup.counters, COUNTER_bytes_reloaded, reader->batch.bytes);
    reader->position = reader->batch.end.position;
    reader->has_sought = reader->has_met_bad_read = false;
    batch_drop_extents(&reader->batch);
    reader->has_batch = false;
}
