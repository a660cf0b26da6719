/* Groups in the simulator: how their work is shared, and what is left of it after any failure. */
#include "sim/stories.h"
#include "store/aside.h"

#define MESSAGES_MAX 2000
#define MESSAGE_BYTES UINT64_C(1000)
#define MEMBERS 3
#define NONE UINT64_MAX
#define SINGLES "sender_to_broker.messages_per_batch=1 "

static struct {
    uint64_t count;
    uint64_t poison; /* the position that kills whoever gets it */
    uint64_t broadcast_every;
    unsigned finished[MESSAGES_MAX];
    uint64_t poisonings;
    uint64_t shares[SIM_NODES_MAX];
    uint64_t broadcasts[SIM_NODES_MAX];
    uint64_t last_broadcasts[SIM_NODES_MAX];
    struct sim_node *members[MEMBERS];
} story;

static bool is_broadcast(uint64_t position)
{
    return story.broadcast_every > 0 && position % story.broadcast_every == 0;
}

static void on_output(struct sim_node *node, const struct batch *batch)
{
    size_t index = (size_t)(node - node->sim->nodes);
    uint64_t *last = &story.last_broadcasts[index];
    for (uint64_t position = batch->mark.position; position < batch->end.position; position++) {
        assert_int_equal(batch->is_broadcast, is_broadcast(position));
        if (batch->is_broadcast) {
            assert_int_not_equal(*last, position);
            *last = position;
            story.broadcasts[index]++;
            continue;
        }
        if (story.broadcast_every > 0 && *last != position - position % story.broadcast_every)
            sim_fail(node->sim, "position %" PRIu64 " came without its broadcast", position);
        if (position == story.poison) {
            story.poisonings++;
            sim_crash(node, CRASH_KILL);
            return;
        }
        story.finished[position]++;
        story.shares[index]++;
    }
}

static struct sim *begin_story(uint64_t seed, uint64_t count, const char *settings)
{
    memset(&story, 0, sizeof(story));
    memset(story.last_broadcasts, 0xff, sizeof(story.last_broadcasts));
    story.count = count;
    story.poison = NONE;
    struct sim *sim = sim_create(
        seed, "sender_to_broker.message_size=%" PRIu64 " pipeline.total_data_bytes=%" PRIu64 " %s",
        MESSAGE_BYTES, count * MESSAGE_BYTES, settings);
    sim->after_step = sim_check_promises;
    sim_start(sim, SIM_BROKER, "");
    return sim;
}

static struct sim_node *join(struct sim *sim, uint64_t delay_ns, const char *settings)
{
    char text[512];
    struct sim_node *member = sim_start(
        sim, SIM_RECEIVER, text_format(text, sizeof(text), "receiver.group=workers %s", settings));
    member->on_output = on_output;
    member->payload_delay_ns = delay_ns;
    return member;
}

static struct sim_node *start_sender(struct sim *sim, const char *settings)
{
    struct sim_node *sender = sim_start(sim, SIM_SENDER, settings);
    sender->broadcast_every = story.broadcast_every;
    return sender;
}

/* Whether a power cut would leave a sound copy of that message. */
static bool is_kept_aside(struct sim *sim, enum aside_kind kind, uint64_t position)
{
    static _Alignas(BLOCK_BYTES) uint8_t memory[BLOCK_BYTES];
    static struct superblock superblock;
    const struct aside aside = aside_make(kind, position, kind == ASIDE_PARKED ? "workers" : "");
    struct buffer buffer = { .data = memory };
    struct sim_mount mount;
    struct folder folder;
    struct message entry;
    struct batch batch;
    struct error err;
    sim_mount_init(&mount, sim->disk, NULL);
    mount.shows_only_durable = true;
    check_ok(folder_init(&folder, &mount.disk, sim->broker->conf.broker.log_dir, "default", &err),
             &err);
    check_ok(folder_read_superblock(&folder, &superblock, &err), &err);
    batch_reset(&batch, &entry);
    batch_set_payload(&batch, &buffer, sizeof(memory));
    if (aside_read(&folder, superblock.id, &aside, &batch, &err) < 0)
        return false;
    batch.mark.offset = position * MESSAGE_BYTES;
    return sim_is_generated(sim->streams, &batch);
}

