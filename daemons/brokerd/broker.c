#include "brokerd/broker.h"

#include <stdlib.h>

#include "brokerd/lobby.h"
#include "brokerd/request.h"
#include "daemon/allocate.h"

static const struct error stopped = { -ERROR_AWAY, "the broker was stopped" };

int broker_get_stream(struct broker *broker, const char *name, struct stream **out,
                      struct error *err)
{
    LIST_EACH(stream, &broker->streams, struct stream, node) {
        if (strcmp(stream->name, name) == 0) {
            stream_wake(*out = stream);
            return 0;
        }
    }
    return stream_create(out, broker, name, err);
}

static int admit(struct broker *broker, struct link *link, const struct hello *hello,
                 struct error *err)
{
    struct stream *stream = NULL;
    if (hello->role == PEER_OPERATOR)
        return request_create(broker, link, err);
    if (hello->role != PEER_SENDER && hello->role != PEER_RECEIVER)
        return error_set(err, -ERROR_CONFLICT,
                         "a broker takes only senders, receivers and operators");
    if (broker_get_stream(broker, hello->stream, &stream, err) < 0)
        return error_code(err);
    return lobby_enter(stream, link, err);
}

static void on_hello(struct acceptor *acceptor, struct link *link, const struct hello *hello)
{
    struct error err;
    if (admit(OWNER_OF(acceptor, struct broker, acceptor), link, hello, &err) < 0)
        link_part(link, &err);
}

static bool is_used(uint32_t stream_hash, void *context)
{
    const struct broker *broker = context;
    LIST_EACH(stream, &broker->streams, struct stream, node)
        if (stream->name_hash == stream_hash)
            return true;
    LIST_EACH(link, &broker->acceptor.links, struct link, node)
        if (link->greeting.stream_hash == stream_hash)
            return true;
    return false;
}

static void sweep_homes(struct broker *broker)
{
    const struct broker_setup *setup = &broker->setup;
    cell_set(&stats_file(setup->host->stats)->cores[setup->core_index].streams,
             homes_sweep(setup->homes, setup->core_index, is_used, broker));
}

static void pump(struct task *task)
{
    struct broker *broker = OWNER_OF(task, struct broker, pump);
    requests_pump(&broker->listings);
    rounds_pump(broker);
    sweep_homes(broker);
    if (broker_is_stopping(broker) && list_is_empty(&broker->acceptor.links) &&
        list_is_empty(&broker->streams) && list_is_empty(&broker->listings) &&
        !broker->rounds.is_listing)
        broker->setup.host->on_done(broker->setup.host, broker->exit_status);
}

void broker_dismiss(struct link *link)
{
    if (link != NULL)
        link_part(link, &stopped);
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
    broker->setup = *setup;
    broker->core = setup->host->core;
    broker->conf = setup->host->conf;
    broker->acceptor = (struct acceptor){ .core = broker->core,
                                          .conf = &broker->conf->pipeline,
                                          .stats = setup->host->stats,
                                          .on_hello = on_hello,
                                          .wake = &broker->pump };
    acceptor_open(&broker->acceptor);
    list_init(&broker->streams);
    list_init(&broker->listings);
    task_init(&broker->pump, pump);
    timer_init(&broker->stop_deadline, on_stop_deadline);
    rounds_start(broker);
    return broker;
}

void broker_receive(struct broker *broker, struct arrival *arrival)
{
    homes_arrived(broker->setup.homes, arrival_stream_hash(arrival));
    acceptor_receive(&broker->acceptor, arrival);
    task_defer(broker->core, &broker->pump); /* which lets go of the home, if that was all */
}

void broker_stop(struct broker *broker)
{
    acceptor_shut(&broker->acceptor, &stopped);
    LIST_EACH(stream, &broker->streams, struct stream, node)
        stream_wake(stream);
    timer_set(broker->core, &broker->stop_deadline,
              core_now(broker->core) + role_drain_ns(broker->setup.host));
    task_defer(broker->core, &broker->pump);
}

void broker_destroy(struct broker *broker)
{
    ASSERT(list_is_empty(&broker->streams));
    sweep_homes(broker);
    rounds_destroy(broker);
    timer_cancel(broker->core, &broker->stop_deadline);
    task_cancel(&broker->pump);
    free(broker);
}
