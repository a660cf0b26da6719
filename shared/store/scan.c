#include "store/scan.h"

#include <stdlib.h>
#include <string.h>

#define READ_BYTES (256 * KIB)

static struct disk *disk_of(const struct scan *scan)
{
    return scan->folder.disk;
}

static void close_file(struct scan *scan)
{
    if (scan->file >= 0)
        disk_of(scan)->ops->close(disk_of(scan), scan->file);
    scan->file = -1;
}

static bool succeeded(struct scan *scan, size_t index, int status)
{
    if (status < 0 && scan->error.code == 0)
        error_format_system(&scan->error, status, "cannot read %s",
                            folder_segment_path(&scan->folder, scan->sequences[index]).text);
    return status >= 0;
}

static int open_segment(struct scan *scan, size_t index, struct disk_stat *stat)
{
    struct disk *disk = disk_of(scan);
    const struct file_path path = folder_segment_path(&scan->folder, scan->sequences[index]);
    int file = disk->ops->open(disk, path.text, DISK_OPEN_READ);
    /* A live broker removes the segment that it had made ahead of need. */
    bool was_spare = file == -ENOENT && index + 1 == scan->segment_count;
    if (!was_spare && succeeded(scan, index, file))
        succeeded(scan, index, disk->ops->stat(disk, file, stat));
    stat->bytes -= stat->bytes % BLOCK_BYTES;
    return file;
}

static uint32_t salt_of(const struct scan *scan, size_t index)
{
    return record_salt(scan->superblock.salt, scan->sequences[index]);
}

static bool is_sound(struct scan *scan, size_t index, const struct record_header *header,
                     const void *body)
{
    if (header->checksum != record_checksum(header, body, salt_of(scan, index)))
        return false;
    scan->proven = max_u64(scan->proven, header->durable);
    return true;
}

struct segment_head scan_read_head(struct scan *scan, size_t index)
{
    union {
        _Alignas(BLOCK_BYTES) uint8_t bytes[BLOCK_BYTES];
        struct {
            struct record_header header;
            struct segment_body body;
            struct record_stamp stamp;
        };
    } block = { 0 };
    struct segment_head head = { 0 };
    int file = open_segment(scan, index, &head.stat);
    if (file < 0)
        return head;
    if (head.stat.bytes > 0)
        succeeded(scan, index,
                  disk_perform(disk_of(scan), DISK_READ, file, 0, &block, BLOCK_BYTES));
    disk_of(scan)->ops->close(disk_of(scan), file);
    head.is_sound = block.header.kind == RECORD_SEGMENT &&
                    record_is_plausible(&block.header, &scan->superblock.shape) &&
                    is_sound(scan, index, &block.header, &block.body);
    head.mark = block.header.mark;
    head.previous_bytes = block.body.previous_bytes;
    if (head.is_sound && record_check_stamp(&block.header, &block.stamp, salt_of(scan, index)))
        head.stamp = block.stamp;
    else
        head.has_bad_stamp = record_has_room_for_stamp(&block.header);
    return head;
}

/* What lies past the end that the next segment names was dropped by a recovery, whole or not. */
static bool use_segment(struct scan *scan, size_t index)
{
    struct disk_stat stat = { 0 };
    if (index >= scan->segment_count || scan->error.code != 0)
        return false;
    if (scan->file >= 0 && scan->file_index == index)
        return true;
    close_file(scan);
    scan->file_index = index;
    scan->window_bytes = 0;
    scan->file = open_segment(scan, index, &stat);
    scan->file_bytes = stat.bytes;
    if (index + 1 < scan->segment_count &&
        scan->sequences[index + 1] == scan->sequences[index] + 1) {
        const struct segment_head next = scan_read_head(scan, index + 1);
        if (next.is_sound)
            scan->file_bytes = min_u64(scan->file_bytes, next.previous_bytes);
    }
    return scan->file >= 0 && scan->error.code == 0;
}

/* The bytes at a place, until the next call; or NULL if the file does not have them. */
static const uint8_t *view(struct scan *scan, struct scan_location location, uint64_t bytes)
{
    if (!use_segment(scan, location.index) || !range_fits(location.offset, bytes, scan->file_bytes))
        return NULL;
    if (location.offset < scan->window_offset ||
        !range_fits(location.offset - scan->window_offset, bytes, scan->window_bytes)) {
        uint64_t start = location.offset - location.offset % BLOCK_BYTES;
        uint64_t wanted = max_u64(align_up(location.offset + bytes, BLOCK_BYTES) - start,
                                  scan->reads_ahead ? READ_BYTES : 0);
        scan->window_offset = start;
        scan->window_bytes = min_u64(wanted, align_up(scan->file_bytes, BLOCK_BYTES) - start);
        if (!succeeded(scan, location.index,
                       disk_perform(disk_of(scan), DISK_READ, scan->file, start, scan->window.data,
                                    scan->window_bytes)))
            return NULL;
    }
    return scan->window.data + (location.offset - scan->window_offset);
}

