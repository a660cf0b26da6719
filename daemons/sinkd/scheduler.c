#include "sinkd/scheduler.h"

#include <stdlib.h>
#include <sys/wait.h>

#include "base/diag.h"
#include "base/state.h"
#include "base/units.h"
#include "client/watcher.h"
#include "daemon/allocate.h"
#include "daemon/client_role.h"
#include "sinkd/slot.h"

/* While others wait, a stream gives up its slot after so long idle, or at a lull after its turn. */
#define IDLE_NS (500 * MILLISECOND)
#define TURN_NS (60 * SECOND)
#define LOOK_NS (100 * MILLISECOND)
#define FIRST_REST_NS SECOND
#define LONGEST_REST_NS (256 * SECOND)
#define NAMED_MAX 20

enum entry_state {
    ENTRY_NEW,
    ENTRY_WAITING, /* for a slot */
    ENTRY_RUNNING,
    ENTRY_PAUSED,  /* until the stream grows or ends */
    ENTRY_RESTING, /* after a failure */
    ENTRY_DONE,    /* unless the stream is reopened or replaced */
};

static const struct state_def entry_states[] = {
    [ENTRY_NEW] = { "new", TO(ENTRY_WAITING) },
    [ENTRY_WAITING] = { "waiting", TO(ENTRY_RUNNING) | TO(ENTRY_DONE) },
    [ENTRY_RUNNING] = { "running",
                        TO(ENTRY_WAITING) | TO(ENTRY_PAUSED) | TO(ENTRY_RESTING) | TO(ENTRY_DONE) },
    [ENTRY_PAUSED] = { "paused", TO(ENTRY_WAITING) | TO(ENTRY_DONE) },
    [ENTRY_RESTING] = { "resting", TO(ENTRY_WAITING) | TO(ENTRY_DONE) },
    [ENTRY_DONE] = { "done", TO(ENTRY_WAITING) },
};

struct entry {
    struct watched stream;
    struct scheduler *scheduler;
    enum entry_state state;
    struct list node;  /* while waiting */
    struct slot *slot; /* while running */
    bool is_replaced;  /* since that slot began */
    struct timer rest;
    uint64_t rest_ns;
    struct receiver_standing standing; /* at the end of its last slot */
    bool is_incomplete;
};

struct scheduler {
    struct role_host *host;
    struct receiver_setup setup;
    struct watcher watcher;
    struct task pump;
    struct timer look;
    struct list waiting;
    struct list slots;
    uint32_t slot_count;
    bool is_stopping;
    bool has_exited;
    bool was_current; /* the watcher, at the stop, and no stream was out of its reach */

    uint64_t whole_count;
    uint64_t incomplete_count;
    uint64_t lost_count;
    uint64_t missed_count;
};

static void wake(struct scheduler *scheduler)
{
    task_defer(scheduler->host->core, &scheduler->pump);
}

static void move(struct entry *entry, enum entry_state next)
{
    state_check_move(entry_states, entry->state, next);
    if (entry->state == ENTRY_WAITING)
        list_remove(&entry->node);
    timer_cancel(entry->scheduler->host->core, &entry->rest);
    entry->state = next;
    if (next == ENTRY_WAITING)
        list_append(&entry->scheduler->waiting, &entry->node);
    wake(entry->scheduler);
}

static void on_rested(struct timer *timer)
{
    move(OWNER_OF(timer, struct entry, rest), ENTRY_WAITING);
}

static void rest(struct entry *entry)
{
    struct core *core = entry->scheduler->host->core;
    entry->rest_ns = min_u64(max_u64(2 * entry->rest_ns, FIRST_REST_NS), LONGEST_REST_NS);
    move(entry, ENTRY_RESTING);
    timer_set(core, &entry->rest, core_now(core) + entry->rest_ns);
    if (!entry->scheduler->is_stopping && !news_is_last(&entry->stream.news))
        diag_warning("stream %s: trying again in %s", entry->stream.name,
                     format_exact_duration(entry->rest_ns).text);
}

