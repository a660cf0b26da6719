/*
 * The ages of segments. A loaded log has them on the monotonic clock, but takes them from its
 * files' times, and so from the wall clock. Each save therefore notes how that clock stands against
 * the uptime, and what it has gained since is no part of any age. Between the last note and a
 * reboot nothing tells time from a step, so that counts as a gain too. Every error leaves a segment
 * younger.
 */
#include "store/log_internal.h"

/* A smaller gain is not worth changing every file for. */
#define GAIN_MAX_NS SECOND

static bool expires_by_age(const struct log *log)
{
    return log_age_limit(log) != FOREVER;
}

bool log_has_false_ages(const struct log *log)
{
    return expires_by_age(log) && log->superblock.clock.gain_ns > GAIN_MAX_NS;
}

void log_note_clock(struct log *log)
{
    struct superblock *superblock = &log->superblock;
    const struct clock_note last = superblock->clock;
    const struct disk_clock now = log->folder.disk->ops->read_clock(log->folder.disk);
    bool has_rebooted = now.boot != last.boot;
    uint64_t gain_ns = 0;
    if ((superblock->optional_features & LOG_FEATURE_CLOCK) != 0) {
        uint64_t step_ns = now.booted_ns - last.booted_ns - (has_rebooted ? last.uptime_ns : 0);
        gain_ns = last.gain_ns + (has_rebooted && last.uptime_ns == 0 ? 0 : step_ns);
    }
    superblock->optional_features |= LOG_FEATURE_CLOCK;
    superblock->clock = (struct clock_note){
        .boot = now.boot,
        .booted_ns = now.booted_ns,
        .uptime_ns = expires_by_age(log) ? now.uptime_ns : 0,
        .gain_ns = (int64_t)gain_ns > 0 ? gain_ns : 0,
    };
}

/* Once the files have their true times, the gain is forgotten, and costs later segments nothing. */
void log_correct_ages(struct log *log)
{
    struct disk *disk = log->folder.disk;
    struct clock_note *clock = &log->superblock.clock;
    const struct clock_note saved = *clock;
    log_note_clock(log);
    bool sets_times = log_has_false_ages(log);
    if (!sets_times && saved.boot == clock->boot && saved.uptime_ns != 0 && expires_by_age(log))
        log->clock_due_ns = log->loading_ns + CLOCK_NOTE_NS -
                            min_u64(clock->uptime_ns - saved.uptime_ns, CLOCK_NOTE_NS);
    for (size_t i = 0; i < log->segment_count; i++) {
        struct log_segment *segment = &log->segments[i];
        const struct file_path path = folder_segment_path(&log->folder, segment->sequence);
        segment->written_ns += min_u64(clock->gain_ns, log->loading_ns - segment->written_ns);
        sets_times = sets_times && disk->ops->set_age(disk, path.text,
                                                      log->loading_ns - segment->written_ns) == 0;
    }
    if (sets_times)
        clock->gain_ns = 0;
}

uint64_t log_time_to_clock_note(const struct log *log)
{
    if (!expires_by_age(log) || log->segment_count == 0 || log->error.code != 0)
        return FOREVER;
    return log->clock_due_ns - min_u64(log->clock_due_ns, core_now(log->setup.core));
}

void log_keep_time(struct log *log)
{
    if (log_time_to_clock_note(log) > 0)
        return;
    log->clock_due_ns = core_now(log->setup.core) + CLOCK_NOTE_NS;
    log_note_change(log, false);
}
