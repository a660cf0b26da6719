/* "weir cluster" shows a cluster of real brokers, and drains, removes and promotes them. */
#include <signal.h>
#include <unistd.h>

#include "base/clock.h"
#include "support/brokers.h"
#include "support/transfer.h"

#define PATIENCE_NS (180 * SECOND)
#define FIRST_BYTES 300000
#define MORE_BYTES 70000

#define steer(status, format, ...) \
    run(status, "weir cluster %s " format, brokers_etcd.settings, __VA_ARGS__)

/* It is valid until the next. */
static json_t *read_status(void)
{
    static json_t *status;
    json_decref(status);
    status = json_loads(output_of(steer(0, "%s", "status --json")), 0, NULL);
    assert_non_null(status);
    return status;
}

static json_t *first_stream(json_t *status)
{
    return json_array_get(json_at(status, "streams"), 0);
}

static json_t *await_health(const char *health)
{
    for (uint64_t end_ns = clock_now_ns() + PATIENCE_NS; clock_now_ns() < end_ns; usleep(50000)) {
        json_t *status = read_status();
        if (strcmp(json_find_text(first_stream(status), "state"), health) == 0)
            return status;
    }
    fail_with("never %s:\n%s", health, output_of(steer(0, "%s", "status")));
}

static json_t *broker_in(json_t *status, unsigned number)
{
    return json_array_get(json_at(status, "brokers"), number);
}

static json_t *replica_on(json_t *stream, unsigned number)
{
    char name[16];
    text_format(name, sizeof(name), "b%u", number);
    JSON_EACH(replica, json_at(stream, "replicas"))
        if (strcmp(json_find_text(replica, "broker"), name) == 0)
            return replica;
    fail_with("%s is no replica", name);
}

static void expect_state(const json_t *item, const char *state)
{
    assert_string_equal(json_find_text(item, "state"), state);
}

static void append(size_t bytes)
{
    make_input("input", bytes);
    run(0, "srcd <input sender.input=- sender.on_eof=keep_open pipeline.stream=flow %s",
        any_broker());
}