static void report_lost(struct entry *entry)
{
    diag_error("stream %s: it was deleted before this receiver had all of it", entry->stream.name);
    entry->scheduler->lost_count++;
}

/* The broker expects no more of this receiver, and its output does not have the stream. */
static void report_unfinished(struct entry *entry)
{
    const struct news *news = &entry->stream.news;
    const struct receiver_conf *conf = &entry->scheduler->host->conf->receiver;
    if (news->state == NEWS_DELETED && !news->was_finished) {
        report_lost(entry);
    } else if (!conf_is_member(conf)) {
        diag_error("stream %s: this receiver has missed it; another that is named %s finished it, "
                   "or it was given up or deleted",
                   entry->stream.name, conf->name);
        entry->scheduler->missed_count++;
    }
}

/* The news may be older than what the receiver saw, but then it shows nothing further. */
static bool has_more(const struct entry *entry)
{
    const struct news *news = &entry->stream.news;
    if (entry->state == ENTRY_PAUSED)
        return news->end > entry->standing.position || news->state != NEWS_OPEN;
    return entry->state == ENTRY_DONE && entry->standing.was_aborted &&
           (news->end > entry->standing.position || news->state == NEWS_ENDED) &&
           !id_is_zero(news->id);
}

/* For an entry with no slot. One that is incomplete stays, since its sender may yet mend it. */
static void follow_news(struct entry *entry)
{
    const struct news *news = &entry->stream.news;
    if (!news_is_last(news)) {
        if (has_more(entry))
            move(entry, ENTRY_WAITING);
        return;
    }
    if (entry->state != ENTRY_DONE) {
        report_unfinished(entry);
        move(entry, ENTRY_DONE);
    }
    if (news->state == NEWS_DELETED || !entry->standing.was_aborted)
        watcher_drop(&entry->scheduler->watcher, &entry->stream);
}

/* For an entry with no slot, whose name has passed to another stream. */
static void start_afresh(struct entry *entry, bool had_all)
{
    if (!had_all)
        report_lost(entry);
    entry->standing = (struct receiver_standing){ 0 };
    entry->is_incomplete = entry->is_replaced = false;
    entry->rest_ns = 0;
    if (entry->state != ENTRY_WAITING)
        move(entry, ENTRY_WAITING);
}

static void on_news(struct watcher *watcher, struct watched *stream, const struct news *before)
{
    struct entry *entry = OWNER_OF(stream, struct entry, stream);
    bool is_replaced = watched_is_replaced(stream, before);
    if (entry->state == ENTRY_NEW) {
        entry->scheduler = OWNER_OF(watcher, struct scheduler, watcher);
        timer_init(&entry->rest, on_rested);
        move(entry, ENTRY_WAITING);
    } else if (entry->state == ENTRY_RUNNING) {
        entry->is_replaced |= is_replaced;
        slot_look(entry->slot);
        /* It would wait for the next stream of that name. */
        if (news_is_last(&stream->news) && !entry->slot->standing.has_started)
            slot_pause(entry->slot);
    } else {
        if (is_replaced)
            start_afresh(entry, entry->state == ENTRY_DONE);
        follow_news(entry);
    }
}

static void count_end(struct entry *entry, bool is_incomplete)
{
    struct scheduler *scheduler = entry->scheduler;
    scheduler->whole_count += !is_incomplete;
    scheduler->incomplete_count += is_incomplete;
    scheduler->incomplete_count -= entry->is_incomplete;
    entry->is_incomplete = is_incomplete;
}

static void end_slot(struct scheduler *scheduler, struct slot *slot)
{
    struct entry *entry = slot->subject;
    int code = slot->outcome.code;
    bool has_all = code == 0 || code == -ERROR_INCOMPLETE;
    entry->standing = slot->standing;
    entry->standing.was_aborted &= has_all;
    entry->slot = NULL;
    scheduler->slot_count--;
    list_remove(&slot->node);
    slot_destroy(slot);
    /* It was in time only for the successor. */
    if (entry->is_replaced && id_equal(entry->standing.stream_id, entry->stream.news.id)) {
        report_lost(entry);
        entry->is_replaced = entry->is_incomplete = false;
    }
    if (has_all)
        count_end(entry, code != 0);
    if (entry->is_replaced)
        start_afresh(entry, has_all);
    else if (has_all)
        move(entry, ENTRY_DONE);
    else if (code == -ERROR_STOPPED && entry->standing.has_started)
        move(entry, ENTRY_PAUSED);
    else
        rest(entry);
    follow_news(entry);
}

