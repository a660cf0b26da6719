#include "weir/cluster/changes.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/diag.h"
#include "base/units.h"
#include "weir/cluster/broker_calls.h"

#define LOOK_INTERVAL_US 200000
#define PROGRESS_INTERVAL_NS (10 * SECOND)

/* Brokers that are down count, since the drain goes on when they return. */
static int check_room(const struct change *change, struct error *err)
{
    const struct census *census = change->census;
    const char *name = change->broker->name;
    struct broker_calls calls;
    unsigned replicas = 0;
    unsigned least = 0;
    unsigned others = 0;
    broker_calls_make(&calls, change->known->conf, census->brokers, census->broker_count);
    broker_calls_find_settings(&calls, change->known->conf, &replicas, &least);
    for (const struct broker_call *call = calls.items; call < calls.items + calls.count; call++) {
        others += call->broker != change->broker && !call->broker->entry.is_draining;
        if (!broker_call_is_up(call))
            diag_warning("the drain may have to wait for %s: %s", call->broker->name,
                         call->failure.text);
    }
    broker_calls_end(&calls);
    if (others < least)
        return error_set(err, -ERROR_REFUSED,
                         "streams need %u broker%s (cluster.min_replicas), and without %s there "
                         "would be %u; add a broker first",
                         least, plural(least), name, others);
    if (others < replicas)
        diag_warning("without %s, streams can have only %u of their %u replicas", name, others,
                     replicas);
    return 0;
}

struct drain {
    const struct change *change;
    bool has_begun; /* as far as the watch has told */
    uint64_t next_news_ns;
};

static bool is_news_due(struct drain *drain)
{
    if (clock_now_ns() < drain->next_news_ns)
        return false;
    drain->next_news_ns = clock_now_ns() + PROGRESS_INTERVAL_NS;
    return true;
}

/* Returns 1 once it is empty. */
static int judge_drain(struct drain *drain, const struct census *census, struct error *err)
{
    const struct listed_broker *broker = drain->change->broker;
    const struct listed_broker *now = census_find_broker(census, broker->name, err);
    size_t primaries = 0;
    size_t left = census_count_replicas(census, broker->entry.identity, &primaries);
    if (now == NULL || now->entry.identity != broker->entry.identity ||
        (drain->has_begun && !now->entry.is_draining))
        return error_set(err, -ECANCELED, "%s drains no more; see \"weir cluster status\"",
                         broker->name);
    drain->has_begun = now->entry.is_draining;
    if (left > 0 && is_news_due(drain))
        diag_info("%s still holds %zu stream%s, and is the primary of %zu", broker->name, left,
                  plural(left), primaries);
    return drain->has_begun && left == 0;
}

/* The first pause also lets a placement that was under way arrive. */
static int await_empty(const struct change *change, struct error *err)
{
    struct drain drain = { change, .next_news_ns = clock_now_ns() + SECOND };
    int status = 0;
    while (status == 0) {
        struct census census;
        usleep(LOOK_INTERVAL_US);
        if (register_take_census(change->known, &census, err) == 0)
            status = judge_drain(&drain, &census, err);
        else if (is_news_due(&drain))
            diag_warning("waiting: %s", err->text);
        census_destroy(&census);
    }
    return status;
}

int change_drain(const struct change *change, struct error *err)
{
    const char *name = change->broker->name;
    if (check_room(change, err) < 0 ||
        register_change_broker(change->known, change->broker, &(bool){ true }, err) < 0)
        return error_code(err);
    diag_info("%s drains, even if this command is stopped, until \"weir cluster undrain %s\"", name,
              name);
    if (await_empty(change, err) < 0)
        return error_code(err);
    diag_info("%s is empty, and can be stopped", name);
    return 0;
}

int change_undrain(const struct change *change, struct error *err)
{
    if (register_change_broker(change->known, change->broker, &(bool){ false }, err) < 0)
        return error_code(err);
    diag_info("%s takes streams again", change->broker->name);
    return 0;
}

static void warn_of_orphans(const struct change *change)
{
    for (size_t i = 0; i < change->census->stream_count; i++) {
        const struct listed_stream *stream = &change->census->streams[i];
        if (stream->record.replicas[0] == change->broker->entry.identity &&
            stream_record_count_in_sync(&stream->record) == 1)
            diag_warning("stream %s has no other replica in sync, and waits until %s returns, or "
                         "it is promoted or deleted",
                         stream->name, change->broker->name);
    }
}

static int check_stopped(const struct broker_call *call, struct error *err)
{
    const char *name = call->broker->name;
    if (broker_call_is_up(call))
        return error_set(err, -EBUSY,
                         "%s is running, and would register again; run \"weir cluster drain %s\", "
                         "and stop it first",
                         name, name);
    if (call->was_heard || !call->is_open)
        return error_set(err, -EBUSY, "%s may still be running: %s", name, call->failure.text);
    return 0;
}

int change_remove(const struct change *change, struct error *err)
{
    struct broker_calls calls;
    broker_calls_make(&calls, change->known->conf, change->broker, 1);
    int status = check_stopped(calls.items, err);
    broker_calls_end(&calls);
    if (status < 0 || register_change_broker(change->known, change->broker, NULL, err) < 0)
        return error_code(err);
    warn_of_orphans(change);
    diag_info("%s is removed; it joins again if it is started", change->broker->name);
    return 0;
}

int change_promote(const struct change *change, struct error *err)
{
    const char *name = change->broker->name;
    struct broker_calls calls;
    json_t *status = NULL;
    broker_calls_make(&calls, change->known->conf, change->broker, 1);
    *err = calls.items->failure;
    if (broker_call_is_up(calls.items))
        status = operator_ask(&calls.items->client, REQUEST_PROMOTE, change->stream, name, err);
    broker_calls_end(&calls);
    if (status == NULL)
        return error_prefix(err, "cannot make %s the primary of %s", name, change->stream);
    diag_info("%s is the primary of %s, which goes on from position %" PRIu64 "%s", name,
              change->stream, json_find_count(status, "end.position"),
              json_array_size(json_find(status, "gaps")) > 0 ? " and has a gap" : "");
    json_decref(status);
    return 0;
}
