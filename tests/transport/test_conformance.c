/* What transport.h promises, checked the same way on each transport. Both ends share one core. */
#include <signal.h>

#include "base/clock.h"
#include "host/devices.h"
#include "payload/generator.h"
#include "reactor/loop.h"
#include "support/process.h"
#include "transport/transport.h"

#define REGION_BYTES (9 * MIB) /* large enough for a registration to need a helper */

struct end {
    struct channel *channel;
    bool is_open;
    bool has_failed;
    bool has_room;
    unsigned message_count;
    unsigned pull_count;
};

static struct fixture {
    struct core *core;
    const struct transport *transport;
    struct listener *listener;
    struct arrival *arrival;
    struct timer deadline;
    struct task wake;
    struct end ends[4]; /* even ones dial, and the next one accepts */
    struct region source;
    struct region destination;
    struct exposure *exposures[8];
    unsigned exposure_count;
} t;

#define UNTIL(condition) \
    while (!(condition)) \
    loop_turn(t.core)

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
    static const struct channel_events events = { on_open,   on_message, on_room,
                                                  on_pulled, on_failed,  on_closed };
    return (struct channel_setup){
        .core = t.core, .events = &events, .owner = &t.ends[index], .sibling = sibling
    };
}

static void dial(unsigned index, const struct address *address, struct channel *sibling)
{
    uint8_t greeting[GREETING_BYTES];
    const struct channel_setup setup = setup_of(index, sibling);
    generator_fill(greeting, index, sizeof(greeting));
    t.arrival = NULL;
    t.ends[index].channel = t.transport->connect(address, greeting, &setup);
}

static void open_pair(unsigned index, bool are_siblings)
{
    uint8_t greeting[GREETING_BYTES];
    const struct channel_setup setup = setup_of(index + 1, are_siblings ? t.ends[1].channel : NULL);
    dial(index, &t.listener->address, are_siblings ? t.ends[0].channel : NULL);
    UNTIL(t.arrival != NULL);
    generator_fill(greeting, index, sizeof(greeting));
    assert_memory_equal(t.arrival->greeting, greeting, sizeof(greeting));
    t.ends[index + 1].channel = t.transport->accept(t.arrival, &setup);
    UNTIL(t.ends[index].is_open && t.ends[index + 1].is_open);
}

static void close_end(struct end *end)
{
    if (end->channel != NULL)
        t.transport->close(end->channel);
    UNTIL(end->channel == NULL);
}

static int set_up(void **state)
{
    struct address address;
    struct error err;
    t = (struct fixture){ 0 };
    assert_int_equal(scratch_enter(state), 0);
    check_ok(loop_create(&t.core, &err), &err);
    check_ok(transport_find(test_scheme, &t.transport, &err), &err);
    check_ok(address_parse(&address, "host:0", test_scheme, &err), &err);
    text_format(address.host, sizeof(address.host), "%s", test_host());
    check_ok(address_resolve_numeric(&address, &err), &err);
    check_ok(t.transport->listen(&t.listener, t.core, &address, &err), &err);
    t.listener->on_arrival = on_arrival;
    check_ok(t.core->ops->map(t.core, &t.source, REGION_BYTES, t.transport->shares_memory, &err),
             &err);
    check_ok(t.core->ops->map(t.core, &t.destination, REGION_BYTES, false, &err), &err);
    generator_fill(t.source.base, 0, REGION_BYTES);
    task_init(&t.wake, on_wake);
    timer_init(&t.deadline, on_deadline);
    timer_set(t.core, &t.deadline, clock_now_ns() + 120 * SECOND);
    open_pair(0, false);
    return 0;
}

static int tear_down(void **state)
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

static void send_message(struct end *from, unsigned index)
{
    uint8_t *room = NULL;
    while ((room = t.transport->claim(from->channel)) == NULL) {
        from->has_room = false;
        UNTIL(from->has_room);
    }
    generator_fill(room, index, message_bytes(index));
    t.transport->send(from->channel, message_bytes(index));
}

static struct exposure *expose(unsigned index, enum exposure_use use, uint64_t offset,
                               uint64_t bytes)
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