static void mistakes_are_explained(void **state)
{
    static const char *const cases[][2] = {
        { "", "write weir cluster status" },  { "drain", "drain BROKER" },
        { "status weir.conf", "follows -c" }, { "drain b1 --json", "--json goes with" },
        { "drain ../b1", "../b1" },           { "status", "cluster.etcd is not set" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        check_contains(errors_of(run(2, "weir cluster %s", cases[i][0])), cases[i][1]);
    start_brokers(2, "");
    check_contains(errors_of(steer(1, "%s", "status cluster.prefix=/none/")), "holds no cluster");
    check_contains(errors_of(steer(1, "%s", "drain b7")), "there are: b0, b1");
    check_contains(errors_of(steer(1, "%s", "drain b0")), "add a broker first");
    check_contains(errors_of(steer(1, "%s", "remove b0")), "b0 is running");
    check_contains(errors_of(steer(1, "%s", "promote none b0")), "no such stream");

    run(0, "weir keygen stranger.key");
    check_contains(errors_of(steer(1, "%s", "remove b0 pipeline.key_file=stranger.key")),
                   "may still be running");
    assert_true(json_is_true(json_at(read_status(), "is_clear")));
    etcd_server_kill(&brokers_etcd);
    check_contains(errors_of(steer(1, "%s", "status")), "check that etcd runs");
}

static void a_drain_moves_a_stream_in_flight_and_can_be_undone(void **state)
{
    start_brokers(3, "cluster.replicas=2");
    const struct transfer transfer = transfer_start("flow", any_broker());
    transfer_await_progress(&transfer);
    unsigned primary = await_primary("flow", 2);
    json_t *status = await_health("ok");
    assert_true(json_is_true(json_at(replica_on(first_stream(status), primary), "is_primary")));
    JSON_EACH(replica, json_at(first_stream(status), "replicas"))
        assert_true(number_at(replica, "end.offset") > 0);
    check_contains(output_of(run(0, "weir stream stat flow %s", any_broker())), "follower in_sync");

    check_contains(errors_of(steer(0, "drain b%u", primary)), "is empty");
    status = read_status();
    assert_int_equal(number_at(broker_in(status, primary), "replicas"), 0);
    assert_true(json_is_true(json_at(broker_in(status, primary), "is_draining")));
    transfer_await_progress(&transfer);

    unsigned next = await_primary("flow", 2);
    check_contains(errors_of(steer(1, "drain b%u", next)), "add a broker first");
    steer(0, "undrain b%u", primary);
    end_process(brokers[next], SIGKILL);
    steer(0, "remove b%u", next);
    transfer_await_progress(&transfer);
    status = await_health("ok");
    assert_int_equal(json_array_size(json_at(status, "brokers")), 2);
    expect_state(replica_on(first_stream(status), primary), "in_sync");
    transfer_finish(&transfer);
    assert_null(strstr(errors_of(transfer.sender), "error"));
    check_contains(output_of(steer(0, "%s", "status")), "All is clear");
}

static void the_status_shows_what_a_promotion_would_keep(void **state)
{
    start_brokers(3, "");
    append(FIRST_BYTES);
    unsigned primary = await_primary("flow", 3);
    unsigned stale = (primary + 1) % 3;
    unsigned other = (primary + 2) % 3;
    check_contains(errors_of(steer(1, "promote flow b%u", stale)), "needs no promotion");
    end_process(brokers[stale], SIGKILL);
    append(MORE_BYTES);
    json_t *status = await_health("degraded");
    assert_false(json_is_true(json_at(status, "is_clear")));
    expect_state(broker_in(status, stale), "down");
    expect_state(replica_on(first_stream(status), stale), "down");

    end_process(brokers[other], SIGKILL);
    await_health("short");
    end_process(brokers[primary], SIGKILL);
    join_broker(stale, "");
    json_t *replica = replica_on(first_stream(await_health("no_primary")), stale);
    expect_state(replica, "behind");
    assert_int_equal(number_at(replica, "end.offset"), FIRST_BYTES);
    assert_true(json_is_null(json_at(replica, "lag_bytes")));
    check_contains(output_of(steer(0, "%s", "status")), "weir cluster promote");

    check_contains(errors_of(steer(1, "promote flow b%u", other)), "cannot make");
    check_contains(errors_of(steer(0, "promote flow b%u", stale)), "has a gap");
    assert_int_equal(await_primary("flow", 1), stale);
}

/* A broker takes nothing until etcd has answered it. */
static void a_follower_that_cannot_write_shows_its_lag(void **state)
{
    start_brokers(3, "");
    append(FIRST_BYTES);
    unsigned stale = (await_primary("flow", 3) + 1) % 3;
    end_process(brokers[stale], SIGKILL);
    append(MORE_BYTES);
    kill(brokers_etcd.process->pid, SIGSTOP);
    const struct rlimit limit = { FIRST_BYTES, FIRST_BYTES };
    assert_int_equal(prlimit(launch_broker(stale, "")->pid, RLIMIT_FSIZE, &limit, NULL), 0);
    kill(brokers_etcd.process->pid, SIGCONT);
    json_t *replica = replica_on(first_stream(await_health("degraded")), stale);
    expect_state(replica, "behind");
    assert_int_equal(number_at(replica, "lag_bytes"), MORE_BYTES);
}

static void a_record_that_etcd_has_lost_shows_until_it_is_back(void **state)
{
    start_brokers(2, "cluster.replicas=2");
    etcd_server_back_up(&brokers_etcd);
    append(FIRST_BYTES);
    unsigned primary = await_primary("flow", 2);
    end_process(brokers[primary], SIGKILL);
    etcd_server_restore(&brokers_etcd);
    await_health("unrecorded");
    check_contains(output_of(steer(0, "%s", "status")), "unrecorded, 1 stream");
    join_broker(primary, "");
    await_health("ok");
}

int main(int argc, char *argv[])
{
    const struct CMUnitTest tests[] = {
        brokers_test(mistakes_are_explained),
        brokers_test(a_drain_moves_a_stream_in_flight_and_can_be_undone),
        brokers_test(the_status_shows_what_a_promotion_would_keep),
        brokers_test(a_follower_that_cannot_write_shows_its_lag),
        brokers_test(a_record_that_etcd_has_lost_shows_until_it_is_back),
    };
    choose_transport(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
