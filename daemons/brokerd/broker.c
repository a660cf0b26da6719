#include "brokerd/broker.h"

#include <stdlib.h>

#include "brokerd/common/watchers.h"
#include "brokerd/stream/listing.h"
#include "brokerd/stream/rights.h"
#include "brokerd/stream/watching.h"
#include "daemon/allocate.h"

/* Kept free for operators, for segments that roll, and for reading the log. */
#define SPARE_DESCRIPTORS 24
#define DESCRIPTORS_TO_START 2
#define WARNING_INTERVAL_NS (60 * SECOND)

/* A peer waits outside, so that those who are inside can finish. */
static int check_descriptors(struct broker *broker, struct error *err)
{
    struct broker_context *context = &broker->context;
    uint64_t count =
        SPARE_DESCRIPTORS + DESCRIPTORS_TO_START * streams_count_starting(&broker->streams);
    if (context->setup.check_descriptors == NULL ||
        context->setup.check_descriptors(count, err) == 0)
        return 0;
    if (core_now(context->core) >= broker->next_warning_ns) {
        diag_warning("new senders and receivers wait, since %s", err->text);
        broker->next_warning_ns = core_now(context->core) + WARNING_INTERVAL_NS;
    }
    return error_code(err);
}

static int admit(struct broker *broker, struct link *link, const struct hello *hello,
                 struct error *err)
{
    struct stream *stream = NULL;
    bool is_operator = hello->role == PEER_OPERATOR;
    if (hello->role == PEER_BROKER)
        return rights_check(link, err) < 0 ? error_code(err)
                                           : presence_add_link(&broker->presence, link, err);
    if (!is_operator && hello->role != PEER_SENDER && hello->role != PEER_RECEIVER &&
        hello->role != PEER_PRIMARY)
        return error_set(err, -ERROR_CONFLICT,
                         "a broker takes only senders, receivers and operators");
    if (is_operator && (hello->request == 0 || hello->request >= REQUEST_COUNT))
        return error_set(err, -ERROR_CONFLICT, "the broker does not know that request; upgrade it");
    if (rights_check(link, err) < 0 ||
        routing_greet(&broker->routing, broker->context.setup.directory, link, err) < 0)
        return error_code(err);
    int status = routing_check(&broker->context, link, err);
    if (status <= 0)
        return status;
    if (is_operator && (hello->request == REQUEST_LIST || hello->request == REQUEST_STANDING))
        return requests_add(&broker->listings, link, err);
    if (is_operator && (hello->request == REQUEST_WATCH || hello->request == REQUEST_PATTERNS))
        return requests_add(&broker->watchings, link, err);
    if ((!is_operator && check_descriptors(broker, err) < 0) ||
        streams_get(&broker->streams, hello->stream, &stream, err) < 0)
        return error_code(err);
    if (hello->role == PEER_PRIMARY)
        return follower_add_link(&stream->parts.replication.follower, link, err);
    if (!hello_inspects(hello))
        replication_on_client(&stream->parts.replication);
    return is_operator ? requests_add(&stream->requests, link, err)
                       : admission_add(&stream->admission, link, err);
}

static void on_hello(struct acceptor *acceptor, struct link *link, const struct hello *hello)
{
    struct error err;
    if (admit(OWNER_OF(acceptor, struct broker, acceptor), link, hello, &err) < 0)
        link_part(link, &err);
}

/* The hashes of the streams that a core has work for, in order. */
struct used_hashes {
    uint32_t *items;
    size_t count;
};

static int compare_hashes(const void *a, const void *b)
{
    uint32_t one = *(const uint32_t *)a;
    uint32_t other = *(const uint32_t *)b;
    return (one > other) - (one < other);
}

static struct used_hashes gather_hashes(const struct broker *broker)
{
    size_t room = 1;
    LIST_EACH(link, &broker->acceptor.links, struct link, node)
        room++;
    LIST_EACH(stream, &broker->streams.list, struct stream, node)
        room++;
    struct used_hashes used = { allocate(room, sizeof(*used.items)), 0 };
    LIST_EACH(link, &broker->acceptor.links, struct link, node)
        used.items[used.count++] = link->greeting.stream_hash;
    LIST_EACH(stream, &broker->streams.list, struct stream, node)
        used.items[used.count++] = stream->name_hash;
    qsort(used.items, used.count, sizeof(*used.items), compare_hashes);
    return used;
}

static bool is_used(uint32_t stream_hash, void *context)
{
    const struct used_hashes *used = context;
    return bsearch(&stream_hash, used->items, used->count, sizeof(*used->items), compare_hashes) !=
           NULL;
}

static void sweep_affinity(struct broker *broker)
{
    const struct broker_setup *setup = &broker->context.setup;
    struct used_hashes used = gather_hashes(broker);
    cell_set(&stats_file(setup->host->stats)->cores[setup->core_index].streams,
             affinity_sweep(setup->affinity, setup->core_index, is_used, &used));
    free(used.items);
}

/* A new watcher learns of the streams that are in memory from those streams. */
static void repeat_news(void *context)
{
    struct streams *streams = context;
    LIST_EACH(stream, &streams->list, struct stream, node)
        announcer_repeat(&stream->announcer, &stream->parts);
    streams_wake(streams); /* so that each takes up a new pattern */
}