static void check_finished(struct sim *sim, unsigned times_max)
{
    for (uint64_t position = 0; position < story.count; position++) {
        unsigned times = story.finished[position];
        if (position != story.poison && !is_broadcast(position) &&
            (times == 0 || times > times_max))
            sim_fail(sim, "position %" PRIu64 " was finished %u times", position, times);
    }
    if (story.poison != NONE && !is_kept_aside(sim, ASIDE_PARKED, story.poison))
        sim_fail(sim, "the poison is not parked");
}

/* The newest member has been told how many are parked. */
static void check_verdict(struct sim_node *member)
{
    sim_expect_exit(member, story.poison != NONE ? EXIT_INCOMPLETE : 0);
    if (story.poison != NONE && !sim_has_said(member, "has parked 1 message,"))
        sim_fail(member->sim, "a sound message is parked");
}

static void replace_the_dead(struct sim *sim, const char *settings)
{
    if (sim->broker->is_dead) {
        sim_run_until_done(sim, sim->broker);
        sim_start(sim, SIM_BROKER, "");
    }
    for (size_t i = 0; i < MEMBERS; i++)
        if (story.members[i] == NULL || story.members[i]->is_stopped)
            story.members[i] = join(sim, PICK(sim, 0, 0, MILLISECOND, 10 * MILLISECOND), settings);
}

static void finish_story(struct sim *sim, const char *settings)
{
    uint64_t end_ns = sim->now_ns + 300 * SECOND;
    for (bool is_over = false; !is_over;) {
        replace_the_dead(sim, settings);
        sim_run_for(sim, 20 * MILLISECOND);
        is_over = sim->sender->is_done && !sim->broker->is_dead;
        for (size_t i = 0; i < MEMBERS; i++)
            is_over &= story.members[i]->is_done && !story.members[i]->is_stopped;
        if (sim->now_ns > end_ns)
            sim_fail(sim, "the group hangs");
    }
    sim_expect_exit(sim->sender, 0);
    for (size_t i = 0; i < MEMBERS; i++)
        check_verdict(story.members[i]);
}

static void disturb(struct sim *sim, bool may_kill)
{
    struct sim_node *member = story.members[sim_random(sim, MEMBERS)];
    enum sim_crash crash = (enum sim_crash)sim_random(sim, 2);
    uint64_t kind = sim_random(sim, may_kill ? 6 : 3);
    if (kind < 2) {
        sim_signal(member);
    } else if (kind == 2) {
        sim_stop(sim->broker);
        sim_start(sim, SIM_BROKER, "");
    } else if (kind == 3) {
        sim_crash(sim->broker, crash);
    } else if (kind == 4) {
        sim_cut_any_link(sim);
    } else if (!member->is_done && !member->is_dead) {
        sim_crash(member, crash);
    }
}

static void chaos_story(uint64_t seed)
{
    char settings[256];
    char hop[512] = "";
    bool may_kill = seed % 3 > 0;
    bool has_broadcasts = seed % 5 < 2;
    struct sim *sim = begin_story(
        seed, 150,
        text_format(settings, sizeof(settings), "%s %s %s", strategy_settings[seed % NO_LOG],
                    has_broadcasts ? SINGLES : "sender_to_broker.messages_per_batch=7",
                    "broker.segment_size=64KiB broker.retention.bytes=64KiB "
                    "broker.retention.wait_for_receivers=true"));
    sim_allow_maps(seed % 7 < 2);
    add_random_hop(sim, hop, sizeof(hop), "broker_to_receiver", MESSAGE_BYTES, true);
    if (seed % NO_LOG == FIRST_PASSTHROUGH)
        hop[0] = '\0';
    story.broadcast_every = has_broadcasts ? PICK(sim, 7, 40, 1000) : 0;
    story.poison = may_kill && seed % 2 == 0 ? PICK(sim, 1, 73, 149) : NONE;
    replace_the_dead(sim, hop);
    start_sender(sim, "");
    for (unsigned i = 0; i < 8; i++) {
        sim_run_steps(sim, sim_random(sim, 500));
        disturb(sim, may_kill);
        replace_the_dead(sim, hop);
    }
    finish_story(sim, hop);
    check_finished(sim, may_kill ? UINT_MAX : 1);
    sim_destroy(sim);
}

