/* What transport.h promises, checked the same way on each transport. */
#include <signal.h>

#include "base/clock.h"
#include "daemon/process.h"
#include "host/devices.h"
#include "payload/generator.h"
#include "transport/ends.h"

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

static bool revokes_within_copy;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
ssize_t __real_pread(int fd, void *data, size_t bytes, off_t offset);
ssize_t __wrap_pread(int fd, void *data, size_t bytes, off_t offset);

/* The owner takes its buffer back after the puller has looked at the key, and before it copies. */
ssize_t __wrap_pread(int fd, void *data, size_t bytes, off_t offset)
{
    if (revokes_within_copy && data == t.destination.base) {
        revokes_within_copy = false;
        t.transport->revoke(t.exposures[--t.exposure_count]);
    }
    return __real_pread(fd, data, bytes, offset);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void a_revoke_within_the_pullers_own_copy_fails_the_pull(void **state)
{
    if (strcmp(t.transport->scheme, "shm") != 0)
        skip();
    struct pull pull = { .destination = expose(0, EXPOSE_DESTINATION, 0, MIB),
                         .data = t.destination.base,
                         .bytes = BLOCK_BYTES };
    pull.source = expose(1, EXPOSE_SOURCE, 0, MIB)->descriptor;
    revokes_within_copy = true;
    t.transport->pull(t.ends[0].channel, &pull);
    UNTIL(t.ends[0].pull_count > 0 || t.ends[0].has_failed);
    assert_false(revokes_within_copy);
    assert_int_equal(t.ends[0].pull_count, 0);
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

static void a_listener_that_encrypts_takes_any_of_its_present_keys_and_no_other(void **state)
{
    const struct key first = t.key;
    const struct key second = { .is_set = true, .bytes = { 2 } };
    if (!t.transport->encrypts)
        skip();
    keyring_replace(&t.keyring,
                    &(struct key_set){ { { .is_set = true, .bytes = { 3 } }, second }, 2 });
    t.key = second;
    open_pair(2, false);
    assert_true(pull_once(2, expose(3, EXPOSE_SOURCE, 0, 8192)->descriptor, 0, 8192));
    const struct key refused[] = { first, { false } };
    for (size_t i = 0; i < COUNT_OF(refused); i++) {
        close_end(&t.ends[2]);
        t.ends[2] = (struct end){ 0 };
        t.key = refused[i];
        dial(2, &t.listener->address, NULL);
        UNTIL(t.ends[2].has_failed);
        assert_int_equal(t.ends[2].channel->error.code, -ERROR_CONFLICT);
        assert_true(!t.ends[2].is_open && t.arrival == NULL);
    }
}

int main(int argc, char *argv[])
{
    const struct CMUnitTest tests[] = {
        ends_test(messages_arrive_whole_and_in_order_under_back_pressure),
        ends_test(pulls_of_any_size_and_alignment_land_where_they_should),
        ends_test(a_pull_past_the_end_fails),
        ends_test(a_pull_after_revoke_fails),
        ends_test(a_pull_that_a_revoke_overtakes_never_succeeds_with_new_bytes),
        ends_test(a_revoke_within_the_pullers_own_copy_fails_the_pull),
        ends_test(a_destination_cannot_be_pulled_from),
        ends_test(a_sibling_can_pull),
        ends_test(a_stranger_cannot_pull_even_with_the_key),
        ends_test(closing_drains_pulls_and_tells_the_peer),
        ends_test(an_exposure_can_be_revoked_before_it_is_ready),
        ends_test(a_rejected_or_unheard_call_fails),
        ends_test(a_listener_that_encrypts_takes_any_of_its_present_keys_and_no_other),
    };
    if (argc > 1 && strcmp(argv[1], "--has-rdma") == 0) {
        struct address_list rdma;
        host_rdma_addresses(&rdma);
        return rdma.count > 0 ? EXIT_SUCCESS : EXIT_FAILURE;
    }
    signal(SIGPIPE, SIG_IGN);
    process_prepare();
    choose_transport(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
