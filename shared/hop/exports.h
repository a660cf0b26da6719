/*
 * Exports are the memory that an outlet lets its peer pull, and each rail has a view of them. An
 * offer names an export by index, the same on every link, so the broker can pass the sender's
 * offers on. Each rail exposes the export in its own protection domain and announces its own
 * descriptor.
 */
#pragma once

#include "hop/frames.h"
#include "stats/counters.h"

#define EXPORTS_MAX (WINDOW_MAX * BATCH_EXTENTS_MAX)

struct export_entry {
    const struct region *region; /* NULL when the index is free */
    uint64_t offset;
    uint64_t bytes;
    uint32_t generation;
    uint32_t next_free;
};

struct exports {
    struct counters *counters;
    struct export_entry *entries;
    uint32_t capacity;
    uint32_t used; /* indexes from here on have never been given out */
    uint32_t first_free;
    struct list views;
};

struct view_entry {
    struct list node; /* while it is yet to be announced */
    struct exposure *exposure;
};

struct export_view {
    struct list node;
    struct exports *exports; /* NULL while the view is closed */
    const struct transport *transport;
    struct channel *channel; /* in the rail's domain; NULL once that is closing */
    struct task *wake;       /* deferred when there may be something to announce */
    struct view_entry *entries;
    struct list unannounced;
};

/* When memory has run out, `entries` is NULL, and the locators that it gives name nothing. */
void exports_init(struct exports *exports, uint32_t capacity, struct counters *counters);
void exports_destroy(struct exports *exports);

/* Exports exactly this range, until exports_remove(). */
struct locator exports_add(struct exports *exports, const struct region *region, uint64_t offset,
                           uint64_t bytes);
void exports_remove(struct exports *exports, uint32_t index);
/* Names a range within a region that is exported whole, the first time, and stays so. */
struct locator exports_locate(struct exports *exports, const struct region *region, uint64_t offset,
                              uint64_t bytes);

/* Withdraws a region that was exported whole, if it was. */
void exports_forget(struct exports *exports, const struct region *region);

/* Returns false when memory has run out. */
bool export_view_open(struct export_view *view, struct exports *exports, struct channel *channel,
                      struct task *wake);
/* Exposes nothing more. For when the rail starts to close. */
void export_view_freeze(struct export_view *view);
/* Revokes everything. For when the rail has closed. */
void export_view_close(struct export_view *view);
/* Announces what is ready. */
void export_view_fill(struct export_view *view, struct frame_writer *writer);

static inline bool export_view_has_news(const struct export_view *view)
{
    return view->channel != NULL && !list_is_empty(&view->unannounced);
}