static void every_message_is_finished_or_parked_whatever_is_killed(void **state)
{
    run_seeds(105, chaos_story);
}

static void no_power_cut_loses_a_message_a_broadcast_or_a_parked_copy(void **state)
{
    for (uint64_t call = 1;; call++) {
        struct sim *sim = begin_story(call, 12, SINGLES "receiver.max_attempts=2");
        story.broadcast_every = 8;
        story.poison = 5;
        sim->disk->fatal_call = sim->disk->call_count + call;
        sim->disk->fatal_crash = CRASH_POWER_CUT;
        start_sender(sim, "");
        finish_story(sim, "");
        bool was_cut = sim->disk->call_count >= sim->disk->fatal_call;
        check_finished(sim, UINT_MAX);
        sim_destroy(sim);
        if (!was_cut)
            return;
    }
}

/* Returns the time that those members take for a stream that is there. The last may be slower. */
static uint64_t time_workers(uint64_t count, unsigned workers, uint64_t last_delay_ns)
{
    struct sim *sim = begin_story(1, count, SINGLES);
    sim_expect_exit(start_sender(sim, ""), 0);
    sim->after_step = NULL;
    uint64_t began_ns = sim->now_ns;
    for (unsigned i = 1; i <= workers; i++)
        join(sim, i < workers ? 10 * MILLISECOND : last_delay_ns, "");
    sim_expect_exit(&sim->nodes[2], 0);
    uint64_t taken_ns = sim->now_ns - began_ns;
    check_finished(sim, 1);
    sim_destroy(sim);
    return taken_ns;
}

static void eight_members_do_the_work_of_eight_and_a_slow_one_holds_none_back(void **state)
{
    uint64_t one_ns = 8 * time_workers(200, 1, 10 * MILLISECOND);
    assert_true(time_workers(1600, 8, 10 * MILLISECOND) * 72 <= one_ns * 10);
    assert_true(time_workers(1600, 8, 100 * MILLISECOND) * 64 <= one_ns * 10);
    assert_in_range(story.shares[9], 10, 30);
}

static void a_fast_member_gets_whole_batches_from_the_live_queue(void **state)
{
    struct sim *sim = begin_story(1, 2000, "sender_to_broker.messages_per_batch=20");
    struct sim_node *member = join(sim, 0, "");
    sim_run_for(sim, 100 * MILLISECOND);
    start_sender(sim, "")->payload_delay_ns = MILLISECOND;
    sim_expect_exit(member, 0);
    check_finished(sim, 1);
    assert_in_range(sim_counter(member, COUNTER_batches_received), 100, 130);
    assert_true(sim_counter(sim->broker, COUNTER_bytes_reloaded) < 200UL * MESSAGE_BYTES);
    assert_true(member->pulled_in_place > 1700UL * MESSAGE_BYTES);
    sim_destroy(sim);
}

static void a_member_that_hangs_loses_its_leases_and_one_that_is_slow_does_not(void **state)
{
    struct sim *sim = begin_story(1, 40, SINGLES "receiver.lease_timeout=1s");
    struct sim_node *hung = join(sim, 0, "");
    struct sim_node *slow = join(sim, 700 * MILLISECOND, "");
    hung->holds = HOLD_OUTPUT;
    sim_run_for(sim, SECOND);
    sim_expect_exit(start_sender(sim, ""), 0);
    sim_expect_exit(slow, 0);
    check_finished(sim, 1);
    assert_int_equal(sim_counter(sim->broker, COUNTER_leases_expired), 1);
    assert_true(sim_has_said(hung, "receiver.lease_timeout"));
    sim_destroy(sim);
}

