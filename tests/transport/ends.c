#include "transport/ends.h"

#include "base/clock.h"
#include "payload/generator.h"

struct fixture t;

static size_t message_bytes(unsigned index)
{
    return index % 5 == 0 ? CHANNEL_MESSAGE_BYTES : 1 + index * 37 % 900;
}

static struct end *end_of(struct channel *channel)
{
    return channel->owner;
}

static void on_open(struct channel *channel)
{
    end_of(channel)->is_open = true;
}

static void on_message(struct channel *channel, const uint8_t *data, size_t bytes)
{
    uint8_t expected[CHANNEL_MESSAGE_BYTES];
    unsigned index = end_of(channel)->message_count++;
    assert_true(end_of(channel)->is_open && !end_of(channel)->has_failed);
    assert_int_equal(bytes, message_bytes(index));
    generator_fill(expected, index, bytes);
    assert_int_equal(memcmp(data, expected, bytes), 0);
}

static void on_room(struct channel *channel)
{
    end_of(channel)->has_room = true;
}

static void on_pulled(struct channel *channel, struct pull *pull)
{
    assert_false(channel->closing);
    end_of(channel)->pull_count++;
}

static void on_failed(struct channel *channel, const struct error *err)
{
    assert_true(err->code < 0 && err->text[0] != '\0' && !channel->closing);
    end_of(channel)->has_failed = true;
}

static void on_closed(struct channel *channel)
{
    end_of(channel)->channel = NULL;
}

static void on_arrival(struct listener *listener, struct arrival *arrival)
{
    t.arrival = arrival;
}

static void on_deadline(struct timer *timer)
{
    fail_with("the transport never got there");
}

static void on_wake(struct task *task)
{
}

static struct channel_setup setup_of(unsigned index, struct channel *sibling)
{
    static const struct channel_events events = { .on_open = on_open,
                                                  .on_message = on_message,
                                                  .on_room = on_room,
                                                  .on_pulled = on_pulled,
                                                  .on_failed = on_failed,
                                                  .on_closed = on_closed };
    return (struct channel_setup){ .core = t.core,
                                   .events = &events,
                                   .owner = &t.ends[index],
                                   .sibling = sibling,
                                   .rdma = t.rdma,
                                   .key = &t.key };
}

void dial(unsigned index, const struct address *address, struct channel *sibling)
{
    uint8_t greeting[GREETING_BYTES];
    const struct channel_setup setup = setup_of(index, sibling);
    generator_fill(greeting, index, sizeof(greeting));
    t.arrival = NULL;
    t.ends[index].channel = t.transport->connect(address, greeting, &setup);
}

void answer(unsigned index, struct channel *sibling)
{
    uint8_t greeting[GREETING_BYTES];
    const struct channel_setup setup = setup_of(index, sibling);
    UNTIL(t.arrival != NULL);
    generator_fill(greeting, index - 1, sizeof(greeting));
    assert_memory_equal(t.arrival->greeting, greeting, sizeof(greeting));
    t.ends[index].channel = t.transport->accept(t.arrival, &setup);
}

void open_pair(unsigned index, bool are_siblings)
{
    dial(index, &t.listener->address, are_siblings ? t.ends[0].channel : NULL);
    answer(index + 1, are_siblings ? t.ends[1].channel : NULL);
    UNTIL(t.ends[index].is_open && t.ends[index + 1].is_open);
}

void close_end(struct end *end)
{
    if (end->channel != NULL)
        t.transport->close(end->channel);
    UNTIL(end->channel == NULL);
}

void set_up_listener(void **state)
{
    struct address address;
    struct error err;
    t = (struct fixture){ .key = { .is_set = true, .bytes = { 1 } } };
    keyring_init(&t.keyring, &(struct key_set){ { t.key }, 1 });
    assert_int_equal(scratch_enter(state), 0);
    check_ok(loop_create(&t.core, &err), &err);
    check_ok(transport_find(test_scheme, &t.transport, &err), &err);
    check_ok(address_parse(&address, "host:0", test_scheme, &err), &err);
    text_format(address.host, sizeof(address.host), "%s", test_host());
    check_ok(address_resolve_numeric(&address, &err), &err);
    check_ok(t.transport->listen(&t.listener, t.core, &address, &err), &err);
    t.listener->on_arrival = on_arrival;
    t.listener->keyring = &t.keyring;
    check_ok(
        t.core->ops->map(t.core, &t.source, REGION_BYTES, transport_sharing(t.transport), &err),
        &err);
    check_ok(t.core->ops->map(t.core, &t.destination, REGION_BYTES, SHARING_NONE, &err), &err);
    generator_fill(t.source.base, 0, REGION_BYTES);
    task_init(&t.wake, on_wake);
    timer_init(&t.deadline, on_deadline);
    timer_set(t.core, &t.deadline, clock_now_ns() + 120 * SECOND);
}

int set_up(void **state)
{
    set_up_listener(state);
    open_pair(0, false);
    return 0;
}

int tear_down(void **state)
{
    for (size_t i = 0; i < COUNT_OF(t.ends); i++)
        close_end(&t.ends[i]);
    while (t.exposure_count > 0)
        t.transport->revoke(t.exposures[--t.exposure_count]);
    t.transport->unlisten(t.listener);
    timer_cancel(t.core, &t.deadline);
    t.core->ops->unmap(t.core, &t.source);
    t.core->ops->unmap(t.core, &t.destination);
    loop_destroy(t.core);
    return scratch_leave(state);
}

void send_message(struct end *from, unsigned index)
{
    uint8_t *room = NULL;
    while ((room = t.transport->claim(from->channel)) == NULL) {
        from->has_room = false;
        UNTIL(from->has_room);
    }
    generator_fill(room, index, message_bytes(index));
    t.transport->send(from->channel, message_bytes(index));
}

struct exposure *expose(unsigned index, enum exposure_use use, uint64_t offset, uint64_t bytes)
{
    const struct exposure_request request = { use == EXPOSE_SOURCE ? &t.source : &t.destination,
                                              offset, bytes, use, &t.wake };
    struct exposure *exposure = t.transport->expose(t.ends[index].channel, &request);
    t.exposures[t.exposure_count++] = exposure;
    UNTIL(exposure->ready);
    /* A descriptor reaches a peer in a message, and may rely on that. */
    struct end *peer = &t.ends[index ^ 1];
    unsigned count = peer->message_count;
    send_message(&t.ends[index], count);
    UNTIL(peer->message_count > count);
    return exposure;
}

bool pull_once(unsigned index, struct descriptor source, uint64_t offset, uint32_t bytes)
{
    static struct pull pull;
    struct end *end = &t.ends[index];
    unsigned count = end->pull_count;
    pull = (struct pull){ .source = source,
                          .offset = offset,
                          .destination = expose(index, EXPOSE_DESTINATION, 0, MIB),
                          .data = t.destination.base,
                          .bytes = bytes };
    t.transport->pull(end->channel, &pull);
    /* Where the owner is the one to notice, its side of the link closes. */
    UNTIL(end->pull_count > count || end->has_failed || t.ends[index ^ 1].has_failed);
    if (t.ends[index ^ 1].has_failed)
        close_end(&t.ends[index ^ 1]);
    UNTIL(end->pull_count > count || end->has_failed);
    return end->pull_count > count;
}