static bool read_header(struct scan *scan, struct scan_location location,
                        struct record_header *header)
{
    const uint8_t *data = view(scan, location, sizeof(*header));
    if (data == NULL)
        return false;
    memcpy(header, data, sizeof(*header));
    return record_is_plausible(header, &scan->superblock.shape);
}

static bool read_stamp(struct scan *scan, struct scan_location location,
                       const struct record_header *header, struct record_stamp *stamp)
{
    location.offset += record_stamp_at(header);
    const uint8_t *data =
        record_has_room_for_stamp(header) ? view(scan, location, sizeof(*stamp)) : NULL;
    *stamp = (struct record_stamp){ 0 };
    if (data != NULL)
        memcpy(stamp, data, sizeof(*stamp));
    return record_check_stamp(header, stamp, salt_of(scan, location.index));
}

bool scan_read_stamp(struct scan *scan, struct scan_location location, struct record_header *header,
                     struct record_stamp *stamp)
{
    scan->reads_ahead = false;
    return read_header(scan, location, header) && record_is_batch(header) &&
           read_stamp(scan, location, header, stamp);
}

/* Whether a sound header and body lie at a place. The body is left in the batch's table. */
static bool read_record(struct scan *scan, struct scan_location location,
                        struct record_header *header)
{
    if (!read_header(scan, location, header))
        return false;
    if (record_is_batch(header))
        scan->reads_ahead = header->payload_bytes < READ_BYTES;
    const uint8_t *data = view(scan, location, sizeof(*header) + header->body_bytes);
    if (data == NULL)
        return false;
    memcpy(scan->batch.table, data + sizeof(*header), header->body_bytes);
    return is_sound(scan, location.index, header, scan->batch.table);
}

static bool view_payload(struct scan *scan, struct scan_location location,
                         const struct record_header *header)
{
    struct batch *batch = &scan->batch;
    location.offset += record_payload_at(header);
    const uint8_t *payload = view(scan, location, batch->bytes);
    if (payload == NULL)
        return false;
    batch_set_payload(batch, &scan->window, batch->bytes);
    batch->extents[0].offset = (uint64_t)(payload - scan->window.data);
    return true;
}

bool scan_read_payload(struct scan *scan)
{
    const struct scan_location location = { scan->at.index, scan->newest.address.offset };
    struct record_header header;
    return read_header(scan, location, &header) && view_payload(scan, location, &header);
}

static bool read_batch(struct scan *scan, const struct record_header *header)
{
    struct batch *batch = &scan->batch;
    if (!range_fits(scan->at.offset, record_bytes(header), scan->file_bytes) ||
        !record_to_batch(header, &scan->superblock.shape, batch))
        return false;
    if (batch->end.position <= scan->check_from)
        return true;
    if (!view_payload(scan, scan->at, header))
        return false;
    struct batch_scan pass = { 0 };
    uint64_t budget = UINT64_MAX;
    return batch_verify(batch, &pass, &budget) == BATCH_SCAN_DONE;
}

/* A durable record with a bad stamp has only lost its time. Any other was torn. */
static bool read_time(struct scan *scan, const struct record_header *header)
{
    struct record_stamp stamp;
    if (scan->at.offset == 0)
        scan->has_stamps = record_has_room_for_stamp(header);
    else if (!record_is_batch(header))
        return true;
    bool is_stamped = read_stamp(scan, scan->at, header, &stamp);
    scan->batch.time_ns = stamp.time_ns;
    return is_stamped || !scan->has_stamps || header->mark.position < scan->proven;
}

/* A recycled segment is full of records, but all of them are from earlier in the stream. */
static void note_if_torn(struct scan *scan, struct scan_location location)
{
    struct record_header header;
    const uint8_t *data = view(scan, location, sizeof(header));
    if (data == NULL)
        return;
    memcpy(&header, data, sizeof(header));
    scan->is_torn |= header.magic == RECORD_MAGIC && header.version == RECORD_VERSION &&
                     header.mark.position >= scan->mark.position;
}