static void a_message_is_parked_after_max_attempts_of_its_own(void **state)
{
    for (uint64_t attempts = 1; attempts <= 4; attempts += 3) {
        char settings[64];
        struct sim *sim = begin_story(attempts, 1, "");
        text_format(settings, sizeof(settings), "receiver.max_attempts=%" PRIu64, attempts);
        story.poison = 0;
        sim_expect_exit(start_sender(sim, ""), 0);
        /* Between two members the broker lets go of the stream. */
        do {
            sim_run_until_done(sim, join(sim, 0, settings));
            sim_run_for(sim, 5 * SECOND);
        } while (sim->receiver->is_dead);
        check_verdict(sim->receiver);
        assert_int_equal(story.poisonings, attempts);
        sim_destroy(sim);
    }
}

static void retention_waits_for_the_floor_and_keeps_the_broadcast_in_force(void **state)
{
    struct sim *sim =
        begin_story(1, 300, SINGLES "broker.segment_size=64KiB broker.retention.bytes=64KiB");
    struct sim_node *first = join(sim, 0, "");
    story.broadcast_every = 100;
    first->holds = HOLD_OUTPUT;
    sim_run_for(sim, SECOND);
    sim_expect_exit(start_sender(sim, ""), 0);
    sim_run_for(sim, 3 * SECOND);
    assert_int_equal(sim_disk_survivor(sim).first.position, 0);
    first->holds = HOLD_NOTHING;
    sim_expect_exit(first, 0);
    check_finished(sim, 1);
    assert_int_equal(story.broadcasts[1], 3);
    sim_run_for(sim, 3 * SECOND);
    uint64_t oldest = sim_disk_survivor(sim).first.position;
    assert_in_range(oldest, 202, 299);
    assert_false(is_kept_aside(sim, ASIDE_BROADCAST, 100));
    sim_expect_exit(join(sim, 0, "receiver.group=late receiver.from=oldest"), 0);
    assert_int_equal(story.shares[3], 300 - oldest);
    sim_destroy(sim);
}

static void members_fail_once_retention_has_overtaken_their_group(void **state)
{
    struct sim *sim = begin_story(1, 300,
                                  SINGLES "broker.segment_size=64KiB broker.retention.bytes=64KiB "
                                          "broker.retention.wait_for_receivers=false");
    struct sim_node *member = join(sim, SECOND, "");
    sim_run_for(sim, 3 * SECOND);
    sim_expect_exit(start_sender(sim, ""), 0);
    sim_stop(member);
    sim_expect_exit(join(sim, 0, ""), 1);
    assert_true(sim_has_said(sim->receiver, "which group workers has not finished"));
    sim_destroy(sim);
}

static void a_full_disk_delays_parking_and_stops_no_other_work(void **state)
{
    struct sim *sim = begin_story(1, 50, SINGLES "receiver.max_attempts=1");
    story.poison = 7;
    sim_expect_exit(start_sender(sim, ""), 0);
    sim_run_for(sim, SECOND);
    uint64_t capacity_bytes = sim->disk->capacity_bytes;
    sim->disk->capacity_bytes = sim_disk_used_bytes(sim->disk);
    for (int i = 0; i < 4; i++) {
        replace_the_dead(sim, "");
        sim_run_for(sim, SECOND);
    }
    assert_false(sim->receiver->is_done);
    assert_int_equal(story.finished[49], 1);
    assert_true(sim_has_said(sim->broker, "group workers waits for that"));
    sim->disk->capacity_bytes = capacity_bytes;
    check_verdict(sim->receiver);
    check_finished(sim, UINT_MAX);
    sim_destroy(sim);
}