/* A command would have to start over, and without a cursor there is no place to go on. */
static bool can_pause(const struct scheduler *scheduler)
{
    const struct conf *conf = scheduler->host->conf;
    return scheduler->watcher.broker_persists && conf_keeps_cursor(&conf->receiver) &&
           conf->receiver.lag != LAG_BLOCK && conf->command == NULL;
}

static bool is_open(const struct entry *entry)
{
    return entry->stream.news.state == NEWS_OPEN;
}

/* Open streams that cannot be paused leave one slot, so that every stream that ends gets one. */
static bool has_room_for_open(const struct scheduler *scheduler)
{
    uint32_t count = 0;
    LIST_EACH(slot, &scheduler->slots, struct slot, node)
        count += is_open(slot->subject);
    return can_pause(scheduler) || count == 0 ||
           count + 1 < scheduler->host->conf->receiver.max_streams;
}

static void start_slots(struct scheduler *scheduler)
{
    LIST_EACH(entry, &scheduler->waiting, struct entry, node) {
        if (scheduler->slot_count == scheduler->host->conf->receiver.max_streams)
            return;
        if (is_open(entry) && !has_room_for_open(scheduler))
            continue;
        move(entry, ENTRY_RUNNING);
        entry->slot = slot_start(&scheduler->setup, &scheduler->watcher, entry->stream.name,
                                 &scheduler->pump);
        entry->slot->subject = entry;
        list_append(&scheduler->slots, &entry->slot->node);
        scheduler->slot_count++;
    }
}

static bool should_give_way(const struct scheduler *scheduler, const struct slot *slot)
{
    uint64_t now_ns = core_now(scheduler->host->core);
    if (!slot->standing.has_started)
        return now_ns - slot->began_ns >= scheduler->host->conf->pipeline.peer_timeout_ns;
    return can_pause(scheduler) && !slot->setup.output->has_reader && is_open(slot->subject) &&
           slot->standing.is_at_rest &&
           (now_ns - slot->moved_ns >= IDLE_NS || now_ns - slot->began_ns >= TURN_NS);
}

/* One slot is paused for each stream that waits. */
static void on_look(struct timer *timer)
{
    struct scheduler *scheduler = OWNER_OF(timer, struct scheduler, look);
    const struct list *waiter = scheduler->waiting.next;
    LIST_EACH(slot, &scheduler->slots, struct slot, node) {
        const struct entry *entry = slot->subject;
        slot_look(slot);
        if (waiter == &scheduler->waiting || slot->is_done || slot->is_stopping ||
            !scheduler->watcher.is_current || !should_give_way(scheduler, slot))
            continue;
        diag_info(
            "stream %s: it is idle, and gives way to another; receiver.max_streams is %" PRIu32,
            entry->stream.name, scheduler->host->conf->receiver.max_streams);
        slot_pause(slot);
        waiter = waiter->next;
    }
    wake(scheduler);
}

static int sum_up(const struct scheduler *scheduler)
{
    const char *pattern = scheduler->host->conf->pipeline.stream;
    uint64_t unfinished_count = 0;
    LIST_EACH(entry, &scheduler->watcher.streams, struct entry, stream.node)
        if (entry->state != ENTRY_DONE && unfinished_count++ < NAMED_MAX)
            diag_error("stream %s: it is not finished; start this receiver again to go on",
                       entry->stream.name);
    if (!scheduler->was_current)
        diag_error("stream %s: the broker may have more streams that match", pattern);
    diag_info("stream %s: %" PRIu64 " whole, %" PRIu64 " incomplete, %" PRIu64
              " deleted too soon, %" PRIu64 " missed, %" PRIu64 " not finished",
              pattern, scheduler->whole_count, scheduler->incomplete_count, scheduler->lost_count,
              scheduler->missed_count, unfinished_count);
    if (scheduler->watcher.outcome.code == -ERROR_CONFLICT)
        return EXIT_USAGE;
    if (unfinished_count > 0 || scheduler->lost_count > 0 || scheduler->missed_count > 0 ||
        !scheduler->was_current)
        return EXIT_FAILURE;
    return scheduler->incomplete_count > 0 ? EXIT_INCOMPLETE : EXIT_SUCCESS;
}

