/*
 * A log finds a message by its time here. The times of each segment's first and last batch are in
 * memory, and the segment's own index leads on from the last. Where that index is broken, the
 * records are read one by one.
 */
#include "base/moment.h"
#include "store/log_internal.h"
#include "store/scan.h"
#include "store/seek.h"

/* A crash can leave a segment with nothing but its own record. */
static bool is_empty(const struct log *log, size_t index)
{
    const struct log_segment *segment = &log->segments[index];
    return segment->has_start && (segment->start.position >= log->durable.position ||
                                  (index + 1 < log->segment_count && segment[1].has_start &&
                                   segment[1].start.position == segment->start.position));
}

/* The first segment from that one on that has durable messages, or the count of segments. */
static size_t next_in_use(const struct log *log, size_t index)
{
    while (index < log->segment_count && is_empty(log, index))
        index++;
    return index;
}

static struct timed_record last_durable(const struct log *log, size_t index)
{
    const struct record_location *newest = &log->newest;
    if (newest->time_ns != 0 && newest->address.segment == log->segments[index].sequence)
        return (struct timed_record){ newest->address.offset, newest->time_ns };
    return log->segments[index].last;
}

static uint64_t last_time_in(const struct log *log, size_t count)
{
    while (count > 0 && is_empty(log, count - 1))
        count--;
    return count > 0 ? last_durable(log, count - 1).time_ns : 0;
}

/* Times never go back, so it lies in the last segment that has any. */
static uint64_t latest_time_in(const struct log *log, size_t count)
{
    uint64_t latest_ns = 0;
    while (latest_ns == 0 && count-- > 0)
        latest_ns = max_u64(log->segments[count].first_ns, log->segments[count].last.time_ns);
    return max_u64(latest_ns, log->superblock.expired_ns);
}

uint64_t log_first_time(const struct log *log)
{
    size_t index = next_in_use(log, 0);
    return index < log->segment_count ? log->segments[index].first_ns : 0;
}

uint64_t log_last_time(const struct log *log)
{
    return last_time_in(log, log->segment_count);
}

uint64_t log_latest_time(const struct log *log)
{
    return latest_time_in(log, log->segment_count);
}

void log_note_expired_times(struct log *log, size_t count, struct mark first)
{
    log->superblock.expired_ns = latest_time_in(log, count);
    if (last_time_in(log, count) != 0)
        log->superblock.expired_position = first.position;
}

int log_refuse_timeless(uint64_t position, const char *key, struct error *err)
{
    return error_set(err, -ERROR_REFUSED,
                     "the message at position %" PRIu64
                     " has no time, since release 0.1.0 stored it "
                     "or its record is damaged; give %s a position",
                     position, key);
}

/* Goes back from the segment's last batch, for as long as the times are late enough. */
static bool follow_index(struct log_seek *seek, struct scan *scan)
{
    struct scan_location location = { scan->at.index, seek->last.offset };
    struct record_header header;
    struct record_stamp stamp;
    while (location.offset > 0 && scan_read_stamp(scan, location, &header, &stamp)) {
        if (stamp.time_ns < seek->time_ns)
            return seek->address.offset > 0;
        uint64_t next = stamp.jump_ns >= seek->time_ns ? stamp.jump : stamp.previous;
        if (next >= location.offset)
            return false;
        seek->mark = header.mark;
        seek->address = (struct log_address){ seek->pin.sequence, location.offset };
        location.offset = next;
    }
    return false;
}

static void walk(struct log_seek *seek, struct scan *scan)
{
    bool is_earlier = false; /* the last message is known to be */
    int item = SCAN_OVER;
    if (follow_index(seek, scan))
        return;
    scan->check_from = UINT64_MAX;
    while ((item = scan_next(scan, &seek->error)) > SCAN_OVER &&
           (item == SCAN_DAMAGE || scan->batch.time_ns < seek->time_ns))
        is_earlier = item == SCAN_BATCH
                         ? scan->batch.time_ns != 0
                         : is_earlier && scan->lost_from.position == scan->mark.position;
    seek->mark = item == SCAN_BATCH ? scan->batch.mark : seek->durable;
    seek->address = item == SCAN_BATCH ? scan->newest.address : (struct log_address){ 0 };
    if (item >= 0 && !is_earlier && seek->mark.position > seek->start.position)
        log_refuse_timeless(seek->mark.position - 1, "receiver.from", &seek->error);
}

/* For a time that no message which is kept is known to lie before. */
static void start_at_first(struct log_seek *seek)
{
    const struct log *log = seek->log;
    const struct superblock *superblock = &log->superblock;
    seek->mark = superblock->first;
    if (seek->mark.position < log->durable.position && log_first_time(log) == 0)
        log_refuse_timeless(seek->mark.position, "receiver.from", &seek->error);
    else if (superblock->expired_position != seek->mark.position ||
             superblock->expired_ns >= seek->time_ns)
        error_format(&seek->error, -ESTALE,
                     "retention has deleted all before position %" PRIu64
                     ", and so messages from %s "
                     "on may be gone; give a later time, or set receiver.from = \"oldest\" for "
                     "whatever is kept",
                     seek->mark.position, format_time(seek->time_ns).text);
}

/* Whether the message after that segment's last batch is sure to be the one that is sought. */
static bool start_after(struct log_seek *seek, size_t index)
{
    const struct log *log = seek->log;
    const struct span damage = log_damage(log);
    size_t next = next_in_use(log, index + 1);
    seek->mark = next < log->segment_count ? log->segments[next].start : log->durable;
    return seek->last.time_ns != 0 && seek->last.time_ns < seek->time_ns &&
           (next == log->segment_count || log->segments[next].first_ns != 0) &&
           (damage.first >= seek->mark.position || damage.end < seek->mark.position);
}

void log_seek_time(struct log_seek *seek, struct log *log, uint64_t time_ns, struct task *wake)
{
    size_t count = log->segment_count;
    *seek = (struct log_seek){ .log = log, .wake = wake, .time_ns = time_ns, .walk = walk };
    while (count > 0 && (log->segments[count - 1].first_ns == 0 ||
                         log->segments[count - 1].first_ns >= time_ns || is_empty(log, count - 1)))
        count--;
    if (count == 0) {
        start_at_first(seek);
        return;
    }
    seek->start = log->segments[count - 1].start;
    seek->last = last_durable(log, count - 1);
    if (!start_after(seek, count - 1))
        log_seek_run(seek, log->segments[count - 1].sequence);
}