/* Moves to the first sound record at or after a place that does not lead back in the stream. */
static bool find_record(struct scan *scan, struct scan_location *location,
                        struct record_header *header)
{
    for (; use_segment(scan, location->index);
         *location = (struct scan_location){ location->index + 1, 0 }) {
        for (const uint8_t *data = NULL;
             (data = view(scan, *location, RECORD_ALIGNMENT)) != NULL;) {
            const uint32_t magic = RECORD_MAGIC;
            scan->reads_ahead = true;
            uint64_t seen = scan->window_offset + scan->window_bytes - location->offset;
            bool is_blank = data[0] == 0 && memcmp(data, data + 1, seen - 1) == 0;
            const uint8_t *match = is_blank ? NULL : memmem(data, seen, &magic, sizeof(magic));
            location->offset += match == NULL ? seen : (uint64_t)(match - data);
            if (match == NULL)
                continue;
            note_if_torn(scan, *location);
            if (location->offset % RECORD_ALIGNMENT == 0 && read_record(scan, *location, header) &&
                header->mark.position >= scan->mark.position)
                return true;
            location->offset = align_up(location->offset + 1, RECORD_ALIGNMENT);
        }
    }
    return false;
}

/* Whether the next segment takes over exactly where the scan stands. */
static bool enter_next_segment(struct scan *scan)
{
    size_t next = scan->at.index + 1;
    if (next == scan->segment_count)
        return false;
    const struct segment_head head = scan_read_head(scan, next);
    if (!head.is_sound || !mark_equal(head.mark, scan->mark))
        return false;
    scan->at = (struct scan_location){ next, 0 };
    return true;
}

static enum scan_item lose_until(struct scan *scan, struct mark mark)
{
    scan->is_torn = false;
    scan->lost_from = scan->mark;
    scan->lost_at = scan->end;
    scan->mark = mark;
    if (!scan->end_is_lost)
        scan->end = scan->at;
    return SCAN_DAMAGE;
}

static enum scan_item classify_bad_record(struct scan *scan)
{
    struct scan_location resume = { scan->at.index, scan->at.offset + RECORD_ALIGNMENT };
    struct record_header next;
    note_if_torn(scan, scan->at);
    bool has_next = find_record(scan, &resume, &next);
    struct scan_location location = resume;
    for (struct record_header later = next; has_next && scan->proven <= scan->mark.position;) {
        location.offset += record_bytes(&later);
        if (!find_record(scan, &location, &later))
            break;
    }
    if (!has_next || scan->proven <= scan->mark.position) {
        scan->at.index = scan->segment_count;
        return SCAN_OVER;
    }
    scan->has_stamps &= resume.index == scan->at.index;
    scan->at = resume;
    return lose_until(scan, next.mark);
}

static bool is_at_end(const struct scan *scan)
{
    return scan->at.index >= scan->segment_count ||
           (scan->superblock.has_ended && scan->mark.position >= scan->superblock.durable.position);
}

static enum scan_item next_item(struct scan *scan)
{
    while (!is_at_end(scan)) {
        struct record_header header;
        bool is_whole = read_record(scan, scan->at, &header);
        /* Nothing is wrong with such a record, so whole segments before it are gone. */
        if (is_whole && header.mark.position > scan->mark.position &&
            scan->proven > scan->mark.position)
            return lose_until(scan, header.mark);
        if (!is_whole || !mark_equal(header.mark, scan->mark) || !read_time(scan, &header) ||
            (record_is_batch(&header) && !read_batch(scan, &header))) {
            if (!enter_next_segment(scan))
                return classify_bad_record(scan);
            continue;
        }
        const struct log_address address = { scan->sequences[scan->at.index], scan->at.offset };
        scan->at.offset += record_bytes(&header);
        scan->end = scan->at;
        if (record_is_batch(&header)) {
            scan->newest = (struct record_location){ header.mark, address, scan->batch.time_ns };
            scan->mark = scan->batch.end;
            return SCAN_BATCH;
        }
    }
    return SCAN_OVER;
}

/* A live broker may write anew to a segment that it has let go, while a tool still reads it. */
static void check_not_overtaken(struct scan *scan)
{
    struct superblock now;
    struct error ignored;
    if (folder_read_superblock(&scan->folder, &now, &ignored) >= 0 &&
        now.first.position > max_u64(scan->superblock.first.position, scan->lost_from.position))
        error_format(&scan->error, -ESTALE,
                     "retention has overtaken this read at %s; read it through the broker instead",
                     format_mark(scan->lost_from).text);
}

int scan_next(struct scan *scan, struct error *err)
{
    enum scan_item item = next_item(scan);
    /* Past the last record, only the superblock can tell that there was more. */
    if (item == SCAN_OVER && scan->mark.position < scan->superblock.durable.position) {
        scan->end_is_lost = true;
        item = lose_until(scan, scan->superblock.durable);
    }
    if (item == SCAN_DAMAGE)
        check_not_overtaken(scan);
    if (scan->error.code == 0)
        return (int)item;
    *err = scan->error;
    return error_code(err);
}

