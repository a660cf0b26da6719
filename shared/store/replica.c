#include "store/replica.h"

#include <string.h>

bool replica_state_is_valid(const struct replica_state *state)
{
    const struct epoch_history *history = &state->epochs;
    if (!stream_record_is_valid(&state->record) || history->count > EPOCHS_MAX)
        return false;
    for (const struct epoch_start *item = history->items + 1;
         item < history->items + history->count; item++)
        if (item->epoch <= item[-1].epoch || item->mark.position < item[-1].mark.position)
            return false;
    return true;
}

static size_t count_reached(const struct epoch_history *history, struct mark end)
{
    size_t count = history->count;
    while (count > 0 && history->items[count - 1].mark.position > end.position)
        count--;
    return count;
}

uint64_t epochs_reached(const struct epoch_history *history, struct mark end)
{
    size_t count = count_reached(history, end);
    return count > 0 ? history->items[count - 1].epoch : 0;
}

/* The first takes in all that an adopted log holds, and one that holds nothing gives way. */
void epochs_begin(struct epoch_history *history, uint64_t epoch, struct mark end)
{
    const struct epoch_start start = { epoch, history->count > 0 ? end : (struct mark){ 0 } };
    history->count = count_reached(history, end);
    if (history->count > 0 && history->items[history->count - 1].mark.position == end.position)
        history->count--;
    if (history->count == EPOCHS_MAX)
        memmove(history->items, history->items + 1, --history->count * sizeof(start));
    history->items[history->count++] = start;
}

static struct mark end_of(const struct epoch_history *history, size_t index, struct mark end)
{
    return index + 1 < count_reached(history, end) ? history->items[index + 1].mark : end;
}

bool epochs_find_common(const struct epoch_history *a, struct mark a_end,
                        const struct epoch_history *b, struct mark b_end, struct mark *common)
{
    for (size_t i = count_reached(a, a_end); i-- > 0;) {
        for (size_t j = count_reached(b, b_end); j-- > 0;) {
            if (a->items[i].epoch == b->items[j].epoch) {
                *common = mark_min(end_of(a, i, a_end), end_of(b, j, b_end));
                return true;
            }
        }
    }
    return false;
}
