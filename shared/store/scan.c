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

static bool succeeded(struct scan *scan, int status)
{
    if (status < 0 && scan->error.code == 0)
        error_format_system(
            &scan->error, status, "cannot read %s",
            folder_segment_path(&scan->folder, scan->sequences[scan->file_index]).text);
    return status >= 0;
}

static bool use_segment(struct scan *scan, size_t index)
{
    struct disk *disk = disk_of(scan);
    if (index >= scan->segment_count || scan->error.code != 0)
        return false;
    if (scan->file >= 0 && scan->file_index == index)
        return true;
    close_file(scan);
    scan->file_index = index;
    scan->window_bytes = 0;
    scan->file = disk->ops->open(
        disk, folder_segment_path(&scan->folder, scan->sequences[index]).text, DISK_OPEN_READ);
    return succeeded(scan, scan->file) &&
           succeeded(scan, disk->ops->size(disk, scan->file, &scan->file_bytes));
}

/* The bytes at a place, until the next call; or NULL if the file does not have them. */
static const uint8_t *view(struct scan *scan, struct scan_place place, uint64_t bytes)
{
    if (!use_segment(scan, place.index))
        return NULL;
    uint64_t whole_blocks = scan->file_bytes - scan->file_bytes % BLOCK_BYTES;
    if (!range_fits(place.offset, bytes, whole_blocks))
        return NULL;
    if (place.offset < scan->window_offset ||
        !range_fits(place.offset - scan->window_offset, bytes, scan->window_bytes)) {
        uint64_t start = place.offset - place.offset % BLOCK_BYTES;
        uint64_t wanted = max_u64(align_up(place.offset + bytes, BLOCK_BYTES) - start, READ_BYTES);
        scan->window_offset = start;
        scan->window_bytes = min_u64(wanted, whole_blocks - start);
        if (!succeeded(scan, disk_perform(disk_of(scan), DISK_READ, scan->file, start,
                                          scan->window.data, scan->window_bytes)))
            return NULL;
    }
    return scan->window.data + (place.offset - scan->window_offset);
}

/* Whether a sound header and body lie at a place. The body is left in the batch's table. */
static bool read_record(struct scan *scan, struct scan_place place, struct record_header *header)
{
    const uint8_t *data = view(scan, place, sizeof(*header));
    if (data == NULL)
        return false;
    memcpy(header, data, sizeof(*header));
    if (!record_is_plausible(header, &scan->identity.shape) ||
        (data = view(scan, place, sizeof(*header) + header->body_bytes)) == NULL)
        return false;
    memcpy(scan->batch.table, data + sizeof(*header), header->body_bytes);
    uint32_t salt = record_salt(scan->identity.salt, scan->sequences[place.index]);
    if (header->checksum != record_checksum(header, scan->batch.table, salt))
        return false;
    scan->proven = max_u64(scan->proven, header->durable);
    return true;
}

static bool read_batch(struct scan *scan, const struct record_header *header)
{
    struct batch *batch = &scan->batch;
    if (!record_to_batch(header, &scan->identity.shape, batch))
        return false;
    if (batch->end.position <= scan->check_from)
        return true;
    const struct scan_place place = { scan->at.index, scan->at.offset + record_payload_at(header) };
    const uint8_t *payload = view(scan, place, batch->bytes);
    if (payload == NULL)
        return false;
    batch_set_payload(batch, &scan->window, batch->bytes);
    batch->extents[0].offset = (uint64_t)(payload - scan->window.data);
    struct batch_scan pass = { 0 };
    uint64_t budget = UINT64_MAX;
    return batch_verify(batch, &pass, &budget) == BATCH_SCAN_DONE;
}

/* Moves to the first sound record at or after a place. */
static bool find_record(struct scan *scan, struct scan_place *place, struct record_header *header)
{
    for (; use_segment(scan, place->index); *place = (struct scan_place){ place->index + 1, 0 }) {
        for (const uint8_t *data = NULL; (data = view(scan, *place, RECORD_ALIGNMENT)) != NULL;) {
            const uint32_t magic = RECORD_MAGIC;
            uint64_t seen = scan->window_offset + scan->window_bytes - place->offset;
            const uint8_t *match = memmem(data, seen, &magic, sizeof(magic));
            scan->is_torn |= data[0] != 0 || memcmp(data, data + 1, seen - 1) != 0;
            place->offset += match == NULL ? seen : (uint64_t)(match - data);
            if (match == NULL)
                continue;
            if (place->offset % RECORD_ALIGNMENT == 0 && read_record(scan, *place, header))
                return true;
            place->offset = align_up(place->offset + 1, RECORD_ALIGNMENT);
        }
    }
    return false;
}

/* Whether the next segment takes over exactly where the scan stands. */
static bool enter_next_segment(struct scan *scan)
{
    const struct scan_place next = { scan->at.index + 1, 0 };
    struct record_header header;
    if (!read_record(scan, next, &header) || !mark_equal(header.mark, scan->mark))
        return false;
    scan->at = next;
    return true;
}