/* A command that was told to stop may have outlived its slot. No slot may be waiting for its own.
 */
static void reap_commands(void)
{
    while (waitpid(-1, NULL, WNOHANG) > 0)
        continue;
}

static void pump(struct task *task)
{
    struct scheduler *scheduler = OWNER_OF(task, struct scheduler, pump);
    struct role_host *host = scheduler->host;
    LIST_EACH(slot, &scheduler->slots, struct slot, node)
        if (slot->is_done)
            end_slot(scheduler, slot);
    if (scheduler->slot_count == 0)
        reap_commands();
    if (scheduler->watcher.is_current && !scheduler->is_stopping) {
        start_slots(scheduler);
        if (!list_is_empty(&scheduler->waiting) && !list_is_linked(&scheduler->look.node))
            timer_set(host->core, &scheduler->look, core_now(host->core) + LOOK_NS);
    }
    cell_set(&stats_file(host->stats)->cores[0].streams, scheduler->slot_count);
    if (scheduler->watcher.is_done && scheduler->slot_count == 0 && !scheduler->has_exited) {
        scheduler->has_exited = true;
        host->on_done(host, sum_up(scheduler));
    }
}

static void on_link_changed(struct watcher *watcher)
{
    if (watcher->is_current)
        diag_info("stream %s: watching for streams that match",
                  watcher->setup.host.conf->pipeline.stream);
    wake(OWNER_OF(watcher, struct scheduler, watcher));
}

static void on_watcher_done(void *owner, const struct error *outcome)
{
    scheduler_stop(owner);
    wake(owner);
}

struct scheduler *scheduler_start(struct role_host *host, const struct receiver_setup *setup)
{
    static const struct watcher_events events = { on_news, on_link_changed };
    struct scheduler *scheduler = allocate(1, sizeof(*scheduler));
    scheduler->host = host;
    scheduler->setup = *setup;
    scheduler->setup.host = client_role_host(host);
    scheduler->setup.host.on_done = on_watcher_done;
    scheduler->setup.host.owner = scheduler;
    /* Nobody tells a command where its input starts, and it would take a part for the stream. */
    scheduler->setup.is_indivisible = host->conf->command != NULL;
    task_init(&scheduler->pump, pump);
    timer_init(&scheduler->look, on_look);
    list_init(&scheduler->waiting);
    list_init(&scheduler->slots);
    watcher_start(&scheduler->watcher,
                  &(struct watcher_setup){ scheduler->setup.host, &scheduler->setup.broker, &events,
                                           sizeof(struct entry),
                                           conf_has_cursor(&host->conf->receiver) });
    return scheduler;
}

void scheduler_stop(struct scheduler *scheduler)
{
    if (scheduler->is_stopping)
        return;
    scheduler->is_stopping = true;
    scheduler->was_current =
        scheduler->watcher.is_current && scheduler->watcher.unreachable_count == 0;
    watcher_stop(&scheduler->watcher);
    LIST_EACH(slot, &scheduler->slots, struct slot, node)
        slot_stop(slot);
}

void scheduler_destroy(struct scheduler *scheduler)
{
    struct core *core = scheduler->host->core;
    LIST_EACH(entry, &scheduler->watcher.streams, struct entry, stream.node)
        timer_cancel(core, &entry->rest);
    watcher_destroy(&scheduler->watcher);
    timer_cancel(core, &scheduler->look);
    task_cancel(&scheduler->pump);
    free(scheduler);
}
