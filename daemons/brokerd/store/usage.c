#include "brokerd/store/usage.h"

#include "base/units.h"

void usage_init(struct usage *usage)
{
    *usage = (struct usage){ 0 };
    for (unsigned i = 0; i < USAGE_CLASS_COUNT; i++)
        list_init(&usage->classes[i].items);
}

void usage_destroy(struct usage *usage)
{
    heap_destroy(&usage->removable);
}

void usage_add(struct usage *usage, struct usage_item *item, bool is_leaving)
{
    item->class = is_leaving ? USAGE_LEAVING : item->standing.keeper;
    struct usage_class *class = &usage->classes[item->class];
    list_append(&class->items, &item->node);
    class->count++;
    class->bytes += item->standing.bytes;
    usage->bytes += item->standing.bytes;
    if (item->class == KEEPER_NONE)
        heap_put(&usage->removable, &item->age, item->standing.finished_ns);
}

void usage_remove(struct usage *usage, struct usage_item *item)
{
    struct usage_class *class = &usage->classes[item->class];
    list_remove(&item->node);
    class->count--;
    class->bytes -= item->standing.bytes;
    usage->bytes -= item->standing.bytes;
    heap_remove(&usage->removable, &item->age);
}

bool usage_is_over(const struct usage *usage, uint64_t limit_bytes)
{
    return usage->classes[USAGE_UNREAD].count == 0 &&
           usage->bytes - usage->classes[USAGE_LEAVING].bytes > limit_bytes;
}

struct usage_item *usage_pick(struct usage *usage, uint64_t limit_bytes)
{
    struct heap_node *oldest = heap_first(&usage->removable);
    if (oldest == NULL || !usage_is_over(usage, limit_bytes))
        return NULL;
    struct usage_item *item = OWNER_OF(oldest, struct usage_item, age);
    usage_remove(usage, item);
    usage_add(usage, item, true);
    return item;
}

bool usage_is_stuck(const struct usage *usage, uint64_t limit_bytes)
{
    return usage_is_over(usage, limit_bytes) && usage->removable.count == 0;
}

void usage_explain(const struct usage *usage, uint64_t limit_bytes, char *text, size_t size)
{
    static const char *const reasons[KEEPER_COUNT] = {
        [KEEPER_OPEN] = "still open",
        [KEEPER_PEER] = "with a peer attached",
        [KEEPER_HOLD] = "on hold",
        [KEEPER_CURSOR] = "waiting for a cursor",
        [KEEPER_NO_CURSOR] = "waiting for a first receiver",
        [KEEPER_FAULT] = "with a log that has failed",
    };
    text_append(
        text, size,
        " holds %s, over the %s of broker.retention.total_bytes, and no more can be removed:",
        format_size(usage->bytes - usage->classes[USAGE_LEAVING].bytes).text,
        format_size(limit_bytes).text);
    for (unsigned keeper = KEEPER_OPEN; keeper < KEEPER_COUNT; keeper++) {
        const struct usage_class *class = &usage->classes[keeper];
        if (class->count > 0)
            text_append(text, size, " %s in %" PRIu64 " stream%s %s (%s%s);",
                        format_size(class->bytes).text, class->count, plural(class->count),
                        reasons[keeper], LIST_FIRST(&class->items, struct usage_item, node)->name,
                        class->count > 1 ? ", ..." : "");
    }
    text_append(text, size, " \"weir stream stat\" tells more of each");
}
