/* Each story is a case that has lost data in other replicated systems. It runs on many seeds. */
#include "sim/cluster.h"
#include "sim/stories.h"

#define MESSAGES 120 /* or more, since a pipe gives some short ones */
#define SEEDS 4
#define SETTINGS                                                                       \
    "pipeline.total_data_bytes=1200000 sender_to_broker.message_size=10000 "           \
    "sender_to_broker.messages_per_batch=2 sender_to_broker.max_concurrent_batches=4 " \
    "sender.input=pipe pipeline.peer_timeout=1s pipeline.reconnect_timeout=forever "   \
    "broker.segment_size=128KiB"

struct story {
    struct sim *sim;
    struct sim_stream *stream;
    struct sim_server *a; /* the primary at the start, and its followers */
    struct sim_server *b;
    struct sim_server *c;
};

/* Leaves a stream from a pipe in full flow, with three replicas in sync. */
static struct story begin(uint64_t seed, unsigned servers, const char *settings)
{
    struct sim *sim = sim_create_cluster(seed, servers, SETTINGS " %s", settings);
    sim_start_brokers(sim);
    sim_start(sim, SIM_RECEIVER, "");
    struct sim_stream *stream = sim_start(sim, SIM_SENDER, "")->stream;
    sim_run_until_promised(stream, 10 + sim_random(sim, 10));
    sim_run_steps(sim, sim_random(sim, 50));
    assert_int_equal(stream_record_count_in_sync(&stream->promise.record), 3);
    return (struct story){ sim, stream, sim_replica(stream, 0), sim_replica(stream, 1),
                           sim_replica(stream, 2) };
}

static void go_on(const struct story *story)
{
    sim_run_until_promised(story->stream, min_u64(story->stream->promise.position + 20, MESSAGES));
}

static void pause_input(const struct story *story)
{
    story->sim->sender->holds = HOLD_INPUT;
    sim_run_for(story->sim, 200 * MILLISECOND);
}

static void resume_input(const struct story *story)
{
    story->sim->sender->holds = HOLD_NOTHING;
}

static void expect_standstill(const struct story *story, const char *cause)
{
    sim_run_for(story->sim, 3 * SECOND);
    uint64_t position = story->stream->promise.position;
    sim_run_for(story->sim, 10 * SECOND);
    assert_int_equal(story->stream->promise.position, position);
    if (!sim_has_said(story->sim->sender, cause))
        sim_fail(story->sim, "the sender has not said \"%s\"", cause);
}

/* The receiver has compared each byte with the input, and a late one does the same. */
static void finish(const struct story *story)
{
    struct sim *sim = story->sim;
    resume_input(story);
    sim_start_brokers(sim);
    sim_finish_pipeline(sim);
    sim_run_until_whole(sim);
    if (sim->broker->conf.broker.retention.bytes == UNLIMITED) {
        sim_expect_exit(sim_start(sim, SIM_RECEIVER, "receiver.name=late"), 0);
        assert_int_equal(sim->receiver->output_bytes, MESSAGES * 10000);
    }
    sim_destroy(sim);
}

static void restart(struct sim_server *server)
{
    sim_start_at(server, SIM_BROKER, "");
}