static void every_member_gets_every_broadcast_even_with_no_message_after_it(void **state)
{
    struct sim *sim = begin_story(1, 6, SINGLES);
    story.broadcast_every = 1;
    replace_the_dead(sim, "");
    sim_run_for(sim, SECOND);
    start_sender(sim, "");
    finish_story(sim, "");
    for (size_t i = 0; i < MEMBERS; i++)
        assert_int_equal(story.broadcasts[story.members[i] - sim->nodes], 6);
    sim_destroy(sim);
}

static void a_new_group_starts_where_its_first_member_asks(void **state)
{
    struct sim *sim = begin_story(1, 50, "");
    sim_expect_exit(start_sender(sim, ""), 0);
    sim_expect_exit(join(sim, 0, "receiver.from=43"), 0);
    sim_expect_exit(join(sim, 0, "receiver.from=start"), 0);
    sim_expect_exit(join(sim, 0, "receiver.group=other receiver.from=end"), 0);
    assert_int_equal(story.shares[2], 7);
    assert_int_equal(story.shares[3] + story.shares[4], 0);
    sim_expect_exit(join(sim, 0, "receiver.group=far receiver.from=51"), 1);
    sim_expect_exit(sim_start(sim, SIM_RECEIVER, "receiver.name=workers"), 1);
    assert_true(sim_has_said(sim->receiver, "already has a group named workers"));
    sim_expect_exit(sim_start(sim, SIM_RECEIVER, "receiver.name=plain receiver.output=file"), 0);
    sim_expect_exit(join(sim, 0, "receiver.group=plain"), 1);
    assert_true(sim_has_said(sim->receiver, "already has a receiver named plain"));
    sim_destroy(sim);
}

static void members_fail_at_the_end_of_an_aborted_stream(void **state)
{
    struct sim *sim = begin_story(1, 50, "sender.input=pipe");
    struct sim_node *members[] = { join(sim, 0, ""), join(sim, 0, "") };
    start_sender(sim, "")->aborts = true;
    sim->after_step = NULL;
    sim->sender->input.is_repeatable = true; /* so that its messages have one size */
    for (size_t i = 0; i < COUNT_OF(members); i++) {
        sim_expect_exit(members[i], EXIT_INCOMPLETE);
        assert_true(sim_has_said(members[i], "aborted it at position 50"));
    }
    check_finished(sim, 1);
    sim_destroy(sim);
}

static void a_group_needs_a_log(void **state)
{
    struct sim *sim = begin_story(1, 50, strategy_settings[NO_LOG]);
    sim_expect_exit(join(sim, 0, ""), EXIT_USAGE);
    assert_true(sim_has_said(sim->receiver, "a group needs a log"));
    sim_destroy(sim);
}

int main(int argc, char *argv[])
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(eight_members_do_the_work_of_eight_and_a_slow_one_holds_none_back),
        cmocka_unit_test(a_fast_member_gets_whole_batches_from_the_live_queue),
        cmocka_unit_test(a_member_that_hangs_loses_its_leases_and_one_that_is_slow_does_not),
        cmocka_unit_test(a_message_is_parked_after_max_attempts_of_its_own),
        cmocka_unit_test(retention_waits_for_the_floor_and_keeps_the_broadcast_in_force),
        cmocka_unit_test(members_fail_once_retention_has_overtaken_their_group),
        cmocka_unit_test(a_full_disk_delays_parking_and_stops_no_other_work),
        cmocka_unit_test(every_member_gets_every_broadcast_even_with_no_message_after_it),
        cmocka_unit_test(a_new_group_starts_where_its_first_member_asks),
        cmocka_unit_test(members_fail_at_the_end_of_an_aborted_stream),
        cmocka_unit_test(a_group_needs_a_log),
        cmocka_unit_test(no_power_cut_loses_a_message_a_broadcast_or_a_parked_copy),
        cmocka_unit_test(every_message_is_finished_or_parked_whatever_is_killed),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
