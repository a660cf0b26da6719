/*
 * This table carries news of streams from their cores to the cores of those who watch for them. A
 * watcher holds only the latest news of each stream, so one that is slow costs no more than that.
 */
#pragma once

#include "base/json.h"
#include "brokerd/common/patterns.h"
#include "hop/patterns.h"
#include "host/cpus.h"
#include "store/superblock.h"

/* Wakes one core's broker from any other. */
struct doorbell {
    struct job job;
    struct watchers *watchers;
    struct core *core;
    struct task *task; /* NULL while that core has no broker */
    bool is_rung;
    uint64_t answered; /* arrivals for which its streams have told their news again */
};

struct watch {
    struct list node;
    struct pattern pattern; /* its receiver is empty unless that keeps cursors */
    unsigned core_index;
    uint64_t arrival;
    json_t *pending; /* by name, a struct news as a string; under the table's lock */
};

struct watchers {
    pthread_mutex_t lock;
    void (*post)(struct core *core, struct job *job); /* as loop_post() */
    struct list watches;
    uint64_t arrivals; /* of watches */
    struct doorbell doorbells[CORES_MAX];
};

/* A stream's news, with the cursors that say who has finished it. */
struct stream_news {
    struct news news;
    const struct cursor *cursors;
    uint32_t cursor_count;
};

void watchers_init(struct watchers *watchers, void (*post)(struct core *core, struct job *job));
/* `task` is deferred when that core has a watch with news, or streams that must tell theirs. */
void watchers_set_task(struct watchers *watchers, unsigned core_index, struct core *core,
                       struct task *task);

/* Defers every core's task. From any thread. */
void watchers_wake_cores(struct watchers *watchers);

/* The watch has its pattern and its core set. */
void watchers_add(struct watchers *watchers, struct watch *watch);
void watchers_remove(struct watchers *watchers, struct watch *watch);
bool watchers_include(struct watchers *watchers, const struct pattern *pattern);

/* If a watch has come since the core's last call, has `repeat` tell its loaded streams' news. */
void watchers_answer(struct watchers *watchers, unsigned core_index, void (*repeat)(void *context),
                     void *context);
/* Whether every core has done so for this watch. */
bool watchers_have_answered(struct watchers *watchers, const struct watch *watch);

/* Gives news to every watch whose pattern matches. */
void watchers_tell(struct watchers *watchers, const struct stream_news *stream);
/* For news from the disk, which is older than any that the watch has. From any thread. */
void watchers_tell_stored(struct watchers *watchers, struct watch *watch,
                          const struct stream_news *stream);
/* Gives news to one watch, which need not be in the table. */
void watchers_put(struct watchers *watchers, struct watch *watch, struct news news);
/* Takes the news that has waited longest. Returns false if there is none. */
bool watchers_take(struct watchers *watchers, struct watch *watch, struct news *news);
