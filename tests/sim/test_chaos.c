/*
 * Carries streams while everything that can go wrong does. Whatever dies is started again, as a
 * service manager would. The promises are checked after every step, and each byte as it is written
 * out.
 */
#include "sim/stories.h"

#define RECEIVER_COUNT 2
#define FAULTS_MAX 14
/* So that a daemon which is left down through every fault is back within reconnect_timeout. */
#define PAUSE_MAX_NS (3 * SECOND)

/* A server, and how its brokers are set up. */
struct site {
    struct sim_server *server;
    unsigned strategy;
    uint64_t timing;
    bool retains;
    char settings[384];
};

/* A stream, with its sender and its receivers. */
struct pipeline {
    struct site *site;
    uint64_t message_bytes;
    bool has_pipe;
    char settings[640];
    char receiver_settings[RECEIVER_COUNT][128];
    struct sim_node *sender;
    struct sim_node *receivers[RECEIVER_COUNT];
};

struct story {
    struct sim *sim;
    struct site sites[SIM_SERVERS_MAX];
    unsigned site_count;
    struct pipeline pipelines[SIM_STREAMS_MAX];
    unsigned pipeline_count;
};

static bool passes_through(const struct pipeline *pipeline)
{
    return pipeline->site->strategy >= FIRST_PASSTHROUGH;
}

/* Each start has a new shape, as far as that is allowed. */
static void start_sender(struct pipeline *pipeline)
{
    struct sim_server *server = pipeline->site->server;
    char settings[1024];
    text_format(settings, sizeof(settings), "%s", pipeline->settings);
    add_random_hop(server->sim, settings, sizeof(settings), "sender_to_broker",
                   pipeline->message_bytes, !passes_through(pipeline));
    pipeline->sender = sim_start_at(server, SIM_SENDER, settings);
}

static void start_receiver(struct pipeline *pipeline, unsigned index)
{
    struct sim_server *server = pipeline->site->server;
    char settings[1024];
    text_format(settings, sizeof(settings), "%s %s", pipeline->settings,
                pipeline->receiver_settings[index]);
    add_random_hop(server->sim, settings, sizeof(settings), "broker_to_receiver",
                   passes_through(pipeline) ? pipeline->message_bytes
                                            : PICK(server->sim, 1, pipeline->message_bytes, 30000),
                   true);
    pipeline->receivers[index] = sim_start_at(server, SIM_RECEIVER, settings);
}

static bool is_alive(const struct sim_node *node)
{
    return !node->is_done && !node->is_dead;
}

static bool has_failed(const struct sim_node *node)
{
    return node->is_done && !node->is_dead && !node->is_stopped && node->exit_status != 0;
}

static bool needs_start(const struct sim_node *node)
{
    return node == NULL || node->is_dead ||
           (node->is_done && node->is_stopped &&
            (node->exit_status != 0 || node->role == SIM_BROKER));
}

static void start_what_is_down(struct story *story)
{
    for (struct site *site = story->sites; site < story->sites + story->site_count; site++)
        if (needs_start(site->server->broker))
            sim_start_at(site->server, SIM_BROKER, site->settings);
    for (struct pipeline *pipeline = story->pipelines;
         pipeline < story->pipelines + story->pipeline_count; pipeline++) {
        if (needs_start(pipeline->sender))
            start_sender(pipeline);
        for (unsigned i = 0; i < RECEIVER_COUNT; i++)
            if (needs_start(pipeline->receivers[i]))
                start_receiver(pipeline, i);
    }
}

static struct sim_server *pick_server(struct story *story)
{
    return &story->sim->servers[sim_random(story->sim, story->sim->server_count)];
}

