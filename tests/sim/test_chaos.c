/*
 * One stream, while everything that can go wrong does. Whatever dies is started again, as a service
 * manager would. The promises are checked after every step, and each byte as it is written out.
 */
#include "sim/stories.h"

#define RECEIVER_COUNT 2
#define FAULTS_MAX 14
/* So that a daemon which is left down through every fault is back within reconnect_timeout. */
#define PAUSE_MAX_NS (3 * SECOND)

struct story {
    struct sim *sim;
    unsigned strategy;
    uint64_t message_bytes;
    bool has_pipe;
    bool may_lose; /* what a broker has released, and the sender cannot read again */
    char receiver_settings[RECEIVER_COUNT][128];
    struct sim_node *receivers[RECEIVER_COUNT];
};

static bool passes_through(const struct story *story)
{
    return story->strategy >= FIRST_PASSTHROUGH;
}

/* Each start has a new shape, as far as that is allowed. */
static void start_sender(struct story *story)
{
    char settings[512] = "";
    add_random_hop(story->sim, settings, sizeof(settings), "sender_to_broker", story->message_bytes,
                   !passes_through(story));
    sim_start(story->sim, SIM_SENDER, settings);
}

static void start_receiver(struct story *story, unsigned index)
{
    struct sim *sim = story->sim;
    char settings[512];
    text_format(settings, sizeof(settings), "%s", story->receiver_settings[index]);
    add_random_hop(sim, settings, sizeof(settings), "broker_to_receiver",
                   passes_through(story) ? story->message_bytes
                                         : PICK(sim, 1, story->message_bytes, 30000),
                   true);
    story->receivers[index] = sim_start(sim, SIM_RECEIVER, settings);
}

static bool is_alive(const struct sim_node *node)
{
    return !node->is_done && !node->is_dead;
}

static bool has_failed(const struct sim_node *node)
{
    return node->is_done && !node->is_dead && !node->is_stopped && node->exit_status != 0;
}

static bool needs_restart(const struct sim_node *node)
{
    return node->is_dead || (node->is_done && node->is_stopped &&
                             (node->exit_status != 0 || node->role == SIM_BROKER));
}

static void restart_the_fallen(struct story *story)
{
    struct sim *sim = story->sim;
    if (needs_restart(sim->broker))
        sim_start(sim, SIM_BROKER, "");
    if (needs_restart(sim->sender))
        start_sender(story);
    for (unsigned i = 0; i < RECEIVER_COUNT; i++)
        if (needs_restart(story->receivers[i]))
            start_receiver(story, i);
}

/* A pipe cannot be read again, and without a log only the broker can be replaced. */
static struct sim_node *pick_victim(struct story *story, bool must_be_replaceable)
{
    struct sim *sim = story->sim;
    struct sim_node *nodes[] = { sim->broker, sim->broker, story->receivers[0], story->receivers[1],
                                 sim->sender };
    size_t count = !must_be_replaceable        ? 5
                   : story->strategy == NO_LOG ? 2
                   : story->has_pipe           ? 4
                                               : 5;
    struct sim_node *node = nodes[sim_random(sim, count)];
    return is_alive(node) ? node : NULL;
}

static void crash(struct story *story)
{
    struct sim_node *victim = pick_victim(story, true);
    if (victim != NULL)
        sim_crash(victim, sim_random(story->sim, 2) == 0 ? CRASH_KILL : CRASH_POWER_CUT);
}

static void crash_within_a_call(struct story *story)
{
    struct sim_disk *disk = &story->sim->disk;
    disk->fatal_call = disk->call_count + 1 + sim_random(story->sim, 24);
    disk->fatal_crash = sim_random(story->sim, 4) == 0 ? CRASH_KILL : CRASH_POWER_CUT;
}

static void stop(struct story *story)
{
    struct sim_node *victim = pick_victim(story, true);
    if (victim != NULL)
        sim_signal(victim);
}

static void pause_one(struct story *story)
{
    struct sim *sim = story->sim;
    struct sim_node *victim = pick_victim(story, false);
    if (victim == NULL)
        return;
    victim->holds = sim_random(sim, 2) == 0 ? HOLD_ALL : 1U << sim_random(sim, HOLD_KIND_COUNT);
    sim_run_for(sim, PICK(sim, MILLISECOND, 5 * MILLISECOND, 3 * SECOND));
    victim->holds = HOLD_NOTHING;
}

