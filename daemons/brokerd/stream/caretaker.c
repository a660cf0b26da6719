#include "brokerd/stream/caretaker.h"

#include "daemon/allocate.h"

#define STREAMS_MAX 8
#define SURVEY_INTERVAL_NS (250 * MILLISECOND)

/* Whatever needs work now is looked at again later, in case that has failed. */
static void look_at(const char *name, const struct stream_view *view, bool has_copy, void *context)
{
    struct caretaker *caretaker = context;
    const struct broker_context *broker = caretaker->streams->broker;
    struct directory *directory = broker->setup.directory;
    uint64_t now_ns = core_now(broker->core);
    if (!membership_needs_primary(directory, view, broker->conf, now_ns, &caretaker->survey_ns) &&
        !membership_is_epoch_missing(view, directory_identity(directory)) &&
        !(has_copy && (view->record.version == 0 ||
                       membership_has_dropped(view, directory_identity(directory)))))
        return;
    if (json_object_set_new(caretaker->due, name, json_null()) < 0)
        require_memory(NULL);
    caretaker->survey_ns =
        min_u64(caretaker->survey_ns, now_ns + broker->conf->cluster.lag_timeout_ns);
}

static void survey(struct caretaker *caretaker)
{
    const struct broker_context *broker = caretaker->streams->broker;
    struct directory *directory = broker->setup.directory;
    uint64_t now_ns = core_now(broker->core);
    uint64_t changes = directory_changes(directory);
    uint64_t broker_changes = directory_broker_changes(directory);
    if (broker_changes != caretaker->seen_broker_changes)
        caretaker->survey_ns =
            min_u64(caretaker->survey_ns, caretaker->surveyed_ns + SURVEY_INTERVAL_NS);
    caretaker->seen_broker_changes = broker_changes;
    bool is_full = now_ns >= caretaker->survey_ns;
    if (is_full) {
        caretaker->surveyed_ns = now_ns;
        caretaker->survey_ns = FOREVER;
    }
    if (is_full || changes != caretaker->seen_changes)
        directory_each_stream(directory, is_full, look_at, caretaker);
    caretaker->seen_changes = changes;
    if (caretaker->survey_ns != FOREVER)
        timer_set(broker->core, &caretaker->timer, caretaker->survey_ns);
}

static unsigned count_cared_for(const struct streams *streams)
{
    unsigned count = 0;
    LIST_EACH(stream, &streams->list, struct stream, node)
        count += stream->is_cared_for && !stream->has_had_peer;
    return count;
}

/* One that is in memory already, on this core or another, needs no telling. */
static bool load(struct streams *streams, const char *name)
{
    const struct broker_setup *setup = &streams->broker->setup;
    struct stream *stream = NULL;
    struct error ignored;
    if (streams_include(streams, name_hash(name)) ||
        !affinity_claim(setup->affinity, name_hash(name), setup->core_index) ||
        streams_get(streams, name, &stream, &ignored) < 0)
        return false;
    return stream->is_cared_for = true;
}

void caretaker_pump(struct caretaker *caretaker)
{
    const struct broker_context *broker = caretaker->streams->broker;
    if (broker->setup.directory == NULL || broker->setup.core_index != 0 || broker->is_stopping ||
        !directory_is_ready(broker->setup.directory))
        return;
    survey(caretaker);
    if (json_object_size(caretaker->due) == 0)
        return;
    for (unsigned count = count_cared_for(caretaker->streams);
         count < STREAMS_MAX && json_object_size(caretaker->due) > 0;) {
        const char *name = json_object_iter_key(json_object_iter(caretaker->due));
        count += load(caretaker->streams, name);
        json_object_del(caretaker->due, name);
    }
}

static void on_due(struct timer *timer)
{
    broker_wake(OWNER_OF(timer, struct caretaker, timer)->streams->broker);
}

void caretaker_init(struct caretaker *caretaker, struct streams *streams)
{
    *caretaker = (struct caretaker){ streams, .due = require_memory(json_object()) };
    timer_init(&caretaker->timer, on_due);
}

void caretaker_destroy(struct caretaker *caretaker)
{
    timer_cancel(caretaker->streams->broker->core, &caretaker->timer);
    json_decref(caretaker->due);
}
