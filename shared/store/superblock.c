#include "store/superblock.h"

#include <string.h>

#include "base/checksum.h"
#include "conf/choices.h"

static uint32_t checksum_of(const struct superblock *superblock)
{
    const size_t skipped = offsetof(struct superblock, id);
    uint32_t checksum = checksum_extend(0, (const uint8_t *)superblock + skipped,
                                        superblock_bytes(superblock) - skipped);
    if (superblock->version == LOG_FORMAT_PLAIN)
        return checksum;
    return checksum_extend(checksum, &superblock->extension, sizeof(superblock->extension));
}

void superblock_copy(struct superblock *to, const struct superblock *from)
{
    memcpy(to, from, superblock_bytes(from));
    to->extension = from->extension;
}

void superblock_seal(struct superblock *superblock)
{
    const struct superblock_extension *extension = &superblock->extension;
    superblock->magic = SUPERBLOCK_MAGIC;
    superblock->required_features =
        (superblock->required_features & (LOG_FEATURE_ENVELOPES | LOG_FEATURE_GROUPS)) |
        (extension->gaps.count > 0 ? LOG_FEATURE_GAPS : 0U) |
        (stream_limits_are_set(&extension->limits) ? LOG_FEATURE_LIMITS : 0U) |
        (superblock_is_of_replica(superblock) ? LOG_FEATURE_REPLICA : 0U) |
        (extension->abort.by != ABORTED_BY_NOBODY ? LOG_FEATURE_ABORT : 0U);
    superblock->version =
        superblock->required_features != 0 ? LOG_FORMAT_FEATURES : LOG_FORMAT_PLAIN;
    superblock->checksum = checksum_of(superblock);
}

void superblock_mark_settled(struct superblock *superblock, uint64_t last_record)
{
    superblock->optional_features |= LOG_FEATURE_SETTLED;
    superblock->last_record = last_record;
    superblock_seal(superblock);
}

void superblock_unmark(struct superblock *superblock)
{
    superblock->optional_features &= ~(uint32_t)LOG_FEATURE_SETTLED;
    superblock->last_record = 0;
    superblock_seal(superblock);
}

static bool cursor_is_valid(const struct cursor *cursor)
{
    struct error ignored;
    return cursor->name[NAME_BYTES - 1] == '\0' && name_check(cursor->name, &ignored) == 0;
}

int superblock_check(const struct superblock *superblock)
{
    if (superblock->magic == SUPERBLOCK_MAGIC && superblock->version != LOG_FORMAT_PLAIN &&
        superblock->version != LOG_FORMAT_FEATURES)
        return -EPROTO;
    if (superblock->magic != SUPERBLOCK_MAGIC || superblock->cursor_count > CURSORS_MAX ||
        superblock->checksum != checksum_of(superblock))
        return -EBADMSG;
    if ((superblock->required_features & ~(uint32_t)LOG_REQUIRED_KNOWN) != 0)
        return -EPROTO;
    if (superblock->extension.gaps.count > GAPS_MAX ||
        !abort_reason_is_valid(&superblock->extension.abort) ||
        !replica_state_is_valid(&superblock->extension.replica) ||
        !shape_is_valid(&superblock->shape) ||
        superblock->first.position > superblock->durable.position ||
        superblock->origin.framing >= FRAMING_COUNT ||
        superblock->origin.state >= INPUT_STATE_COUNT)
        return -EBADMSG;
    for (uint32_t i = 0; i < superblock->cursor_count; i++)
        if (!cursor_is_valid(&superblock->cursors[i]))
            return -EBADMSG;
    return 0;
}

void superblock_reopen(struct superblock *superblock)
{
    superblock->has_ended = false;
    superblock->extension.abort = (struct abort_reason){ 0 };
    superblock->extension.replica.is_end_committed = false;
    for (uint32_t i = 0; i < superblock->cursor_count; i++)
        superblock->cursors[i].has_finished = false;
}

/* A receiver's bookmark is of the mark that it came with, and of no other. */
static void cut_back_cursor(struct cursor *cursor, struct mark end)
{
    if (cursor->mark.position <= end.position)
        return;
    cursor->mark = end;
    if (cursor_is_of_group(cursor))
        cursor->mark.digest = 0;
    else
        cursor->bookmark = (struct bookmark){ 0 };
}

static void cut_back_gaps(struct gap_list *gaps, uint64_t end)
{
    while (gaps->count > 0 && gaps->items[gaps->count - 1].position > end)
        gaps->items[--gaps->count] = (struct gap){ 0 };
    if (gaps->count > 0 && gaps->items[gaps->count - 1].last_position > end)
        gaps->items[gaps->count - 1].last_position = end;
}

void superblock_cut_back(struct superblock *superblock, struct mark end)
{
    struct replica_state *replica = &superblock->extension.replica;
    superblock_reopen(superblock);
    superblock->durable = end;
    superblock->origin.mark = mark_min(superblock->origin.mark, end);
    superblock->origin.state = INPUT_UNFINISHED;
    superblock->damage.end = min_u64(superblock->damage.end, end.position);
    if (superblock->damage.first >= superblock->damage.end)
        superblock->damage = (struct span){ 0 };
    replica->committed = mark_min(replica->committed, end);
    cut_back_gaps(&superblock->extension.gaps, end.position);
    for (uint32_t i = 0; i < superblock->cursor_count; i++)
        cut_back_cursor(&superblock->cursors[i], end);
}

struct content superblock_content(const struct superblock *superblock)
{
    return (struct content){ superblock->origin.framing,
                             (superblock->optional_features & LOG_FEATURE_MODE) != 0,
                             superblock->mode };
}

static uint32_t index_of(const struct superblock *superblock, const char *name)
{
    uint32_t index = 0;
    while (index < superblock->cursor_count && strcmp(superblock->cursors[index].name, name) != 0)
        index++;
    return index;
}

const struct cursor *superblock_find_cursor(const struct superblock *superblock, const char *name)
{
    uint32_t index = index_of(superblock, name);
    return index < superblock->cursor_count ? &superblock->cursors[index] : NULL;
}

void superblock_put_cursor(struct superblock *superblock, const struct cursor *cursor)
{
    uint32_t index = index_of(superblock, cursor->name);
    ASSERT(index < CURSORS_MAX);
    superblock->cursor_count += index == superblock->cursor_count;
    superblock->cursors[index] = *cursor;
}

void superblock_drop_cursor(struct superblock *superblock, const char *name)
{
    uint32_t index = index_of(superblock, name);
    if (index < superblock->cursor_count)
        superblock->cursors[index] = superblock->cursors[--superblock->cursor_count];
}