static void follow_directory(struct broker *broker)
{
    struct directory *directory = broker->context.setup.directory;
    if (directory == NULL || broker->seen_changes == directory_changes(directory))
        return;
    const struct stream_filter changed = directory_take_changes(directory, &broker->seen_changes);
    LIST_EACH(stream, &broker->streams.list, struct stream, node)
        if (stream_filter_has(&changed, stream->name_hash))
            stream_wake(&stream->parts.context);
    routing_follow(&broker->routing, directory, &broker->acceptor.links);
}

static void pump(struct task *task)
{
    struct broker *broker = OWNER_OF(task, struct broker, context.pump);
    struct role_host *host = broker->context.setup.host;
    requests_pump(&broker->listings);
    requests_pump(&broker->watchings);
    watchers_answer(broker->context.setup.watchers, broker->context.setup.core_index, repeat_news,
                    &broker->streams);
    presence_pump(&broker->presence);
    maintenance_pump(&broker->maintenance);
    follow_directory(broker);
    caretaker_pump(&broker->caretaker);
    sweep_affinity(broker);
    if (broker->context.is_stopping && list_is_empty(&broker->acceptor.links) &&
        list_is_empty(&broker->streams.list) && broker->listings.count == 0 &&
        broker->watchings.count == 0 && !broker->maintenance.is_listing &&
        presence_is_idle(&broker->presence))
        host->on_done(host, broker->context.has_failed ? EXIT_FAILURE : EXIT_SUCCESS);
}

static void on_stop_deadline(struct timer *timer)
{
    struct broker *broker = OWNER_OF(timer, struct broker, stop_deadline);
    LIST_EACH(link, &broker->acceptor.links, struct link, node)
        broker_dismiss(link);
}

struct broker *broker_start(const struct broker_setup *setup)
{
    struct broker *broker = allocate(1, sizeof(*broker));
    struct broker_context *context = &broker->context;
    context->setup = *setup;
    context->core = setup->host->core;
    context->own_conf = *setup->host->conf;
    context->conf = &context->own_conf;
    task_init(&context->pump, pump);
    broker->acceptor = (struct acceptor){ .core = context->core,
                                          .conf = &context->conf->pipeline,
                                          .stats = setup->host->stats,
                                          .on_hello = on_hello,
                                          .wake = &context->pump };
    acceptor_open(&broker->acceptor);
    broker->streams = (struct streams){ .broker = context };
    list_init(&broker->streams.list);
    requests_init(&broker->listings, context, &context->pump, listing_step, NULL);
    requests_init(&broker->watchings, context, &context->pump, watching_step, NULL);
    watchers_set_task(setup->watchers, setup->core_index, context->core, &context->pump);
    maintenance_init(&broker->maintenance, &broker->streams);
    presence_init(&broker->presence, context);
    caretaker_init(&broker->caretaker, &broker->streams);
    timer_init(&broker->stop_deadline, on_stop_deadline);
    broker_wake(context);
    return broker;
}

void broker_receive(struct broker *broker, struct arrival *arrival)
{
    affinity_arrived(broker->context.setup.affinity, arrival_stream_hash(arrival));
    acceptor_receive(&broker->acceptor, arrival);
    broker_wake(&broker->context); /* which lets go of the stream, if that was all */
}

/* A broker that has only the old key must get no more, and the others may be about to drop it. */
static void renew_dialed_links(struct broker *broker)
{
    const struct key key = keyring_first(broker->context.conf->pipeline.keyring);
    presence_use_key(&broker->presence, &key);
    LIST_EACH(stream, &broker->streams.list, struct stream, node)
        primary_use_key(&stream->parts.replication.primary, &key);
}

void broker_reload(struct broker *broker, const struct conf *fresh)
{
    struct broker_context *context = &broker->context;
    const struct key_set valid = keyring_keys(context->conf->pipeline.keyring);
    conf_take_reloaded(&context->own_conf, fresh);
    rights_review(&broker->acceptor.links, &valid);
    renew_dialed_links(broker);
    streams_wake(&broker->streams);
    broker_wake(context);
}

void broker_stop(struct broker *broker)
{
    struct broker_context *context = &broker->context;
    context->is_stopping = true;
    acceptor_shut(&broker->acceptor, &broker_stopped);
    presence_stop(&broker->presence);
    streams_wake(&broker->streams);
    timer_set(context->core, &broker->stop_deadline,
              core_now(context->core) + role_drain_ns(context->setup.host));
    broker_wake(context);
}

void broker_destroy(struct broker *broker)
{
    ASSERT(list_is_empty(&broker->streams.list));
    sweep_affinity(broker);
    watchers_set_task(broker->context.setup.watchers, broker->context.setup.core_index, NULL, NULL);
    maintenance_destroy(&broker->maintenance);
    presence_destroy(&broker->presence);
    caretaker_destroy(&broker->caretaker);
    timer_cancel(broker->context.core, &broker->stop_deadline);
    task_cancel(&broker->context.pump);
    free(broker);
}