static void cut_a_link(struct story *story)
{
    sim_cut_any_link(story->sim);
}

/* One rail is always left, and another takes the blame next time. */
static void cut_a_rail(struct story *story)
{
    struct sim *sim = story->sim;
    for (unsigned i = 0; i < sim->rail_count; i++)
        sim->rails[i].is_down = false;
    if (sim->rail_count > 1)
        sim_cut_rail(sim, (unsigned)sim_random(sim, sim->rail_count));
    sim_run_for(sim, PICK(sim, 0, MILLISECOND, 3 * SECOND));
}

static void fail_the_disk(struct story *story)
{
    struct sim *sim = story->sim;
    struct sim_disk *disk = &sim->disk;
    uint64_t *const faults[] = { &disk->failing_write, &disk->failing_sync, &disk->failing_call };
    const uint64_t counts[] = { disk->write_count, disk->sync_count, disk->call_count };
    uint64_t kind = sim_random(sim, COUNT_OF(faults));
    /* A stream that cannot be made turns its sender away, which another test covers. */
    if (!is_alive(sim->broker) || sim_counter(sim->broker, COUNTER_bytes_durable) == 0)
        return;
    disk->was_troubled = true;
    *faults[kind] = counts[kind] + 1 + sim_random(sim, 4);
    sim_run_for(sim, 3 * MILLISECOND);
    *faults[kind] = 0;
    if (sim_random(sim, 2) == 0)
        sim_signal(sim->broker);
    else if (is_alive(sim->broker))
        sim_crash(sim->broker, sim_random(sim, 2) == 0 ? CRASH_KILL : CRASH_POWER_CUT);
}

static void fill_the_disk(struct story *story)
{
    struct sim *sim = story->sim;
    sim->disk.refuses_writes = sim_random(sim, 3) == 0;
    sim->disk.capacity_bytes = sim_disk_used_bytes(&sim->disk) + sim_random(sim, 100 * KIB);
    sim_run_for(sim, sim_random(sim, 5 * MILLISECOND));
    if (sim_random(sim, 2) == 0)
        return;
    sim->disk.refuses_writes = false;
    sim->disk.capacity_bytes = UINT64_MAX;
}

static void choose_settings(struct story *story)
{
    struct sim *sim = story->sim;
    uint64_t size = story->message_bytes = PICK(sim, 13, 4096, 4097, 20001);
    uint64_t total = size < 100 ? sim_random(sim, 40000) : sim_random(sim, 80 * size);
    uint64_t timing = sim_random(sim, ACK_TIMING_COUNT);
    uint64_t buffer = PICK(sim, 0, 0, 20 * size);
    uint64_t writes = PICK(sim, 1, 3, 32);
    uint64_t framing = PICK(sim, FRAMING_BYTES, FRAMING_BYTES, FRAMING_LINES);
    bool verifies = sim_random(sim, 2) == 0;
    bool retains = story->strategy != NO_LOG && sim_random(sim, 3) == 0;
    story->has_pipe = sim_random(sim, 4) == 0;
    story->may_lose = story->has_pipe && timing == ACK_ON_RECEIVE && !passes_through(story);
    sim->has_key = sim_random(sim, 2) == 0;
    sim->rail_count = (unsigned)PICK(sim, 1, 1, 2, 3);
    text_append(sim->settings, sizeof(sim->settings), " sender_to_broker.message_size=%" PRIu64,
                size);
    text_append(sim->settings, sizeof(sim->settings),
                " pipeline.total_data_bytes=%" PRIu64 " broker.ack_timing=%s sender.buffer=%" PRIu64
                " broker.concurrent_writes=%" PRIu64 " sender.framing=%s sender.input=%s"
                " pipeline.verify_checksums=%s broker.passthrough_receivers=%d%s",
                total, ack_timing_names[timing], buffer, writes, framing_names[framing],
                story->has_pipe ? "pipe" : "file", verifies ? "true" : "false",
                story->strategy == NO_LOG ? 2 : 1,
                retains ? " broker.retention.bytes=200KiB broker.retention.wait_for_receivers=true"
                        : "");
    for (unsigned i = 0; i < RECEIVER_COUNT; i++) {
        /* Retention would not wait for a second cursor that is yet to be made. */
        uint64_t lag = i == 1 && retains
                           ? LAG_SKIP
                           : sim_random(sim, i == 1 && story->strategy != NO_LOG ? 3 : 2);
        text_format(story->receiver_settings[i], sizeof(story->receiver_settings[i]),
                    "receiver.name=r%u receiver.lag=%s receiver.output=%s", i,
                    lag_policy_names[lag], sim_random(sim, 3) == 0 ? "pipe" : "file");
    }
}

