/*
 * Reads what a power cut is sure to leave of a log, and compares each byte with the input. A read
 * leaves a checkpoint, and a note on each segment that it has passed. The disk wipes a note when
 * those bytes or the file's name change, so the next read may skip all that still has its notes.
 */
#include "base/checksum.h"
#include "sim/cluster.h"
#include "sim/disk.h"
#include "store/scan.h"

/* Counts from `first_sequence` on. Returns 0 if one between them has lost its note. */
static size_t count_noted_segments(const struct sim_log *log, uint64_t first_sequence)
{
    size_t count = 0;
    size_t first_rank = log->checkpoint.rank;
    LIST_EACH(file, &log->server->disk.files, struct sim_file, node) {
        if (file->checked.log == log && file->checked.sequence >= first_sequence) {
            first_rank = min_u64(first_rank, file->checked.rank);
            count++;
        }
    }
    return first_rank + count == log->checkpoint.rank + 1 ? count : 0;
}

/* Whether a scan from the start would pass the checkpoint again, through the same records. */
static bool leads_to_checkpoint(const struct sim_log *log, struct scan *scan)
{
    const struct sim_checkpoint *checkpoint = &log->checkpoint;
    const struct superblock *superblock = &scan->superblock;
    size_t count = count_noted_segments(log, superblock->first_sequence);
    if (count == 0 || count > scan->segment_count ||
        scan->sequences[count - 1] != checkpoint->address.segment ||
        superblock->salt != checkpoint->salt ||
        memcmp(&superblock->shape, &checkpoint->shape, sizeof(checkpoint->shape)) != 0 ||
        (superblock->has_ended && superblock->durable.position < checkpoint->mark.position))
        return false;
    /* Retention may have moved the start, and a new segment says where the one before it ends. */
    const struct segment_head first = scan_read_head(scan, 0);
    const struct segment_head next =
        count < scan->segment_count ? scan_read_head(scan, count) : (struct segment_head){ 0 };
    return first.is_sound && mark_equal(first.mark, superblock->first) &&
           (!next.is_sound || next.previous_bytes >= checkpoint->address.offset);
}

static void skip_to_checkpoint(const struct sim_checkpoint *checkpoint, struct scan *scan)
{
    scan_seek(scan, checkpoint->address.segment, checkpoint->mark);
    scan->at.offset = scan->end.offset = checkpoint->address.offset;
    scan->proven = max_u64(scan->proven, checkpoint->proven);
    scan->has_stamps = checkpoint->has_stamps;
}

static void wipe_notes(const struct sim_log *log)
{
    LIST_EACH(file, &log->server->disk.files, struct sim_file, node)
        if (file->checked.log == log)
            file->checked = (struct checked_part){ 0 };
}

/* The scan has gone from the segment at `index` to the log's end. */
static void leave_checkpoint(struct sim_log *log, struct sim_mount *mount, const struct scan *scan,
                             size_t index)
{
    if (scan->end.offset == 0)
        return;
    size_t rank = log->checkpoint.rank;
    for (; index <= scan->end.index; index++, rank++) {
        uint64_t sequence = scan->sequences[index];
        sim_look_up(mount, folder_segment_path(&scan->folder, sequence).text)->checked =
            (struct checked_part){ log, sequence, rank,
                                   index == scan->end.index ? scan->end.offset : UINT64_MAX };
    }
    log->checkpoint = (struct sim_checkpoint){
        .salt = scan->superblock.salt,
        .shape = scan->superblock.shape,
        .address = { scan->sequences[scan->end.index], scan->end.offset },
        .rank = rank - 1,
        .mark = scan->mark,
        .proven = scan->proven,
        .has_stamps = scan->has_stamps,
    };
}

/* Returns what is wrong, or NULL. */
static const char *read_to_end(struct sim_log *log, struct scan *scan)
{
    struct error err;
    int item = 0;
    while ((item = scan_next(scan, &err)) == SCAN_BATCH) {
        log->compared_bytes += scan->batch.bytes;
        if (!sim_is_generated(log->stream, &scan->batch))
            return "has wrong bytes";
        if (scan->batch.time_ns == 0 && !log->stream->has_flipped_record)
            return "has a batch without a time";
        if (log->server->sim->etcd != NULL)
            sim_times_note_stored(log, &scan->batch);
    }
    return item == SCAN_OVER ? NULL : "is damaged, or cannot be read";
}

static void describe_replica(struct survivor *survivor, const struct superblock *superblock)
{
    const struct superblock_extension *extension = &superblock->extension;
    uint32_t sum = checksum_extend(0, extension, offsetof(struct superblock_extension, replica));
    sum = checksum_extend(sum, &superblock->id, sizeof(superblock->id));
    sum = checksum_extend(sum, &superblock->origin, sizeof(superblock->origin));
    survivor->state_checksum =
        checksum_extend(sum, superblock->cursors, superblock->cursor_count * sizeof(struct cursor));
    survivor->record = extension->replica.record;
    survivor->is_partial = extension->replica.is_partial;
}

struct survivor sim_log_catch_up(struct sim_log *log)
{
    struct sim_mount mount;
    struct folder folder;
    struct scan scan;
    struct error err;
    sim_mount_init(&mount, &log->server->disk, NULL);
    mount.shows_only_durable = true;
    check_ok(folder_init(&folder, &mount.disk, SIM_LOG_DIR, log->stream->name, &err), &err);
    int status = scan_open(&scan, &folder, &err);
    if (status < 0)
        return (struct survivor){ .fault = status == -ENOENT ? NULL : "cannot be opened" };
    if (leads_to_checkpoint(log, &scan))
        skip_to_checkpoint(&log->checkpoint, &scan);
    else
        wipe_notes(log);
    size_t start_index = scan.at.index;
    const char *fault = read_to_end(log, &scan);
    if (fault == NULL)
        leave_checkpoint(log, &mount, &scan, start_index);
    struct survivor survivor = { .fault = fault,
                                 .exists = true,
                                 .first = scan.superblock.first,
                                 .end = scan.mark,
                                 .has_ended = scan.superblock.has_ended != 0,
                                 .cursor_count = scan.superblock.cursor_count };
    if (scan.superblock.extension.replica.record.version != 0)
        describe_replica(&survivor, &scan.superblock);
    scan_close(&scan);
    return survivor;
}

struct survivor sim_log_check(struct sim_log *log)
{
    const struct survivor survivor = sim_log_catch_up(log);
    if (survivor.fault != NULL)
        sim_fail(log->server->sim, "the log of %s on server %td %s, before byte %" PRIu64,
                 log->stream->name, log->server - log->server->sim->servers, survivor.fault,
                 survivor.end.offset);
    return survivor;
}

struct survivor sim_log_survivor(struct sim_log *log)
{
    wipe_notes(log);
    return sim_log_check(log);
}

struct survivor sim_disk_survivor(struct sim *sim)
{
    return sim_log_survivor(sim_stream_named(sim, "default")->logs);
}
