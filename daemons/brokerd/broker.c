#include "brokerd/broker.h"

#include <stdlib.h>

#include "brokerd/feed.h"

static struct stream *find_stream(struct broker *broker, const char *name)
{
    LIST_EACH(stream, &broker->streams, struct stream, node)
        if (strcmp(stream->name, name) == 0)
            return stream;
    return NULL;
}

static int admit(struct broker *broker, struct link *link, const struct hello *hello,
                 struct error *err)
{
    struct stream *stream = find_stream(broker, hello->stream);
    if (hello->role != PEER_SENDER && hello->role != PEER_RECEIVER)
        return error_set(err, -ECONFLICT, "a broker takes only senders and receivers");
    if (stream == NULL && stream_create(&stream, broker, hello->stream, err) < 0)
        return error_code(err);
    stream_wake(stream);
    return hello->role == PEER_SENDER ? stream_add_sender(stream, link, err)
                                      : feed_create(stream, link, err);
}

static void on_hello(struct door *door, struct link *link, const struct hello *hello)
{
    struct error err;
    if (admit(OWNER_OF(door, struct broker, door), link, hello, &err) < 0)
        link_part(link, &err);
}

static void check_done(struct task *task)
{
    struct broker *broker = OWNER_OF(task, struct broker, check_done);
    if (broker->door.is_shut && list_is_empty(&broker->door.links) &&
        list_is_empty(&broker->streams))
        broker->setup.host->on_done(broker->setup.host, broker->exit_status);
}

struct broker *broker_start(const struct broker_setup *setup)
{
    struct broker *broker = allocate(1, sizeof(*broker));
    broker->setup = *setup;
    broker->core = setup->host->core;
    broker->conf = setup->host->conf;
    broker->door = (struct door){ .core = broker->core,
                                  .conf = &broker->conf->pipeline,
                                  .on_hello = on_hello,
                                  .wake = &broker->check_done };
    door_open(&broker->door);
    list_init(&broker->streams);
    task_init(&broker->check_done, check_done);
    return broker;
}

void broker_receive(struct broker *broker, struct arrival *arrival)
{
    door_receive(&broker->door, arrival);
}

void broker_stop(struct broker *broker)
{
    struct error why;
    error_format(&why, -ESHUTDOWN, "the broker was stopped");
    door_shut(&broker->door, &why);
    LIST_EACH(link, &broker->door.links, struct link, node)
        link_part(link, &why);
    task_defer(broker->core, &broker->check_done);
}

void broker_destroy(struct broker *broker)
{
    ASSERT(list_is_empty(&broker->streams));
    task_cancel(&broker->check_done);
    free(broker);
}
