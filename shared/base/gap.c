#include "base/gap.h"

#include <ctype.h>
#include <string.h>

bool gap_list_add(struct gap_list *list, struct mark mark)
{
    if (gap_list_find(list, mark.position) != NULL)
        return false;
    if (list->count == GAPS_MAX) {
        list->items[0].last_position = list->items[1].last_position;
        memmove(list->items + 1, list->items + 2, (--list->count - 1) * sizeof(struct gap));
    }
    list->items[list->count++] = (struct gap){ mark.position, mark.offset, mark.position };
    return true;
}

const struct gap *gap_list_find(const struct gap_list *list, uint64_t position)
{
    uint64_t index = list->count;
    while (index > 0 && list->items[index - 1].last_position >= position)
        index--;
    return index < list->count ? &list->items[index] : NULL;
}

/* To start at a gap that is known is to ask for what follows it. Position 0 asks for everything. */
uint64_t gap_list_counts_from(const struct gap_list *list, uint64_t start)
{
    const struct gap *gap = gap_list_find(list, start);
    return start + (start > 0 && gap != NULL && gap->last_position == start);
}

struct position_text format_gap(const struct gap *gap)
{
    const struct position_text first = format_mark((struct mark){ gap->position, gap->offset, 0 });
    struct position_text out;
    if (gap->last_position == gap->position)
        text_format(out.text, sizeof(out.text), "a gap at %s", first.text);
    else
        text_format(out.text, sizeof(out.text), "several gaps from %s to position %" PRIu64,
                    first.text, gap->last_position);
    return out;
}

struct abort_reason abort_reason_make(enum aborter by, const char *text)
{
    struct abort_reason reason = { .by = (uint8_t)by };
    for (size_t i = 0; text[i] != '\0' && i < sizeof(reason.text) - 1; i++)
        reason.text[i] = iscntrl((unsigned char)text[i]) ? '?' : text[i];
    return reason;
}

const char *abort_reason_author(const struct abort_reason *reason)
{
    return reason->by == ABORTED_BY_SENDER ? "its sender" : "an operator";
}
