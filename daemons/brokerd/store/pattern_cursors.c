#include "brokerd/store/pattern_cursors.h"

#include "brokerd/common/patterns.h"

/* A stream that retention had emptied before the pattern came is owed to nobody. */
static void add_cursor(const struct stream_context *stream, struct log *log, const char *receiver)
{
    const struct superblock *superblock = &log->superblock;
    struct cursor cursor = { 0 };
    if (superblock->cursor_count == CURSORS_MAX) {
        stream_error(stream,
                     "it already has %d cursors, so retention cannot wait for %s; drop one with "
                     "\"weir stream forget\"",
                     CURSORS_MAX, receiver);
        return;
    }
    if (log->has_ended && superblock->first.position > 0 &&
        superblock->first.position == log->durable.position)
        cursor = (struct cursor){ .mark = log->durable, .has_finished = true };
    memcpy(cursor.name, receiver, sizeof(cursor.name));
    log_put_cursor(log, &cursor);
}

void pattern_cursors_add(const struct stream_context *stream, struct log *log, unsigned *seen)
{
    struct patterns *patterns = stream->broker->setup.patterns;
    unsigned additions = atomic_load(&patterns->additions);
    struct pattern_list list;
    if (*seen == additions || !log->is_stored || log->error.code != 0)
        return;
    *seen = additions;
    patterns_copy(patterns, &list);
    for (const struct pattern *pattern = list.items; pattern < list.items + list.count; pattern++)
        if (pattern_matches(pattern->text, stream->name) &&
            superblock_find_cursor(&log->superblock, pattern->receiver) == NULL)
            add_cursor(stream, log, pattern->receiver);
}

bool pattern_cursors_are_unfinished(const struct stream_context *stream, const struct log *log)
{
    struct pattern pattern;
    for (uint32_t i = 0; i < log->superblock.cursor_count; i++) {
        const struct cursor *cursor = &log->superblock.cursors[i];
        if (!cursor->has_finished &&
            patterns_find(stream->broker->setup.patterns, cursor->name, stream->name, &pattern))
            return true;
    }
    return false;
}