static void inject_faults(struct story *story)
{
    static void (*const faults[])(struct story * story) = {
        crash,      crash,      crash_within_a_call, stop,          pause_one,
        cut_a_link, cut_a_rail, cut_a_link,          fail_the_disk, fill_the_disk,
    };
    struct sim *sim = story->sim;
    for (uint64_t left = 1 + sim_random(sim, FAULTS_MAX); left > 0; left--) {
        /* Mostly while data is moving, since a reconnection takes far longer than a batch. */
        uint64_t steps = sim_random(sim, PICK(sim, 3, 30, 100, 400));
        for (uint64_t end_ns = sim->now_ns + PAUSE_MAX_NS; steps-- > 0 && sim->now_ns < end_ns;)
            sim_run_steps(sim, 1);
        faults[sim_random(sim, COUNT_OF(faults))](story);
        if (sim_random(sim, 4) != 0)
            restart_the_fallen(story);
    }
    sim->disk.refuses_writes = false;
    sim->disk.capacity_bytes = UINT64_MAX;
}

static bool is_over(const struct story *story)
{
    const struct sim_node *sender = story->sim->sender;
    return sender->is_done &&
           (has_failed(sender) || (story->receivers[0]->is_done && story->receivers[1]->is_done));
}

/* Without a log, a receiver's last word can be lost with a link, and the sender cannot tell. */
static void check_outcome_without_log(struct story *story)
{
    struct sim *sim = story->sim;
    uint64_t total = sim->sender->conf.pipeline.total_data_bytes;
    bool has_one_left = false;
    for (unsigned i = 0; i < RECEIVER_COUNT; i++) {
        const struct sim_node *receiver = story->receivers[i];
        sim_run_until_done(sim, receiver);
        has_one_left |= receiver->exit_status == 0;
        if ((sim->sender->exit_status == 0 || receiver->exit_status == 0) &&
            receiver->output_bytes != total)
            sim_fail(sim, "a daemon exited 0 with data missing");
    }
    if (!has_one_left)
        sim_fail(sim, "no receiver got through");
}

static void check_outcome(struct story *story)
{
    struct sim *sim = story->sim;
    /* A pipe has one sender, and none of its bytes is released twice. */
    if (story->has_pipe && sim->sender->exit_status == 0 &&
        sim_counter(sim->sender, COUNTER_bytes_acknowledged) !=
            sim->sender->conf.pipeline.total_data_bytes)
        sim_fail(sim, "the sender's bytes_acknowledged is not the size of its input");
    if (story->strategy == NO_LOG) {
        check_outcome_without_log(story);
        return;
    }
    if (story->may_lose && has_failed(sim->sender)) {
        check_contains(sim_messages(), "which cannot be read again");
        return;
    }
    sim->receiver = story->receivers[0];
    sim_finish_pipeline(sim);
    sim_expect_exit(story->receivers[1], 0);
    if (strstr(sim_messages(), "damaged") != NULL)
        sim_fail(sim, "a torn tail was taken for damage");
}

static void run_story(uint64_t seed)
{
    struct story story = { .strategy = (unsigned)(seed % STRATEGY_COUNT) };
    struct sim *sim = story.sim =
        sim_create(seed, "%s pipeline.peer_timeout=2s pipeline.reconnect_timeout=100s",
                   strategy_settings[story.strategy]);
    choose_settings(&story);
    sim->after_step = sim_check_promises;
    sim_start(sim, SIM_BROKER, "");
    start_sender(&story);
    for (unsigned i = 0; i < RECEIVER_COUNT; i++)
        start_receiver(&story, i);
    inject_faults(&story);
    for (unsigned seconds = 0; restart_the_fallen(&story), !is_over(&story); seconds++) {
        if (seconds == 300)
            sim_fail(sim, "it hangs");
        sim_run_for(sim, SECOND);
    }
    sim->disk.fatal_call = 0;
    check_outcome(&story);
    sim_destroy(sim);
}

static void a_stream_outlasts_every_fault(void **state)
{
    run_seeds(1000, run_story);
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(a_stream_outlasts_every_fault) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