/* Returns whether it succeeded. */
static bool pull_once(unsigned index, struct descriptor source, uint64_t offset, uint32_t bytes)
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

static void messages_arrive_whole_and_in_order_under_back_pressure(void **state)
{
    for (unsigned from = 0; from < 2; from++) {
        for (unsigned i = 0; i < 400; i++)
            send_message(&t.ends[from], i);
        assert_true(t.ends[from].has_room); /* so it was refused at least once */
        UNTIL(t.ends[from ^ 1].message_count == 400);
    }
}

static void pulls_of_any_size_and_alignment_land_where_they_should(void **state)
{
    static struct pull pulls[CHANNEL_PULLS_MAX];
    for (unsigned puller = 0; puller < 2; puller++) {
        const struct descriptor source =
            expose(puller ^ 1, EXPOSE_SOURCE, 3, REGION_BYTES - 3)->descriptor;
        struct exposure *landing = expose(puller, EXPOSE_DESTINATION, 0, REGION_BYTES);
        uint64_t at = 0;
        memset(t.destination.base, 0, REGION_BYTES);
        for (unsigned i = 0; i < CHANNEL_PULLS_MAX; at += pulls[i++].bytes) {
            pulls[i] = (struct pull){ .source = source,
                                      .offset = at,
                                      .destination = landing,
                                      .data = t.destination.base + at,
                                      .bytes = i == 9 ? MIB + 1 : 1 + i * i };
            t.transport->pull(t.ends[puller].channel, &pulls[i]);
        }
        assert_int_equal(t.ends[puller].pull_count, 0); /* no event comes from inside a call */
        unsigned count = t.ends[puller].message_count;
        send_message(&t.ends[puller ^ 1], count);
        UNTIL(t.ends[puller].pull_count == CHANNEL_PULLS_MAX &&
              t.ends[puller].message_count > count);
        assert_int_equal(memcmp(t.destination.base, t.source.base + 3, at), 0);
        assert_int_equal(t.destination.base[at], 0);
    }
}

static void a_pull_past_the_end_fails(void **state)
{
    const struct descriptor source = expose(1, EXPOSE_SOURCE, 4096, 8192)->descriptor;
    assert_true(pull_once(0, source, 8191, 1));
    assert_int_equal(t.destination.base[0], t.source.base[4096 + 8191]);
    assert_false(pull_once(0, source, 8191, 2));
}

static void a_pull_after_revoke_fails(void **state)
{
    const struct descriptor source = expose(1, EXPOSE_SOURCE, 0, 8192)->descriptor;
    t.transport->revoke(t.exposures[--t.exposure_count]);
    expose(1, EXPOSE_SOURCE, 0, 8192); /* the same memory under a new key changes nothing */
    assert_false(pull_once(0, source, 0, 100));
}

static void on_paused_enough(struct timer *timer)
{
    task_defer(t.core, &t.wake);
}

/*
 * The owner answers, revokes and rewrites, at each point of a pull's course in turn. Pages that
 * were lent to a socket show the new bytes.
 */
static void a_pull_that_a_revoke_overtakes_never_succeeds_with_new_bytes(void **state)
{
    static struct pull pull;
    struct timer pause;
    timer_init(&pause, on_paused_enough);
    for (unsigned turns = 0; turns < 12; turns++) {
        t.ends[2] = t.ends[3] = (struct end){ 0 };
        open_pair(2, false);
        memset(t.source.base, 'a', MIB);
        pull = (struct pull){ .destination = expose(2, EXPOSE_DESTINATION, 0, MIB),
                              .data = t.destination.base,
                              .bytes = MIB / 2 };
        pull.source = expose(3, EXPOSE_SOURCE, 0, MIB)->descriptor;
        t.transport->pull(t.ends[2].channel, &pull);
        for (unsigned i = 0; i < turns; i++) {
            timer_set(t.core, &pause, clock_now_ns());
            loop_turn(t.core);
        }
        t.transport->revoke(t.exposures[--t.exposure_count]);
        memset(t.source.base, 'b', MIB);
        UNTIL(t.ends[2].pull_count > 0 || t.ends[2].has_failed || t.ends[3].has_failed);
        close_end(&t.ends[3]);
        UNTIL(t.ends[2].has_failed);
        if (t.ends[2].pull_count > 0)
            assert_null(memchr(t.destination.base, 'b', pull.bytes));
        close_end(&t.ends[2]);
        t.transport->revoke(t.exposures[--t.exposure_count]);
    }
    timer_cancel(t.core, &pause);
}