static enum scan_item judge_bad_record(struct scan *scan)
{
    struct scan_place resume = { scan->at.index, scan->at.offset + RECORD_ALIGNMENT };
    struct record_header next;
    bool has_next = find_record(scan, &resume, &next);
    struct scan_place place = resume;
    for (struct record_header later = next; has_next && scan->proven <= scan->mark.position;) {
        place.offset += record_bytes(&later);
        if (!find_record(scan, &place, &later))
            break;
    }
    scan->at.index = scan->segment_count;
    if (!has_next || scan->proven <= scan->mark.position)
        return SCAN_OVER;
    scan->is_torn = false;
    scan->lost_from = scan->mark;
    scan->at = resume;
    scan->mark = next.mark;
    return SCAN_DAMAGE;
}

/* Past the last record, only the identity can tell that there was more. */
static enum scan_item judge_end(struct scan *scan)
{
    if (scan->has_ended || !scan->identity.has_ended)
        return SCAN_OVER;
    scan->has_ended = true;
    scan->is_torn = false;
    scan->end_is_lost = !mark_equal(scan->mark, scan->identity.end);
    scan->lost_from = scan->mark;
    scan->mark = scan->identity.end;
    return scan->end_is_lost ? SCAN_DAMAGE : SCAN_OVER;
}

static enum scan_item next_item(struct scan *scan)
{
    while (!scan->has_ended && scan->at.index < scan->segment_count) {
        struct record_header header;
        bool is_sound = read_record(scan, scan->at, &header);
        if (is_sound && !mark_equal(header.mark, scan->mark) &&
            scan->proven > scan->mark.position) {
            /* Nothing is wrong with this record, so whole segments before it are gone. */
            scan->lost_from = scan->mark;
            scan->mark = header.mark;
            return SCAN_DAMAGE;
        }
        if (!is_sound || !mark_equal(header.mark, scan->mark) ||
            (header.kind == RECORD_BATCH && !read_batch(scan, &header))) {
            if (!enter_next_segment(scan))
                return judge_bad_record(scan);
            continue;
        }
        scan->at.offset += record_bytes(&header);
        scan->end = scan->at;
        scan->has_ended = header.kind == RECORD_END;
        if (header.kind == RECORD_BATCH) {
            scan->mark = scan->batch.end;
            return SCAN_BATCH;
        }
    }
    return SCAN_OVER;
}

int scan_next(struct scan *scan, struct error *err)
{
    enum scan_item item = next_item(scan);
    if (item == SCAN_OVER)
        item = judge_end(scan);
    if (scan->error.code == 0)
        return (int)item;
    *err = scan->error;
    return error_code(err);
}

/* The last segment that starts at a position which some segment's first record proves durable. */
static void seek_tail(struct scan *scan)
{
    struct record_header header;
    scan->at = (struct scan_place){ 0 };
    scan->mark = (struct mark){ 0 };
    scan->has_ended = scan->is_torn = false;
    for (size_t index = scan->segment_count; index-- > 1;) {
        if (read_record(scan, (struct scan_place){ index, 0 }, &header) &&
            header.mark.position <= scan->proven) {
            scan->at.index = index;
            scan->mark = header.mark;
            return;
        }
    }
}

static int run_tail(struct scan *scan, uint64_t check_from, struct error *err)
{
    int item = SCAN_BATCH;
    seek_tail(scan);
    scan->end = scan->at;
    scan->check_from = check_from;
    while (item > SCAN_OVER)
        item = scan_next(scan, err);
    return item;
}

int scan_to_end(struct scan *scan, struct error *err)
{
    if (run_tail(scan, UINT64_MAX, err) < 0)
        return error_code(err);
    return scan->proven >= scan->mark.position ? 0 : run_tail(scan, scan->proven, err);
}

int scan_segment_bytes(struct scan *scan, size_t index, uint64_t *bytes, struct error *err)
{
    struct record_header header;
    struct segment_body next;
    if (index == scan->end.index) {
        *bytes = align_up(scan->end.offset, BLOCK_BYTES);
    } else if (read_record(scan, (struct scan_place){ index + 1, 0 }, &header) &&
               header.kind == RECORD_SEGMENT) {
        memcpy(&next, scan->batch.table, sizeof(next));
        *bytes = next.previous_bytes;
    } else if (use_segment(scan, index)) {
        *bytes = scan->file_bytes - scan->file_bytes % BLOCK_BYTES;
    }
    *err = scan->error;
    return err->code;
}

int scan_open(struct scan *scan, const struct folder *folder, struct error *err)
{
    *scan = (struct scan){ .folder = *folder, .file = -1 };
    if (folder_read_identity(folder, &scan->identity, err) < 0 ||
        folder_list_segments(folder, &scan->sequences, &scan->segment_count, err) < 0)
        return error_code(err);
    const struct shape *shape = &scan->identity.shape;
    scan->proven = scan->identity.end.position;
    scan->window.data = aligned_alloc(BLOCK_BYTES, record_bytes_max(shape) + READ_BYTES);
    batch_reset(&scan->batch, allocate(record_body_bytes_max(shape), 1));
    if (scan->window.data != NULL)
        return 0;
    scan_close(scan);
    return error_set(err, -ENOMEM, "one batch of %s does not fit in this host's memory",
                     folder->path);
}

void scan_close(struct scan *scan)
{
    close_file(scan);
    free(scan->sequences);
    free(scan->window.data);
    free(scan->batch.table);
}
