/*
 * Retention. Segments leave the log at once, oldest first. Their files go only after the superblock
 * has recorded that, so one that is missing after a crash is never mistaken for damage.
 */
#include <string.h>

#include "store/log_internal.h"

uint64_t log_bytes_limit(const struct log *log)
{
    uint64_t own = log->superblock.extension.limits.bytes;
    return own != 0 ? own : log->setup.conf->retention.bytes;
}

uint64_t log_age_limit(const struct log *log)
{
    uint64_t own = log->superblock.extension.limits.age_ns;
    return own != 0 ? own : log->setup.conf->retention.age_ns;
}

uint64_t log_used_bytes(const struct log *log)
{
    uint64_t bytes = superblock_extension_at(2) + log->stored_bytes;
    if (log->open_count == 0)
        return bytes;
    return bytes - (log_last_segment(log)->file_bytes - log_last_segment(log)->used_bytes);
}

/* For the segment at `index`, if `stored_bytes` are left from it on. */
static uint64_t time_left(const struct log *log, size_t index, uint64_t stored_bytes)
{
    uint64_t limit_ns = log_age_limit(log);
    if (index + log->open_count >= log->segment_count || log->error.code != 0 ||
        log->superblock.extension.limits.is_held)
        return FOREVER;
    if (stored_bytes > log_bytes_limit(log) && index + 1 < log->segment_count)
        return 0;
    if (limit_ns == FOREVER)
        return FOREVER;
    uint64_t age_ns = core_now(log->setup.core) - log->segments[index].written_ns;
    return limit_ns - min_u64(age_ns, limit_ns);
}

uint64_t log_time_to_expiry(const struct log *log)
{
    return time_left(log, 0, log->stored_bytes);
}

static uint64_t first_awaited(const struct log *log)
{
    const struct superblock *superblock = &log->superblock;
    enum retention_wait wait = log->setup.conf->retention.wait_for_receivers;
    if (wait == WAIT_NEVER)
        return UINT64_MAX;
    uint64_t position = wait == WAIT_ALWAYS && superblock->cursor_count == 0 ? 0 : UINT64_MAX;
    for (uint32_t i = 0; i < superblock->cursor_count; i++)
        position = min_u64(position, superblock->cursors[i].mark.position);
    return position;
}

/*
 * In a stream with no message, a cursor can only show that it has passed the end. A group has not
 * finished while it has a message parked.
 */
bool log_is_awaited(const struct log *log)
{
    const struct superblock *superblock = &log->superblock;
    bool waits = log->setup.conf->retention.wait_for_receivers != WAIT_NEVER;
    for (uint32_t i = 0; waits && log->durable.position == 0 && i < superblock->cursor_count; i++)
        if (!superblock->cursors[i].has_finished)
            return true;
    for (size_t i = 0; waits && i < log->asides.index.count; i++)
        if (log->asides.index.items[i].kind != ASIDE_BROADCAST)
            return true;
    return first_awaited(log) < log->durable.position;
}

static uint64_t first_pinned(const struct log *log)
{
    uint64_t sequence = UINT64_MAX;
    LIST_EACH(pin, &log->pins, struct log_pin, node)
        sequence = min_u64(sequence, pin->sequence);
    return sequence;
}

static struct mark start_of(const struct log *log, size_t index)
{
    return index < log->segment_count ? log->segments[index].start : log->durable;
}

bool log_is_held_by(const struct log *log, const struct cursor *cursor)
{
    size_t next = 1;
    if (log->setup.conf->retention.wait_for_receivers == WAIT_NEVER || log_time_to_expiry(log) > 0)
        return false;
    while (next < log->segment_count && !log->segments[next].has_start)
        next++;
    return cursor->mark.position < start_of(log, next).position;
}

static void drop_segments(struct log *log, size_t count)
{
    struct superblock *superblock = &log->superblock;
    const struct mark first = start_of(log, count);
    counter_add(log->setup.counters, COUNTER_bytes_expired,
                first.offset - superblock->first.offset);
    log_note_expired_times(log, count, first);
    superblock->first = first;
    superblock->first_sequence =
        count < log->segment_count ? log->segments[count].sequence : log->next_sequence;
    for (size_t i = 0; i < count; i++)
        log->stored_bytes -= log->segments[i].file_bytes;
    log->segment_count -= count;
    memmove(log->segments, log->segments + count, log->segment_count * sizeof(*log->segments));
    log_note_change(log, true);
}

void log_prune(struct log *log, uint64_t spared)
{
    uint64_t pinned = first_pinned(log);
    uint64_t left_bytes = log->stored_bytes;
    size_t count = 0;
    spared = min_u64(spared, first_awaited(log));
    for (size_t next = 1;
         time_left(log, next - 1, left_bytes) == 0 && log->segments[next - 1].sequence < pinned;
         next++) {
        left_bytes -= log->segments[next - 1].file_bytes;
        /* The log cannot start at a segment whose own start is unknown. */
        if (next < log->segment_count && !log->segments[next].has_start)
            continue;
        if (start_of(log, next).position > spared)
            break;
        count = next;
    }
    if (count > 0)
        drop_segments(log, count);
}

void log_drop_before(struct log *log, uint64_t position)
{
    uint64_t pinned = first_pinned(log);
    size_t count = 0;
    for (size_t next = 1;
         next + log->open_count <= log->segment_count && log->segments[next - 1].sequence < pinned;
         next++) {
        if (next < log->segment_count && !log->segments[next].has_start)
            continue;
        if (start_of(log, next).position > position)
            break;
        count = next;
    }
    if (count > 0)
        drop_segments(log, count);
}

void log_pin(struct log *log, struct log_pin *pin, uint64_t sequence)
{
    pin->sequence = sequence;
    if (!list_is_linked(&pin->node))
        list_append(&log->pins, &pin->node);
}
