/*
 * A memo outlasts a log that leaves memory, so that loading it again costs the same however many
 * segments it has, and syncs nothing. It counts only while the superblock and the last segment are
 * as the log left them. Any other loss shows when it is read, as in a log that stayed in memory.
 */
#include <stdlib.h>

#include "store/log_internal.h"

struct log_memo {
    const char *log_dir;
    struct id id;
    uint32_t checksum; /* of the superblock */
    unsigned whole_copy;
    bool is_settled;
    struct record_location newest;
    uint64_t next_sequence;
    uint64_t stored_bytes;
    uint64_t clock_due_ns;
    size_t segment_count;
    size_t segment_capacity;
    struct log_segment *segments;
};

/* A stream that has ended needs room only for what a repair may add. */
static void shrink(struct log_memo *memo)
{
    size_t capacity = memo->segment_count + 1;
    struct log_segment *smaller = reallocarray(memo->segments, capacity, sizeof(*smaller));
    if (smaller == NULL)
        return;
    memo->segments = smaller;
    memo->segment_capacity = capacity;
}

/* Damage is looked at anew each time, since someone may have restored the segment. */
struct log_memo *log_take_memo(struct log *log)
{
    struct superblock *saved = &log->saver.draft;
    if (!log->is_stored || log->error.code != 0 || !log_is_idle(log) || log_damage(log).end != 0 ||
        !mark_equal(saved->durable, log->durable) || log_has_false_ages(log))
        return NULL;
    struct log_memo *memo = malloc(sizeof(*memo));
    if (memo == NULL)
        return NULL;
    superblock_unmark(saved);
    *memo = (struct log_memo){
        .log_dir = log->folder.log_dir,
        .id = saved->id,
        .checksum = saved->checksum,
        .whole_copy = log->saver.whole_copy,
        .is_settled = log->saver.is_settled,
        .newest = log->newest,
        .next_sequence = log->next_sequence,
        .stored_bytes = log->stored_bytes,
        .clock_due_ns = log->clock_due_ns,
        .segment_count = log->segment_count,
        .segment_capacity = log->segment_capacity,
        .segments = log->segments,
    };
    log->segments = NULL;
    log->segment_count = log->segment_capacity = 0;
    if (log->has_ended)
        shrink(memo);
    return memo;
}

void log_memo_free(struct log_memo *memo)
{
    if (memo != NULL)
        free(memo->segments);
    free(memo);
}

static int find_segment(const struct folder *folder, uint64_t sequence, uint64_t *bytes)
{
    return folder->disk->ops->find(folder->disk, folder_segment_path(folder, sequence).text, -1,
                                   bytes);
}

static bool has_same_tail(const struct folder *folder, const struct log_memo *memo)
{
    uint64_t bytes = 0;
    if (find_segment(folder, memo->next_sequence, &bytes) != -ENOENT)
        return false;
    if (memo->segment_count == 0)
        return true;
    const struct log_segment *last = &memo->segments[memo->segment_count - 1];
    return find_segment(folder, last->sequence, &bytes) == 0 && bytes == last->file_bytes;
}

bool log_recall(struct log *log)
{
    struct log_memo *memo = log->memo;
    struct superblock superblock;
    struct error ignored;
    if (memo == NULL || memo->log_dir != log->folder.log_dir ||
        folder_read_superblock(&log->folder, &superblock, &ignored) != 0 ||
        !id_equal(superblock.id, memo->id) || superblock.checksum != memo->checksum ||
        !has_same_tail(&log->folder, memo) ||
        (log->superblock_file = folder_open_superblock(&log->folder, &ignored)) < 0)
        return false;
    log_adopt(log, &superblock, superblock.durable);
    log->saver.whole_copy = memo->whole_copy;
    log->saver.is_settled = memo->is_settled;
    log->newest = memo->newest;
    log->next_sequence = memo->next_sequence;
    log->stored_bytes = memo->stored_bytes;
    log->clock_due_ns = memo->clock_due_ns;
    log->segment_count = memo->segment_count;
    log->segment_capacity = memo->segment_capacity;
    log->segments = memo->segments;
    memo->segments = NULL;
    return true;
}
