/* A log that follows another has its own segments, and takes all else from that one's superblock.
 */
#include <string.h>

#include "store/log_internal.h"

uint64_t log_note_replica(struct log *log)
{
    return log_note_change(log, true);
}

static void take_description(struct superblock *superblock, const struct superblock *primary)
{
    const uint32_t described = LOG_FEATURE_MODE | LOG_FEATURE_TIMES;
    superblock->origin = primary->origin;
    superblock->tag_rest = primary->tag_rest;
    superblock->mode = primary->mode;
    superblock->optional_features &= ~described;
    superblock->optional_features |= primary->optional_features & described;
    superblock->required_features |=
        primary->required_features & (LOG_FEATURE_ENVELOPES | LOG_FEATURE_GROUPS);
    superblock->extension.gaps = primary->extension.gaps;
    superblock->extension.limits = primary->extension.limits;
}

void log_start_copy(struct log *log, const struct superblock *primary)
{
    struct superblock *superblock = &log->superblock;
    const struct replica_state *theirs = &primary->extension.replica;
    ASSERT(log_is_idle(log) && !log->is_stored && log->error.code == 0);
    memset(superblock, 0, sizeof(*superblock));
    core_random(log->setup.core, &superblock->salt, sizeof(superblock->salt));
    superblock->id = primary->id;
    superblock->shape = primary->shape;
    superblock->first = primary->first;
    superblock->expired_ns = primary->expired_ns;
    superblock->expired_position = primary->expired_position;
    superblock->extension.replica = (struct replica_state){
        .record = theirs->record,
        .is_partial = true,
        .epochs = theirs->epochs,
    };
    take_description(superblock, primary);
    superblock_cut_back(superblock, primary->first);
    log->appended = log->written = log->durable = primary->first;
    log_move(log, LOG_COPYING);
    log_start_creating(log);
}

/* The save also takes away the mark of a settled log, which the first record would make false. */
int log_open_copy(struct log *log, struct shape shape, struct error *err)
{
    ASSERT(log->is_stored && log->error.code == 0);
    if (log_start_opening(log, &shape, err) < 0)
        return error_code(err);
    log->superblock.shape = shape_cover(log->superblock.shape, shape);
    log->opening_change = log_note_change(log, true);
    return 0;
}

static void take_end(struct log *log, const struct superblock *primary)
{
    struct superblock *superblock = &log->superblock;
    const uint8_t is_end_committed = superblock->extension.replica.is_end_committed;
    if (primary->has_ended && log->appended.position == log->durable.position &&
        mark_equal(log->durable, primary->durable)) {
        superblock->has_ended = true;
        superblock->extension.abort = primary->extension.abort;
        return;
    }
    /* Records wait until no saved superblock has the end. */
    if (superblock->has_ended)
        log->opening_change = log_note_change(log, true);
    superblock_reopen(superblock);
    superblock->extension.replica.is_end_committed = is_end_committed;
    log->has_ended = false;
}

uint64_t log_take_state(struct log *log, const struct superblock *primary)
{
    struct superblock *superblock = &log->superblock;
    ASSERT(log->is_stored && log->state != LOG_CUTTING);
    take_description(superblock, primary);
    superblock->shape = shape_cover(primary->shape, superblock->shape);
    superblock->cursor_count = primary->cursor_count;
    memcpy(superblock->cursors, primary->cursors, primary->cursor_count * sizeof(struct cursor));
    take_end(log, primary);
    log_drop_before(log, min_u64(primary->first.position, log->durable.position));
    return log_note_change(log, true);
}