int scan_find(struct scan *scan, uint64_t position, uint64_t *sound, struct error *err)
{
    int item = SCAN_DAMAGE;
    scan->check_from = position;
    while (item == SCAN_DAMAGE || (item == SCAN_BATCH && scan->mark.position <= position))
        item = scan_next(scan, err);
    *sound = scan->superblock.durable.position;
    if (item == SCAN_BATCH)
        *sound = min_u64(*sound, max_u64(position, scan->batch.mark.position));
    return item < 0 ? item : 0;
}

static void stand_at(struct scan *scan, size_t index, struct mark mark)
{
    scan->at = scan->end = (struct scan_location){ index, 0 };
    scan->mark = mark;
    scan->is_torn = scan->end_is_lost = scan->has_stamps = false;
}

void scan_seek(struct scan *scan, uint64_t sequence, struct mark mark)
{
    size_t index = 0;
    while (index < scan->segment_count && scan->sequences[index] < sequence)
        index++;
    stand_at(scan, index, mark);
}

void scan_seek_record(struct scan *scan, struct scan_location location, struct mark mark)
{
    stand_at(scan, location.index, mark);
    scan->at = scan->end = location;
}

/*
 * Each header names what was durable when it was written, so the last ones prove the most. The last
 * records of an unfinished input are read whatever the superblock says, since they can be sent
 * again.
 */
size_t scan_seek_tail(struct scan *scan)
{
    size_t tail = 0;
    struct mark mark = scan->superblock.first;
    scan->proven =
        scan->superblock.origin.state != INPUT_UNFINISHED ? scan->superblock.durable.position : 0;
    for (size_t index = scan->segment_count; tail == 0 && index-- > 1;) {
        const struct segment_head head = scan_read_head(scan, index);
        if (head.is_sound && !head.has_bad_stamp && head.mark.position <= scan->proven) {
            tail = index;
            mark = head.mark;
        }
    }
    struct record_header header;
    for (size_t index = tail; index < scan->segment_count; index++)
        for (struct scan_location location = { index, 0 }; read_record(scan, location, &header);)
            location.offset += record_bytes(&header);
    stand_at(scan, tail, mark);
    scan->check_from = scan->proven;
    scan->proven = max_u64(scan->proven, scan->superblock.durable.position);
    return tail;
}

bool scan_seek_last(struct scan *scan, uint64_t offset)
{
    const struct scan_location last = { scan->segment_count - 1, offset };
    struct record_header header;
    if (offset == 0 || offset % RECORD_ALIGNMENT != 0 || !use_segment(scan, last.index) ||
        scan->file_bytes <= READ_BYTES || !read_record(scan, last, &header) ||
        !record_is_batch(&header) || offset + record_bytes(&header) != scan->file_bytes ||
        !record_to_batch(&header, &scan->superblock.shape, &scan->batch) ||
        !mark_equal(scan->batch.end, scan->superblock.durable))
        return false;
    scan_seek_record(scan, last, header.mark);
    scan->check_from = scan->proven;
    return true;
}

static int find_segments(struct scan *scan, const uint64_t *sequence, struct error *err)
{
    if (sequence == NULL)
        return folder_list_segments(&scan->folder, scan->superblock.first_sequence,
                                    &scan->sequences, &scan->segment_count, err);
    if ((scan->sequences = calloc(2, sizeof(*scan->sequences))) == NULL)
        return error_no_memory(err);
    for (; scan->segment_count < 2; scan->segment_count++)
        scan->sequences[scan->segment_count] = *sequence + scan->segment_count;
    return 0;
}

static int open_scan(struct scan *scan, const struct folder *folder, const uint64_t *sequence,
                     struct error *err)
{
    *scan = (struct scan){ .folder = *folder, .file = -1 };
    const struct superblock *superblock = &scan->superblock;
    int copy = folder_read_superblock(folder, &scan->superblock, err);
    if (copy < 0 || find_segments(scan, sequence, err) < 0)
        return error_code(err);
    scan->whole_copy = (unsigned)copy;
    scan->mark = superblock->first;
    scan->proven = superblock->durable.position;
    scan->window.data =
        aligned_alloc(BLOCK_BYTES, record_bytes_max(&superblock->shape) + READ_BYTES);
    batch_reset(&scan->batch, calloc(record_body_bytes_max(&superblock->shape), 1));
    if (scan->window.data != NULL && scan->batch.table != NULL)
        return 0;
    scan_close(scan);
    return error_set(err, -ERROR_TOO_LARGE, "one batch of %s does not fit in this host's memory",
                     folder->path);
}

int scan_open(struct scan *scan, const struct folder *folder, struct error *err)
{
    return open_scan(scan, folder, NULL, err);
}

int scan_open_at(struct scan *scan, const struct folder *folder, uint64_t sequence,
                 struct error *err)
{
    return open_scan(scan, folder, &sequence, err);
}

void scan_close(struct scan *scan)
{
    close_file(scan);
    free(scan->sequences);
    free(scan->window.data);
    free(scan->batch.table);
}
