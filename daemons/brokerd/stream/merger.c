#include "brokerd/stream/merger.h"

#include "brokerd/replica/membership.h"
#include "daemon/allocate.h"

/* A review looks at every stream, so the more there are, the longer the rest after it. */
#define SHORTEST_REST_NS (10 * MILLISECOND)
#define REST_PER_STREAM_NS (20 * MICROSECOND)

struct told {
    struct news news;
    uint64_t source; /* the broker that it came from, or 0 */
    uint64_t turn;
};

static const struct broker_context *broker_of(const struct merger *merger)
{
    return merger->request->requests->broker;
}

static void put(json_t *table, const char *name, const void *value, size_t bytes)
{
    if (json_object_set_new(table, name, json_stringn_nocheck(value, bytes)) < 0)
        require_memory(NULL);
}

static bool get(const json_t *table, const char *name, void *value, size_t bytes)
{
    const json_t *found = json_object_get(table, name);
    if (found != NULL)
        memcpy(value, json_string_value(found), bytes);
    return found != NULL;
}

static bool is_told(const struct merger *merger, const char *name)
{
    return json_object_get(merger->told, name) != NULL;
}

/* A broker's listing leaves out what is finished, so its last news need not be kept either. */
static void forget_if_last(struct relay *relay, const char *name)
{
    struct news heard;
    if (get(relay->heard, name, &heard, sizeof(heard)) && news_is_last(&heard))
        json_object_del(relay->heard, name);
}

static void tell(struct merger *merger, const char *name, struct news news, uint64_t source)
{
    text_format(news.name, sizeof(news.name), "%s", name);
    const struct told told = { news, source, source != 0 ? ++merger->turn : 0 };
    watchers_put(broker_of(merger)->setup.watchers, &merger->out, news);
    put(merger->told, name, &told, sizeof(told));
    if (!news_is_last(&news))
        return;
    json_object_del(merger->told, news.name);
    LIST_EACH(relay, &merger->request->relays->list, struct relay, node)
        forget_if_last(relay, news.name);
}

/* The watcher may know it from an earlier link, and would take silence for its end. */
static void hold(struct merger *merger, const char *name)
{
    if (!merger->has_listed && !is_told(merger, name))
        tell(merger, name, (struct news){ .state = NEWS_OPEN, .is_unknown = true }, 0);
}

/* The broker that served it is still heard out, since it knows whether the watcher had finished. */
static void follow_deletion(struct merger *merger, const char *name)
{
    struct told told;
    struct news heard = { .state = NEWS_DELETED };
    if (!get(merger->told, name, &told, sizeof(told)))
        return;
    const struct relay *relay = relays_find(merger->request->relays, told.source);
    if (relay == NULL || !get(relay->heard, name, &heard, sizeof(heard)) || news_is_last(&heard))
        tell(merger, name, heard, 0);
}

static bool says_the_same(const struct news *one, const struct news *other)
{
    return id_equal(one->id, other->id) && one->state == other->state && one->end == other->end &&
           one->is_unknown == other->is_unknown;
}

/* `fresh` has just spoken of the stream, or is NULL. */
static void follow_replica(struct merger *merger, const char *name, const struct relay *relay,
                           const struct relay *fresh)
{
    struct told told = { 0 };
    struct news heard;
    bool was_told = get(merger->told, name, &told, sizeof(told));
    if (!get(relay->heard, name, &heard, sizeof(heard))) {
        /* A listing that is older than our news may be older than the stream. */
        if (was_told && relay->listed_turn > told.turn)
            tell(merger, name, (struct news){ .id = told.news.id, .state = NEWS_FINISHED }, 0);
    } else if (heard.state == NEWS_DELETED) {
        hold(merger, name);
    } else if (relay == fresh || told.source != relay->identity ||
               !says_the_same(&heard, &told.news)) {
        heard.was_reopened &= relay == fresh;
        tell(merger, name, heard, relay->identity);
    }
}