static void a_destination_cannot_be_pulled_from(void **state)
{
    assert_false(pull_once(0, expose(1, EXPOSE_DESTINATION, 0, 8192)->descriptor, 0, 100));
}

static void a_sibling_can_pull(void **state)
{
    open_pair(2, true);
    assert_true(pull_once(2, expose(1, EXPOSE_SOURCE, 0, 8192)->descriptor, 0, 8192));
    assert_memory_equal(t.destination.base, t.source.base, 8192);
}

static void a_stranger_cannot_pull_even_with_the_key(void **state)
{
    open_pair(2, false);
    assert_false(pull_once(2, expose(1, EXPOSE_SOURCE, 0, 8192)->descriptor, 0, 8192));
}

static void closing_drains_pulls_and_tells_the_peer(void **state)
{
    static struct pull pulls[8];
    const struct descriptor source = expose(1, EXPOSE_SOURCE, 0, MIB)->descriptor;
    struct exposure *landing = expose(0, EXPOSE_DESTINATION, 0, MIB);
    for (size_t i = 0; i < COUNT_OF(pulls); i++) {
        pulls[i] = (struct pull){
            .source = source, .destination = landing, .data = t.destination.base, .bytes = MIB
        };
        t.transport->pull(t.ends[0].channel, &pulls[i]);
    }
    close_end(&t.ends[0]);
    assert_int_equal(t.ends[0].pull_count, 0);
    UNTIL(t.ends[1].has_failed);
}

static void an_exposure_can_be_revoked_before_it_is_ready(void **state)
{
    const struct exposure_request request = { &t.source, 0, REGION_BYTES, EXPOSE_SOURCE, &t.wake };
    t.transport->revoke(t.transport->expose(t.ends[1].channel, &request));
    assert_true(pull_once(0, expose(1, EXPOSE_SOURCE, 0, REGION_BYTES)->descriptor, 0, 100));
}

static void a_rejected_or_unheard_call_fails(void **state)
{
    struct listener *gone = NULL;
    struct address address = t.listener->address;
    struct error err;
    dial(2, &address, NULL);
    UNTIL(t.arrival != NULL);
    t.transport->reject(t.arrival);
    UNTIL(t.ends[2].has_failed);

    assert_int_equal(t.transport->listen(&gone, t.core, &address, &err), -EADDRINUSE);
    address_set_port(&address, 0);
    check_ok(t.transport->listen(&gone, t.core, &address, &err), &err);
    address = gone->address;
    t.transport->unlisten(gone);
    dial(3, &address, NULL);
    assert_false(t.ends[3].has_failed);
    UNTIL(t.ends[3].has_failed);
    assert_false(t.ends[3].is_open);
}

#define conformance_test(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(int argc, char *argv[])
{
    const struct CMUnitTest tests[] = {
        conformance_test(messages_arrive_whole_and_in_order_under_back_pressure),
        conformance_test(pulls_of_any_size_and_alignment_land_where_they_should),
        conformance_test(a_pull_past_the_end_fails),
        conformance_test(a_pull_after_revoke_fails),
        conformance_test(a_pull_that_a_revoke_overtakes_never_succeeds_with_new_bytes),
        conformance_test(a_destination_cannot_be_pulled_from),
        conformance_test(a_sibling_can_pull),
        conformance_test(a_stranger_cannot_pull_even_with_the_key),
        conformance_test(closing_drains_pulls_and_tells_the_peer),
        conformance_test(an_exposure_can_be_revoked_before_it_is_ready),
        conformance_test(a_rejected_or_unheard_call_fails),
    };
    if (argc > 1 && strcmp(argv[1], "--has-rdma") == 0) {
        struct address_list rdma;
        host_rdma_addresses(&rdma);
        return rdma.count > 0 ? EXIT_SUCCESS : EXIT_FAILURE;
    }
    signal(SIGPIPE, SIG_IGN);
    choose_transport(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
