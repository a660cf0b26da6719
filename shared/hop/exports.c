#include "hop/exports.h"

#include <stdlib.h>

#define NO_INDEX UINT32_MAX

_Static_assert(EXPORTS_MAX <= EXPOSURES_MAX, "one domain may hold every export");

void exports_init(struct exports *exports, uint32_t capacity, struct counters *counters)
{
    ASSERT(capacity <= EXPORTS_MAX);
    *exports = (struct exports){
        .counters = counters,
        .entries = calloc(capacity, sizeof(struct export_entry)),
        .capacity = capacity,
        .first_free = NO_INDEX,
    };
    list_init(&exports->views);
}

void exports_destroy(struct exports *exports)
{
    ASSERT(list_is_empty(&exports->views));
    free(exports->entries);
}

static void expose(struct export_view *view, uint32_t index)
{
    const struct export_entry *entry = &view->exports->entries[index];
    if (view->channel == NULL || entry->region == NULL)
        return;
    const struct exposure_request request = { entry->region, entry->offset, entry->bytes,
                                              EXPOSE_SOURCE, view->wake };
    view->entries[index].exposure = view->transport->expose(view->channel, &request);
    list_append(&view->unannounced, &view->entries[index].node);
    counter_add(view->exports->counters, COUNTER_registrations, 1);
    task_defer(view->channel->core, view->wake);
}

static void withdraw(struct export_view *view, uint32_t index)
{
    struct view_entry *entry = &view->entries[index];
    if (entry->exposure == NULL)
        return;
    list_remove(&entry->node);
    view->transport->revoke(entry->exposure);
    entry->exposure = NULL;
}

struct locator exports_add(struct exports *exports, const struct region *region, uint64_t offset,
                           uint64_t bytes)
{
    if (exports->entries == NULL)
        return (struct locator){ 0 };
    uint32_t index = exports->first_free;
    if (index != NO_INDEX)
        exports->first_free = exports->entries[index].next_free;
    else
        index = exports->used++;
    ASSERT(index < exports->capacity);
    struct export_entry *entry = &exports->entries[index];
    *entry = (struct export_entry){ region, offset, bytes, entry->generation + 1, NO_INDEX };
    LIST_EACH(view, &exports->views, struct export_view, node)
        expose(view, index);
    return (struct locator){ index, entry->generation, 0, bytes };
}

void exports_remove(struct exports *exports, uint32_t index)
{
    if (exports->entries == NULL)
        return;
    LIST_EACH(view, &exports->views, struct export_view, node)
        withdraw(view, index);
    exports->entries[index].region = NULL;
    exports->entries[index].next_free = exports->first_free;
    exports->first_free = index;
}

struct locator exports_locate(struct exports *exports, const struct region *region, uint64_t offset,
                              uint64_t bytes)
{
    if (exports->entries == NULL)
        return (struct locator){ 0 };
    uint32_t index = 0;
    while (index < exports->used && exports->entries[index].region != region)
        index++;
    if (index == exports->used)
        index = exports_add(exports, region, 0, region->bytes).index;
    return (struct locator){ index, exports->entries[index].generation, offset, bytes };
}

void exports_forget(struct exports *exports, const struct region *region)
{
    for (uint32_t index = 0; index < exports->used; index++)
        if (exports->entries[index].region == region)
            exports_remove(exports, index);
}

bool export_view_open(struct export_view *view, struct exports *exports, struct channel *channel,
                      struct task *wake)
{
    if ((view->entries = calloc(exports->capacity, sizeof(struct view_entry))) == NULL)
        return false;
    view->exports = exports;
    view->transport = channel->transport;
    view->channel = channel;
    view->wake = wake;
    list_init(&view->unannounced);
    list_append(&exports->views, &view->node);
    for (uint32_t index = 0; index < exports->used; index++)
        expose(view, index);
    return true;
}

void export_view_freeze(struct export_view *view)
{
    view->channel = NULL;
}

void export_view_close(struct export_view *view)
{
    if (view->exports == NULL)
        return;
    for (uint32_t index = 0; index < view->exports->used; index++)
        withdraw(view, index);
    list_remove(&view->node);
    free(view->entries);
    view->exports = NULL;
}

void export_view_fill(struct export_view *view, struct frame_writer *writer)
{
    LIST_EACH(entry, &view->unannounced, struct view_entry, node) {
        uint32_t index = (uint32_t)(entry - view->entries);
        const struct export_entry *exported = &view->exports->entries[index];
        const struct region_frame frame = { index, exported->generation, exported->bytes,
                                            entry->exposure->descriptor };
        if (entry->exposure->ready && frame_put(writer, FRAME_REGION, &frame, sizeof(frame)))
            list_remove(&entry->node);
    }
}