/* A pipe cannot be read again, and without a log only the broker can be replaced. */
static struct sim_node *pick_victim(struct story *story, bool must_be_replaceable)
{
    const struct pipeline *pipeline =
        &story->pipelines[sim_random(story->sim, story->pipeline_count)];
    struct sim_node *broker = pipeline->site->server->broker;
    struct sim_node *nodes[] = { broker, broker, pipeline->receivers[0], pipeline->receivers[1],
                                 pipeline->sender };
    size_t count = !must_be_replaceable                 ? 5
                   : pipeline->site->strategy == NO_LOG ? 2
                   : pipeline->has_pipe                 ? 4
                                                        : 5;
    struct sim_node *node = nodes[sim_random(story->sim, count)];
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
    struct sim_disk *disk = &pick_server(story)->disk;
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
    struct sim_core *core = &victim->cores[sim_random(sim, victim->core_count)];
    core->is_paused = victim->core_count > 1 && sim_random(sim, 2) == 0;
    if (!core->is_paused)
        victim->holds = sim_random(sim, 2) == 0 ? HOLD_ALL : 1U << sim_random(sim, HOLD_KIND_COUNT);
    sim_run_for(sim, PICK(sim, MILLISECOND, 5 * MILLISECOND, 3 * SECOND));
    core->is_paused = false;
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

/* A stream that cannot be made turns its sender away, which another test covers. */
static bool has_made_its_streams(const struct story *story, const struct sim_server *server)
{
    for (const struct pipeline *pipeline = story->pipelines;
         pipeline < story->pipelines + story->pipeline_count; pipeline++)
        if (pipeline->site->server == server &&
            !sim_log_check(sim_log_of(pipeline->sender->stream, server)).exists)
            return false;
    return is_alive(server->broker) && sim_counter(server->broker, COUNTER_bytes_durable) > 0;
}

static void fail_the_disk(struct story *story)
{
    struct sim *sim = story->sim;
    struct sim_server *server = pick_server(story);
    struct sim_disk *disk = &server->disk;
    uint64_t *const faults[] = { &disk->failing_write, &disk->failing_sync, &disk->failing_call };
    const uint64_t counts[] = { disk->write_count, disk->sync_count, disk->call_count };
    uint64_t kind = sim_random(sim, COUNT_OF(faults));
    if (!has_made_its_streams(story, server))
        return;
    disk->was_troubled = true;
    *faults[kind] = counts[kind] + 1 + sim_random(sim, 4);
    sim_run_for(sim, 3 * MILLISECOND);
    *faults[kind] = 0;
    if (sim_random(sim, 2) == 0)
        sim_signal(server->broker);
    else if (is_alive(server->broker))
        sim_crash(server->broker, sim_random(sim, 2) == 0 ? CRASH_KILL : CRASH_POWER_CUT);
}

static void make_room(struct sim_disk *disk)
{
    disk->refuses_writes = false;
    disk->capacity_bytes = UINT64_MAX;
}

static void fill_the_disk(struct story *story)
{
    struct sim *sim = story->sim;
    struct sim_disk *disk = &pick_server(story)->disk;
    disk->refuses_writes = sim_random(sim, 3) == 0;
    disk->capacity_bytes = sim_disk_used_bytes(disk) + sim_random(sim, 100 * KIB);
    sim_run_for(sim, sim_random(sim, 5 * MILLISECOND));
    if (sim_random(sim, 2) != 0)
        make_room(disk);
}

static void set_up_site(struct site *site, struct sim_server *server, unsigned strategy)
{
    struct sim *sim = server->sim;
    uint64_t writes = PICK(sim, 1, 3, 32);
    bool verifies = sim_random(sim, 2) == 0;
    site->server = server;
    site->strategy = strategy;
    site->timing = sim_random(sim, ACK_TIMING_COUNT);
    site->retains = strategy != NO_LOG && sim_random(sim, 3) == 0;
    text_format(site->settings, sizeof(site->settings),
                "%s broker.ack_timing=%s broker.concurrent_writes=%" PRIu64
                " pipeline.verify_checksums=%s broker.passthrough_receivers=%d%s",
                strategy_settings[strategy], ack_timing_names[site->timing], writes,
                verifies ? "true" : "false", strategy == NO_LOG ? 2 : 1,
                site->retains
                    ? " broker.retention.bytes=200KiB broker.retention.wait_for_receivers=true"
                    : "");
}

static void set_up_pipeline(struct pipeline *pipeline, struct site *site, unsigned index)
{
    struct sim *sim = site->server->sim;
    uint64_t size = pipeline->message_bytes =
        sim_transport.map != NULL ? PICK(sim, 4096, 4097, 12288) : PICK(sim, 13, 4096, 4097, 20001);
    uint64_t total = size < 100 ? sim_random(sim, 40000) : sim_random(sim, 80 * size);
    uint64_t buffer = PICK(sim, 0, 0, 20 * size);
    uint64_t framing = PICK(sim, FRAMING_BYTES, FRAMING_BYTES, FRAMING_LINES);
    pipeline->site = site;
    pipeline->has_pipe = sim_random(sim, 4) == 0;
    text_format(pipeline->settings, sizeof(pipeline->settings),
                "%s pipeline.stream=s%u sender_to_broker.message_size=%" PRIu64
                " pipeline.total_data_bytes=%" PRIu64 " sender.buffer=%" PRIu64
                " sender.framing=%s sender.input=%s",
                site->settings, index, size, total, buffer, framing_names[framing],
                pipeline->has_pipe ? "pipe" : "file");
    for (unsigned i = 0; i < RECEIVER_COUNT; i++) {
        /* Retention would not wait for a second cursor that is yet to be made. */
        uint64_t lag = i == 1 && site->retains
                           ? LAG_SKIP
                           : sim_random(sim, i == 1 && site->strategy != NO_LOG ? 3 : 2);
        text_format(pipeline->receiver_settings[i], sizeof(pipeline->receiver_settings[i]),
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
        uint64_t steps = sim_random(sim, PICK(sim, 3, 30, 100, 400) * story->pipeline_count);
        for (uint64_t end_ns = sim->now_ns + PAUSE_MAX_NS; steps-- > 0 && sim->now_ns < end_ns;)
            sim_run_steps(sim, 1);
        faults[sim_random(sim, COUNT_OF(faults))](story);
        if (sim_random(sim, 4) != 0)
            start_what_is_down(story);
    }
    for (unsigned i = 0; i < sim->server_count; i++)
        make_room(&sim->servers[i].disk);
}

static bool is_over(const struct story *story)
{
    for (const struct pipeline *pipeline = story->pipelines;
         pipeline < story->pipelines + story->pipeline_count; pipeline++)
        if (!has_failed(pipeline->sender) &&
            !(pipeline->sender->is_done && pipeline->receivers[0]->is_done &&
              pipeline->receivers[1]->is_done))
            return false;
    return true;
}

/* Without a log, a receiver's last word can be lost with a link, and the sender cannot tell. */
static void check_outcome_without_log(const struct pipeline *pipeline)
{
    struct sim *sim = pipeline->sender->sim;
    uint64_t total = pipeline->sender->conf.pipeline.total_data_bytes;
    bool has_one_left = false;
    for (unsigned i = 0; i < RECEIVER_COUNT; i++) {
        const struct sim_node *receiver = pipeline->receivers[i];
        sim_run_until_done(sim, receiver);
        has_one_left |= receiver->exit_status == 0;
        if ((pipeline->sender->exit_status == 0 || receiver->exit_status == 0) &&
            receiver->output_bytes != total)
            sim_fail(sim, "a daemon exited 0 with data missing");
    }
    if (!has_one_left)
        sim_fail(sim, "no receiver got through");
}

/* What a broker has released, the sender cannot read again. */
static bool may_lose(const struct pipeline *pipeline)
{
    return pipeline->has_pipe && pipeline->site->timing == ACK_ON_RECEIVE &&
           !passes_through(pipeline);
}

static void check_outcome(const struct pipeline *pipeline)
{
    struct sim_node *sender = pipeline->sender;
    /* A pipe has one sender, and none of its bytes is released twice. */
    if (pipeline->has_pipe && sender->exit_status == 0 &&
        sim_counter(sender, COUNTER_bytes_acknowledged) != sender->conf.pipeline.total_data_bytes)
        sim_fail(sender->sim, "the sender's bytes_acknowledged is not the size of its input");
    if (pipeline->site->strategy == NO_LOG) {
        check_outcome_without_log(pipeline);
        return;
    }
    if (may_lose(pipeline) && has_failed(sender)) {
        if (!sim_has_said(sender, "which cannot be read again"))
            sim_fail(sender->sim, "a sender failed for another reason than lost data");
        return;
    }
    sim_finish_stream(sender, pipeline->receivers[0]);
    sim_expect_exit(pipeline->receivers[1], 0);
    if (strstr(sim_messages(), "damaged") != NULL)
        sim_fail(sender->sim, "a torn tail was taken for damage");
}

/* The streams are dealt out to the servers in turn. */
static void run_story(struct sim *sim, unsigned pipeline_count)
{
    struct story story = { .sim = sim,
                           .site_count = sim->server_count,
                           .pipeline_count = pipeline_count };
    ASSERT(story.site_count > 0 && pipeline_count >= story.site_count);
    sim->has_key = sim_random(sim, 2) == 0;
    sim->rail_count = (unsigned)PICK(sim, 1, 1, 2, 3);
    sim->after_step = sim_check_promises;
    for (unsigned i = 0; i < story.site_count; i++)
        set_up_site(&story.sites[i], &sim->servers[i],
                    (unsigned)((sim->seed + i) % STRATEGY_COUNT));
    for (unsigned i = 0; i < pipeline_count; i++)
        set_up_pipeline(&story.pipelines[i], &story.sites[i % story.site_count], i);
    start_what_is_down(&story);
    inject_faults(&story);
    for (unsigned seconds = 0; start_what_is_down(&story), !is_over(&story); seconds++) {
        if (seconds == 300)
            sim_fail(sim, "it hangs");
        sim_run_for(sim, SECOND);
    }
    for (unsigned i = 0; i < sim->server_count; i++)
        sim->servers[i].disk.fatal_call = 0;
    for (unsigned i = 0; i < pipeline_count; i++)
        check_outcome(&story.pipelines[i]);
    sim_destroy(sim);
}

static struct sim *create(uint64_t seed)
{
    return sim_create(seed, "pipeline.peer_timeout=2s pipeline.reconnect_timeout=100s");
}

static void run_one_stream(uint64_t seed)
{
    run_story(create(seed), 1);
}

static void run_mapped_stream(uint64_t seed)
{
    struct sim *sim = create(seed);
    sim_allow_maps(true);
    run_story(sim, 1);
}

static void run_several_cores(uint64_t seed)
{
    struct sim *sim = create(seed);
    sim->servers->core_count = (unsigned)PICK(sim, 1, 2, 2, 3, SIM_CORES_MAX);
    run_story(sim, (unsigned)PICK(sim, 2, 3, 4));
}

static void run_several_brokers(uint64_t seed)
{
    struct sim *sim = create(seed);
    for (uint64_t more = PICK(sim, 1, 2); more > 0; more--)
        sim_add_server(sim)->core_count = (unsigned)PICK(sim, 1, 2);
    run_story(sim, sim->server_count + (unsigned)sim_random(sim, 3));
}

static void a_stream_outlasts_every_fault(void **state)
{
    run_seeds(1000, run_one_stream);
}

static void a_mapped_stream_outlasts_every_fault(void **state)
{
    run_seeds(400, run_mapped_stream);
}

static void streams_that_share_a_broker_outlast_every_fault(void **state)
{
    run_seeds(50, run_several_cores);
}

static void streams_on_several_brokers_outlast_every_fault(void **state)
{
    run_seeds(25, run_several_brokers);
}

int main(int argc, char *argv[])
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_stream_outlasts_every_fault),
        cmocka_unit_test(a_mapped_stream_outlasts_every_fault),
        cmocka_unit_test(streams_that_share_a_broker_outlast_every_fault),
        cmocka_unit_test(streams_on_several_brokers_outlast_every_fault),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