static void decide(struct merger *merger, const char *name, const struct stream_view *view,
                   const struct relay *fresh)
{
    int route = membership_route(view);
    const struct relay *relay =
        route >= 0 ? relays_find(merger->request->relays, view->record.replicas[route]) : NULL;
    if (view->record.is_deleted)
        follow_deletion(merger, name);
    else if (relay != NULL && relay->listed_turn != 0 && view->record.is_stored)
        follow_replica(merger, name, relay, fresh);
    else if (fresh == NULL || view->record.version == 0)
        hold(merger, name);
}

static void take_news(struct merger *merger, struct relay *relay, struct news news)
{
    struct stream_view view;
    struct news earlier = { 0 };
    get(relay->heard, news.name, &earlier, sizeof(earlier));
    earlier.was_reopened = false;
    news_follow(&news, &earlier);
    put(relay->heard, news.name, &news, sizeof(news));
    directory_view(broker_of(merger)->setup.directory, news.name, &view);
    decide(merger, news.name, &view, relay);
    if (!is_told(merger, news.name))
        forget_if_last(relay, news.name);
}

static void note_listed(struct merger *merger, struct relay *relay)
{
    if (relay->listed_turn != 0)
        return;
    relay->listed_turn = ++merger->turn;
    merger->is_review_due = true;
}

static void take_frames(struct merger *merger, struct relay *relay)
{
    struct frame_header header;
    for (size_t at = 0; at < relay->frame_bytes; at += sizeof(header) + header.bytes) {
        struct news news;
        memcpy(&header, relay->frames + at, sizeof(header));
        if (header.type == FRAME_LISTED)
            note_listed(merger, relay);
        if (header.type != FRAME_NEWS || header.bytes != sizeof(news))
            continue;
        memcpy(&news, relay->frames + at + sizeof(header), sizeof(news));
        if (news_is_valid(&news, merger->request->pattern))
            take_news(merger, relay, news);
    }
    relay->frame_bytes = 0;
}

static void review_one(const char *name, const struct stream_view *view, bool has_copy,
                       void *context)
{
    struct merger *merger = context;
    merger->review_ns += REST_PER_STREAM_NS;
    if (!pattern_matches(merger->request->pattern, name))
        return;
    merger->unreachable_count += stream_record_is_live(&view->record) && membership_route(view) < 0;
    decide(merger, name, view, NULL);
}

static void review(struct merger *merger)
{
    const struct broker_context *broker = broker_of(merger);
    merger->is_review_due = false;
    merger->unreachable_count = 0;
    merger->review_ns = core_now(broker->core) + SHORTEST_REST_NS;
    directory_each_stream(broker->setup.directory, true, review_one, merger);
    merger->has_listed = true;
}

void merger_pump(struct merger *merger, struct watch *own)
{
    const struct broker_context *broker = broker_of(merger);
    struct relays *relays = merger->request->relays;
    struct relay *here = relays_find(relays, directory_identity(broker->setup.directory));
    uint64_t changes = directory_changes(broker->setup.directory);
    merger->is_review_due |=
        changes != merger->seen_changes || relays->losses != merger->seen_losses;
    merger->seen_changes = changes;
    merger->seen_losses = relays->losses;
    for (struct news news; watchers_take(broker->setup.watchers, own, &news);)
        take_news(merger, here, news);
    note_listed(merger, here);
    LIST_EACH(relay, &relays->list, struct relay, node)
        take_frames(merger, relay);
    if (!merger->is_review_due || (!merger->has_listed && !relays_have_ended(relays)))
        return;
    if (core_now(broker->core) >= merger->review_ns)
        review(merger);
    else
        request_wake_at(merger->request, merger->review_ns);
}

void merger_init(struct merger *merger, struct operator_request *request)
{
    *merger = (struct merger){ request, .out.pending = require_memory(json_object()),
                               .told = require_memory(json_object()) };
    relays_start(request);
}

void merger_destroy(struct merger *merger)
{
    json_decref(merger->out.pending);
    json_decref(merger->told);
}