#define STORY(name)                         \
    static void name##_once(uint64_t seed); \
    static void name(void **state)          \
    {                                       \
        run_seeds(SEEDS, name##_once);      \
    }                                       \
    static void name##_once(uint64_t seed)

STORY(a_stream_in_flight_asks_nothing_of_etcd)
{
    const struct story story = begin(seed, 3, "");
    uint64_t requests = story.sim->etcd->request_count;
    sim_finish_pipeline(story.sim);
    assert_int_equal(story.sim->etcd->request_count, requests);
    finish(&story);
}

STORY(a_killed_primary_is_replaced_within_two_seconds)
{
    const struct story story = begin(seed, 3, "pipeline.peer_timeout=10s");
    uint64_t killed_ns = story.sim->now_ns;
    sim_crash(story.a->broker, CRASH_KILL);
    go_on(&story);
    assert_in_range(story.sim->now_ns - killed_ns, 0, 2 * SECOND);
    finish(&story);
}

STORY(a_client_waits_for_slow_brokers_while_another_refuses)
{
    const struct story story = begin(seed, 3, "pipeline.peer_timeout=10s");
    story.sim->sender->connect_delay_ns = 2 * SECOND;
    sim_crash(story.a->broker, CRASH_KILL);
    go_on(&story);
    finish(&story);
}

STORY(a_silent_primary_is_replaced_within_one_timeout)
{
    const struct story story = begin(seed, 3, "pipeline.peer_timeout=10s");
    uint64_t cut_ns = story.sim->now_ns;
    sim_isolate(story.sim, sim_place_of(story.a));
    go_on(&story);
    assert_in_range(story.sim->now_ns - cut_ns, 0, 12 * SECOND);
    sim_heal(story.sim);
    finish(&story);
}

STORY(a_dead_rail_costs_no_replica)
{
    struct sim *sim = sim_create_cluster(seed, 3, SETTINGS " pipeline.peer_timeout=10s");
    sim->rail_count = 2;
    sim_start_brokers(sim);
    sim_start(sim, SIM_RECEIVER, "");
    const struct story story = { sim, .stream = sim_start(sim, SIM_SENDER, "")->stream };
    go_on(&story);
    uint64_t version = story.stream->promise.record.version;
    uint64_t cut_ns = sim->now_ns;
    sim_cut_rail(sim, seed % 2 == 0 ? 0 : 1);
    go_on(&story);
    if (sim->now_ns - cut_ns > SECOND)
        sim_fail(sim, "the stream has stood still for too long");
    sim_finish_pipeline(sim);
    assert_int_equal(story.stream->promise.record.version, version);
    sim_destroy(sim);
}

STORY(a_paused_primary_wakes)
{
    const struct story story = begin(seed, 3, "");
    story.a->broker->holds = HOLD_ALL;
    go_on(&story);
    assert_ptr_not_equal(sim_primary(story.stream), story.a);
    story.sim->etcd->watch_held_until_ns[story.a - story.sim->servers] =
        story.sim->now_ns + seed % 2 * 5 * SECOND;
    story.a->broker->holds = HOLD_NOTHING;
    finish(&story);
}

/* It keeps its sender, and hears nothing of the receiver's having had another one promoted. */
STORY(a_deposed_primary_acknowledges_nothing)
{
    const struct story story = begin(seed, 3, "");
    unsigned old = sim_place_of(story.a);
    sim_partition(story.sim, old, PLACE_ALL & ~(old | PLACE_SENDERS));
    sim_partition(story.sim, PLACE_SENDERS, PLACE_SERVERS & ~old);
    expect_standstill(&story, "etcd");
    assert_ptr_not_equal(sim_primary(story.stream), story.a);
    story.sim->etcd->watch_held_until_ns[story.a - story.sim->servers] =
        story.sim->now_ns + 5 * SECOND;
    sim_heal(story.sim);
    finish(&story);
}

/* The one that fell out of sync has less than the other two, and one of those has lost its tail. */
STORY(the_last_replica_in_sync_returns_with_a_short_log)
{
    const struct story story = begin(seed, 3, "");
    sim_crash(story.c->broker, CRASH_KILL);
    go_on(&story);
    sim_crash(story.b->broker, CRASH_POWER_CUT);
    sim_crash(story.a->broker, CRASH_POWER_CUT);
    assert_true(sim_log_damage(sim_log_of(story.stream, story.a), DAMAGE_CUT_TAIL));
    restart(story.a);
    restart(story.c);
    expect_standstill(&story, "replica");
    finish(&story);
}

STORY(a_replica_that_is_not_in_sync_is_not_promoted)
{
    const struct story story = begin(seed, 3, "");
    sim_crash(story.c->broker, CRASH_KILL);
    go_on(&story);
    sim_crash(story.b->broker, CRASH_KILL);
    sim_crash(story.a->broker, CRASH_KILL);
    restart(story.c);
    expect_standstill(&story, "every replica that is in sync is down");
    assert_false(sim_is_in_sync(story.stream, story.c));
    finish(&story);
}

/* Its log has been through no crash, so it needs no second witness. */
STORY(the_last_replica_in_sync_goes_on_with_a_new_follower)
{
    const struct story story = begin(seed, 3, "");
    sim_crash(story.c->broker, CRASH_KILL);
    go_on(&story);
    sim_crash(story.a->broker, CRASH_POWER_CUT);
    restart(story.c);
    go_on(&story);
    finish(&story);
}

STORY(only_an_operator_accepts_a_loss)
{
    const struct story story = begin(seed, 3, "cluster.min_replicas=1");
    struct sim *sim = story.sim;
    assert_int_equal(sim_promote(story.c, story.stream).error.code, -ERROR_REFUSED);
    sim_crash(story.c->broker, CRASH_KILL);
    go_on(&story);
    sim_crash(sim->sender, CRASH_KILL);
    sim_crash(sim->receiver, CRASH_KILL);
    sim_erase_disk(story.a);
    sim_erase_disk(story.b);
    sim_start_brokers(sim);
    const struct sim_answer answer = sim_promote(story.c, story.stream);
    check_ok(answer.error.code, &answer.error);
    assert_int_equal(sim_ask(story.a, REQUEST_END, story.stream, "").gap_count, 1);
    sim_expect_exit(sim_start(sim, SIM_RECEIVER, "receiver.name=late"), 3);
    sim_run_until_whole(sim);
    sim_destroy(sim);
}

static void damage_one_replica(uint64_t seed, enum sim_damage damage, unsigned index)
{
    const struct story story = begin(seed, 3, "");
    go_on(&story);
    struct sim_server *victim = sim_replica(story.stream, index);
    for (unsigned i = 0; i < 3; i++)
        if (seed % 2 == 0 || i == index)
            sim_crash(sim_replica(story.stream, i)->broker, CRASH_POWER_CUT);
    assert_true(sim_log_damage(sim_log_of(story.stream, victim), damage));
    sim_start_brokers(story.sim);
    sim_finish_pipeline(story.sim);
    sim_expect_exit(sim_start(story.sim, SIM_RECEIVER, "receiver.name=late"), 0);
    assert_int_equal(story.sim->receiver->output_bytes, MESSAGES * 10000);
    sim_destroy(story.sim);
}

STORY(one_replica_has_its_files_corrupted_or_cut)
{
    for (enum sim_damage damage = 0; damage < DAMAGE_COUNT; damage++)
        damage_one_replica(seed, damage, seed / 2 % 2);
}

STORY(every_broker_loses_power_at_once)
{
    const struct story story = begin(seed, 3 + (unsigned)(seed % 3), "");
    for (unsigned round = 0; round < 3; round++) {
        for (unsigned i = 0; i < story.sim->server_count; i++)
            sim_crash(story.sim->servers[i].broker, CRASH_POWER_CUT);
        sim_start_brokers(story.sim);
        go_on(&story);
    }
    finish(&story);
}

STORY(a_second_failover_comes_during_the_first)
{
    for (uint64_t steps = 0; steps < 200; steps += 25) {
        const struct story story = begin(seed, 4, "");
        sim_crash(story.a->broker, CRASH_KILL);
        while (sim_primary(story.stream) == story.a)
            sim_run_steps(story.sim, 1);
        sim_run_steps(story.sim, steps + seed);
        sim_crash(sim_primary(story.stream)->broker, seed % 2 == 0 ? CRASH_KILL : CRASH_POWER_CUT);
        restart(story.a);
        go_on(&story);
        finish(&story);
    }
}

/* The followers have batches whose ack never left the primary, and the sender offers them again. */
STORY(a_retry_across_a_failover_makes_no_duplicate)
{
    const struct story story = begin(seed, 3, "");
    story.a->broker->holds = HOLD_WRITES | HOLD_SYNCS;
    sim_run_for(story.sim, 100 * MILLISECOND);
    assert_true(sim_log_catch_up(sim_log_of(story.stream, story.b)).end.position >
                story.stream->promise.position);
    sim_crash(story.a->broker, CRASH_POWER_CUT);
    go_on(&story);
    finish(&story);
}

/* The paused follower finds the old primary's offers waiting, and the new one's claim after them.
 */
STORY(a_frame_of_an_old_epoch_arrives_late)
{
    const struct story story = begin(seed, 5, "cluster.replicas=3 cluster.min_replicas=1");
    story.c->broker->holds = HOLD_ALL;
    sim_run_for(story.sim, 100 * MILLISECOND);
    story.a->broker->holds = HOLD_ALL;
    go_on(&story);
    story.c->broker->holds = HOLD_NOTHING;
    sim_run_steps(story.sim, sim_random(story.sim, 100));
    story.a->broker->holds = HOLD_NOTHING;
    finish(&story);
}

STORY(without_etcd_streams_go_on_and_none_begins)
{
    const struct story story = begin(seed, 3, "");
    struct sim_node *sender = story.sim->sender;
    sim_etcd_set_state(story.sim, seed % 2 == 0 ? ETCD_DOWN : ETCD_SILENT);
    sim_finish_pipeline(story.sim);
    struct sim_node *next = sim_start(story.sim, SIM_SENDER, "pipeline.stream=next");
    sim_run_for(story.sim, 20 * SECOND);
    assert_true(sim_has_said(next, "etcd"));
    assert_int_equal(next->stream->promise.position, 0);
    sim_etcd_set_state(story.sim, ETCD_UP);
    sim_expect_exit(next, 0);
    story.sim->sender = sender;
    finish(&story);
}

STORY(a_slow_etcd_sends_no_client_away)
{
    const struct story story = begin(seed, 3, "pipeline.peer_timeout=10s");
    story.sim->etcd->swap_delay_ns = 1500 * MILLISECOND;
    sim_crash(story.b->broker, CRASH_KILL);
    go_on(&story);
    assert_int_equal(sim_counter(story.sim->sender, COUNTER_links_lost), 0);
    assert_int_equal(sim_counter(story.sim->receiver, COUNTER_links_lost), 0);
    story.sim->etcd->swap_delay_ns = 0;
    finish(&story);
}

STORY(without_etcd_nothing_fails_over)
{
    const struct story story = begin(seed, 3, "");
    sim_etcd_set_state(story.sim, seed % 2 == 0 ? ETCD_DOWN : ETCD_SILENT);
    sim_crash((seed / 2 % 2 == 0 ? story.a : story.b)->broker, CRASH_KILL);
    expect_standstill(&story, "etcd");
    sim_etcd_set_state(story.sim, ETCD_UP);
    go_on(&story);
    finish(&story);
}

/* The backup calls a replica in sync that has since fallen behind. */
STORY(a_restored_etcd_promotes_no_stale_replica)
{
    const struct story story = begin(seed, 3, "");
    const struct sim_change *backup = sim_etcd_back_up(story.sim);
    sim_crash(story.b->broker, CRASH_KILL);
    go_on(&story);
    sim_crash(story.a->broker, CRASH_KILL);
    sim_crash(story.c->broker, CRASH_KILL);
    sim_etcd_restore(story.sim, backup, seed % 2 == 0);
    restart(story.b);
    if (seed / 2 % 2 == 0)
        restart(story.c);
    expect_standstill(&story, "replica");
    finish(&story);
}

STORY(a_primary_writes_back_what_etcd_has_lost)
{
    const struct story story = begin(seed, 3, "");
    const struct sim_change *backup = seed / 2 % 2 == 0 ? sim_etcd_back_up(story.sim) : NULL;
    sim_crash(story.a->broker, CRASH_KILL);
    go_on(&story);
    pause_input(&story);
    restart(story.a);
    sim_etcd_restore(story.sim, backup, seed % 2 == 0);
    sim_run_until_whole(story.sim);
    sim_crash(sim_primary(story.stream)->broker, CRASH_KILL);
    resume_input(&story);
    go_on(&story);
    finish(&story);
}

STORY(each_disk_in_turn_comes_back_empty)
{
    const struct story story = begin(seed, 3, "");
    for (unsigned i = 0; i < 3; i++) {
        sim_erase_disk(&story.sim->servers[i]);
        restart(&story.sim->servers[i]);
        go_on(&story);
        pause_input(&story);
        sim_run_until_whole(story.sim);
        resume_input(&story);
        sim_run_steps(story.sim, sim_random(story.sim, 100));
    }
    finish(&story);
}

STORY(retention_overtakes_a_follower)
{
    const struct story story = begin(seed, 3, "broker.retention.bytes=256KiB");
    sim_crash(story.c->broker, CRASH_KILL);
    uint64_t left_at = sim_log_catch_up(sim_log_of(story.stream, story.c)).end.position;
    sim_run_until_promised(story.stream, 90);
    pause_input(&story);
    sim_run_for(story.sim, 5 * SECOND);
    assert_true(sim_log_catch_up(sim_log_of(story.stream, story.a)).first.position > left_at);
    story.a->disk.read_delay_ns = seed % 2 * 100 * MILLISECOND;
    restart(story.c);
    resume_input(&story);
    finish(&story);
}

STORY(a_replica_that_stays_away_is_replaced)
{
    const struct story story = begin(seed, 4, "cluster.replace_after=30s");
    struct sim_server *lost = seed % 2 == 0 ? story.a : story.b;
    if (seed / 2 % 2 == 0)
        sim_finish_pipeline(story.sim);
    pause_input(&story);
    sim_crash(lost->broker, CRASH_KILL);
    sim_run_for(story.sim, 25 * SECOND);
    assert_true(sim_is_replica(story.stream, lost));
    sim_run_for(story.sim, 10 * SECOND);
    assert_false(sim_is_replica(story.stream, lost));
    assert_int_equal(stream_record_count_in_sync(&story.stream->promise.record), 3);
    finish(&story);
}

/* Silent hosts take a while to count as down, and it must not take them for up until then. */
STORY(a_replaced_copy_is_kept_while_it_may_be_the_last)
{
    const struct story story = begin(seed, 4, "cluster.replace_after=5s");
    struct sim *sim = story.sim;
    sim_finish_pipeline(sim);
    sim_stop(story.c->broker);
    sim_run_for(sim, 10 * SECOND);
    assert_false(sim_is_replica(story.stream, story.c));
    const unsigned place = 1U << (story.c - sim->servers);
    sim_partition(sim, place, 0xfU & ~place);
    sim_start_at(story.c, SIM_BROKER, "");
    sim_run_for(sim, 10 * SECOND);
    assert_true(sim_log_catch_up(sim_log_of(story.stream, story.c)).exists);
    sim_heal(sim);
    sim_run_for(sim, 10 * SECOND);
    assert_false(sim_log_catch_up(sim_log_of(story.stream, story.c)).exists);
    sim_destroy(sim);
}

static void reload_keys(struct sim_node *broker, struct key_set keys)
{
    struct error err;
    check_ok(conf_set_keys(&broker->conf, &keys, &err), &err);
    sim_broker_reload(broker, NULL);
    sim_run_for(broker->sim, 100 * MILLISECOND);
}

/* The clients keep theirs. The last broker is given the new one only on some seeds. */
STORY(a_broker_with_a_withdrawn_key_is_sent_nothing_more)
{
    const struct key clients = { .is_set = true };
    const struct key old = { .is_set = true, .bytes = { 1 } };
    const struct key fresh = { .is_set = true, .bytes = { 2 } };
    const struct key_set steps[] = { { { old, clients }, 2 },
                                     { { old, fresh, clients }, 3 },
                                     { { fresh, old, clients }, 3 },
                                     { { fresh, clients }, 2 } };
    const unsigned renewed_count = seed % 2 == 0 ? 2 : 3;
    struct sim *sim = sim_create_cluster(seed, 3, SETTINGS);
    struct error err;
    sim->has_key = true;
    for (unsigned i = 0; i < 3; i++)
        check_ok(conf_set_keys(&sim_start_at(&sim->servers[i], SIM_BROKER, "")->conf, steps, &err),
                 &err);
    sim_run_for(sim, SECOND);
    const struct story story = { sim, .stream = sim_start(sim, SIM_SENDER, "")->stream };
    go_on(&story);
    pause_input(&story);
    const uint64_t version = story.stream->promise.record.version;
    for (unsigned step = 1; step < COUNT_OF(steps); step++)
        for (unsigned i = 0; i < renewed_count; i++)
            reload_keys(sim_replica(story.stream, i)->broker, steps[step]);
    struct sim_log *last = sim_log_of(story.stream, sim_replica(story.stream, 2));
    resume_input(&story);
    sim_expect_exit(sim->sender, 0);
    assert_int_equal(sim_log_catch_up(last).end.position >= MESSAGES, renewed_count == 3);
    if (renewed_count == 3)
        assert_int_equal(story.stream->promise.record.version, version);
    sim_destroy(sim);
}

STORY(a_drain_shows_no_error_at_a_client)
{
    const struct story story = begin(seed, 4, "sender.rate=1MB/s");
    struct sim_server *drained = seed % 2 == 0 ? story.a : story.b;
    assert_true(sim_set_draining(drained, true));
    sim_finish_pipeline(story.sim);
    assert_false(sim_is_replica(story.stream, drained));
    assert_int_equal(sim_counter(story.sim->sender, COUNTER_links_lost), 0);
    assert_int_equal(sim_counter(story.sim->receiver, COUNTER_links_lost), 0);
    finish(&story);
}

STORY(a_drain_holds_no_client_up_while_the_new_replica_is_copied)
{
    const struct story story = begin(seed, 4, "pipeline.peer_timeout=10s");
    struct sim_server *spare = story.sim->servers;
    while (sim_is_replica(story.stream, spare))
        spare++;
    go_on(&story);
    spare->broker->holds = HOLD_PULLS;
    uint64_t drained_ns = story.sim->now_ns;
    sim_set_draining(story.a, true);
    while (sim_primary(story.stream) == story.a && story.sim->now_ns < drained_ns + 2 * SECOND)
        sim_run_for(story.sim, 10 * MILLISECOND);
    assert_ptr_not_equal(sim_primary(story.stream), story.a);
    go_on(&story);
    assert_false(sim_is_in_sync(story.stream, spare));
    spare->broker->holds = HOLD_NOTHING;
    finish(&story);
}

STORY(a_deleted_stream_does_not_come_back_with_a_replica)
{
    const struct story story = begin(seed, 3, "");
    struct sim *sim = story.sim;
    sim_finish_pipeline(sim);
    sim_crash(story.c->broker, CRASH_KILL);
    const struct sim_answer answer = sim_ask(story.b, REQUEST_DELETE, story.stream, "");
    check_ok(answer.error.code, &answer.error);
    sim_start_brokers(sim);
    sim_run_until_whole(sim);
    assert_false(sim_log_catch_up(sim_log_of(story.stream, story.c)).exists);
    assert_int_equal(sim_ask(story.c, REQUEST_STAT, story.stream, "").status.end.position, 0);
    sim_destroy(sim);
}

int main(int argc, char *argv[])
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_stream_in_flight_asks_nothing_of_etcd),
        cmocka_unit_test(a_killed_primary_is_replaced_within_two_seconds),
        cmocka_unit_test(a_client_waits_for_slow_brokers_while_another_refuses),
        cmocka_unit_test(a_silent_primary_is_replaced_within_one_timeout),
        cmocka_unit_test(a_dead_rail_costs_no_replica),
        cmocka_unit_test(a_paused_primary_wakes),
        cmocka_unit_test(a_deposed_primary_acknowledges_nothing),
        cmocka_unit_test(the_last_replica_in_sync_returns_with_a_short_log),
        cmocka_unit_test(a_replica_that_is_not_in_sync_is_not_promoted),
        cmocka_unit_test(the_last_replica_in_sync_goes_on_with_a_new_follower),
        cmocka_unit_test(only_an_operator_accepts_a_loss),
        cmocka_unit_test(one_replica_has_its_files_corrupted_or_cut),
        cmocka_unit_test(every_broker_loses_power_at_once),
        cmocka_unit_test(a_second_failover_comes_during_the_first),
        cmocka_unit_test(a_retry_across_a_failover_makes_no_duplicate),
        cmocka_unit_test(a_frame_of_an_old_epoch_arrives_late),
        cmocka_unit_test(without_etcd_streams_go_on_and_none_begins),
        cmocka_unit_test(a_slow_etcd_sends_no_client_away),
        cmocka_unit_test(without_etcd_nothing_fails_over),
        cmocka_unit_test(a_restored_etcd_promotes_no_stale_replica),
        cmocka_unit_test(a_primary_writes_back_what_etcd_has_lost),
        cmocka_unit_test(each_disk_in_turn_comes_back_empty),
        cmocka_unit_test(retention_overtakes_a_follower),
        cmocka_unit_test(a_replica_that_stays_away_is_replaced),
        cmocka_unit_test(a_replaced_copy_is_kept_while_it_may_be_the_last),
        cmocka_unit_test(a_broker_with_a_withdrawn_key_is_sent_nothing_more),
        cmocka_unit_test(a_drain_shows_no_error_at_a_client),
        cmocka_unit_test(a_drain_holds_no_client_up_while_the_new_replica_is_copied),
        cmocka_unit_test(a_deleted_stream_does_not_come_back_with_a_replica),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
