/* Sets up a cluster's random story, keeps its programs running, and judges how they end. */
#include "sim/cluster_story.h"

static bool finished[SIM_STREAMS_MAX][MEMBER_MESSAGES_MAX];

static bool *finished_of(const struct sim_node *member)
{
    return finished[member->stream - member->sim->streams];
}

static void note_finished(struct sim_node *member, const struct batch *batch)
{
    assert_true(batch->end.position <= MEMBER_MESSAGES_MAX);
    memset(finished_of(member) + batch->mark.position, true, batch->count);
}

/* Each start has a new shape, and asks another broker first. */
static void start_sender(const struct story *story, struct pipeline *pipeline)
{
    char settings[1024];
    text_format(settings, sizeof(settings), "%s", pipeline->settings);
    add_random_hop(story->sim, settings, sizeof(settings), "sender_to_broker",
                   pipeline->message_bytes, true);
    pipeline->sender = sim_start_at(story_pick_server(story), SIM_SENDER, settings);
    pipeline->sender->payload_delay_ns = pipeline->pace_ns;
}

static struct sim_node *start_receiver(const struct story *story, const struct pipeline *pipeline,
                                       const char *own_settings)
{
    char settings[1024];
    text_format(settings, sizeof(settings), "%s %s", pipeline->settings, own_settings);
    add_random_hop(story->sim, settings, sizeof(settings), "broker_to_receiver",
                   PICK(story->sim, 1, pipeline->message_bytes, 30000), true);
    struct sim_node *receiver = sim_start_at(story_pick_server(story), SIM_RECEIVER, settings);
    receiver->payload_delay_ns = PICK(story->sim, 0, 0, pipeline->pace_ns);
    if (conf_is_member(&receiver->conf.receiver))
        receiver->on_output = note_finished;
    return receiver;
}

void story_send_scratch(struct story *story)
{
    if (sim_is_alive(story->scratch->sender))
        sim_crash(story->scratch->sender, CRASH_KILL);
    else
        sim_start_at(story_pick_server(story), SIM_SENDER,
                     "pipeline.stream=scratch pipeline.total_data_bytes=50000 "
                     "sender_to_broker.messages_per_batch=1")
            ->payload_delay_ns = PICK(story->sim, 0, 0, 500 * MILLISECOND);
}

static bool needs_start(const struct sim_node *node)
{
    return node == NULL || node->is_dead ||
           (node->is_done && node->is_stopped &&
            (node->exit_status != 0 || node->role == SIM_BROKER));
}

void story_start_brokers(struct story *story)
{
    struct sim *sim = story->sim;
    for (struct sim_server *server = sim->servers; server < sim->servers + sim->server_count;
         server++)
        if (needs_start(server->broker))
            sim_start_at(server, SIM_BROKER, "");
}

void story_restart_robbed(struct story *story)
{
    for (unsigned i = 0; i < SIM_SERVERS_MAX; i++)
        if (sim_is_alive(story->robbed[i]))
            sim_stop(story->robbed[i]);
    story_start_brokers(story);
}

/* A member that is stopped exits 0, with the group's work undone. */
void story_start_clients(struct story *story)
{
    for (struct pipeline *pipeline = story->pipelines;
         pipeline < story->pipelines + story->pipeline_count; pipeline++) {
        if (needs_start(pipeline->sender))
            start_sender(story, pipeline);
        for (unsigned i = 0; i < pipeline->receiver_count; i++) {
            const struct sim_node *last = pipeline->receivers[i];
            if (needs_start(last) || (i >= RECEIVER_COUNT && last->is_done && last->is_stopped))
                pipeline->receivers[i] =
                    start_receiver(story, pipeline, pipeline->receiver_settings[i]);
        }
    }
}

static void set_up_receivers(const struct story *story, struct pipeline *pipeline, bool has_group)
{
    struct sim *sim = story->sim;
    for (unsigned i = 0; i < RECEIVER_COUNT; i++) {
        /* Retention would not wait for a second cursor that is yet to be made. */
        uint64_t lag = i == 1 && story->retains ? LAG_SKIP : sim_random(sim, 2 + i);
        text_format(pipeline->receiver_settings[i], sizeof(pipeline->receiver_settings[i]),
                    "receiver.name=r%u receiver.lag=%s receiver.output=%s", i,
                    lag_policy_names[lag], sim_random(sim, 3) == 0 ? "pipe" : "file");
    }
    pipeline->receiver_count = RECEIVER_COUNT + (has_group ? MEMBER_COUNT : 0);
    for (unsigned i = RECEIVER_COUNT; i < pipeline->receiver_count; i++)
        text_format(pipeline->receiver_settings[i], sizeof(pipeline->receiver_settings[i]),
                    "receiver.group=workers receiver.max_attempts=100");
}

static void set_up_pipeline(const struct story *story, struct pipeline *pipeline, unsigned index)
{
    struct sim *sim = story->sim;
    uint64_t size = pipeline->message_bytes =
        sim_transport.map != NULL ? PICK(sim, 4096, 4097, 12288) : PICK(sim, 13, 4096, 4097, 20001);
    uint64_t total = size < 100 ? sim_random(sim, 2000) : sim_random(sim, 60 * size);
    uint64_t buffer = PICK(sim, 0, 0, 20 * size);
    uint64_t framing = PICK(sim, FRAMING_BYTES, FRAMING_BYTES, FRAMING_LINES);
    char name[NAME_BYTES];
    pipeline->stream = sim_stream_named(sim, text_format(name, sizeof(name), "s%u", index));
    pipeline->has_pipe = sim_random(sim, 3) == 0;
    pipeline->pace_ns = PICK(sim, 0, MILLISECOND, 30 * MILLISECOND, 300 * MILLISECOND);
    text_format(pipeline->settings, sizeof(pipeline->settings),
                "pipeline.stream=%s sender_to_broker.message_size=%" PRIu64
                " pipeline.total_data_bytes=%" PRIu64 " sender.buffer=%" PRIu64
                " sender.framing=%s sender.input=%s",
                name, size, total, buffer, framing_names[framing],
                pipeline->has_pipe ? "pipe" : "file");
    /* A member's output can be checked only where all messages have one size. */
    bool may_have_group = !story->retains && !pipeline->has_pipe && framing == FRAMING_BYTES;
    set_up_receivers(story, pipeline, may_have_group && sim_random(sim, 2) == 0);
}

/* The simulator's own numbers come only once it has its settings. */
static uint64_t take_choice(uint64_t *choices, uint64_t count)
{
    *choices = *choices * 6364136223846793005 + 1442695040888963407;
    return (*choices >> 33) % count;
}

static void create_cluster(struct story *story, uint64_t seed)
{
    static const unsigned server_counts[] = { 3, 3, 4, 5 };
    static const unsigned replica_counts[][2] = {
        { 3, 2 }, { 3, 2 }, { 3, 2 }, { 3, 2 }, { 2, 2 },
        { 3, 3 }, { 5, 3 }, { 4, 2 }, { 2, 1 }, { 1, 1 }
    };
    static const char *const lag_timeouts[] = { "2s", "2s", "300ms", "5s" };
    static const char *const replace_times[] = { "1s", "5s", "10min" };
    static const unsigned write_counts[] = { 1, 3, 32 };
    uint64_t choices = ~seed * 0x9e3779b97f4a7c15;
    unsigned servers = server_counts[take_choice(&choices, COUNT_OF(server_counts))];
    const unsigned *replicas = replica_counts[take_choice(&choices, COUNT_OF(replica_counts))];
    const char *lag_timeout = lag_timeouts[take_choice(&choices, COUNT_OF(lag_timeouts))];
    const char *replace_after = replace_times[take_choice(&choices, COUNT_OF(replace_times))];
    const char *strategy = strategy_settings[take_choice(&choices, 2)];
    unsigned writes = write_counts[take_choice(&choices, COUNT_OF(write_counts))];
    bool verifies = take_choice(&choices, 2) == 0;
    story->min_replicas = replicas[1];
    story->retains = take_choice(&choices, 4) == 0;
    story->sim = sim_create_cluster(
        seed, servers,
        "pipeline.peer_timeout=2s pipeline.reconnect_timeout=forever cluster.replicas=%u "
        "cluster.min_replicas=%u cluster.lag_timeout=%s cluster.replace_after=%s %s "
        "broker.concurrent_writes=%u pipeline.verify_checksums=%s%s",
        replicas[0], replicas[1], lag_timeout, replace_after, strategy, writes,
        verifies ? "true" : "false",
        story->retains ? " broker.retention.bytes=200KiB broker.retention.wait_for_receivers=true"
                       : "");
}

void story_begin(struct story *story, uint64_t seed)
{
    *story = (struct story){ 0 };
    memset(finished, false, sizeof(finished));
    create_cluster(story, seed);
    struct sim *sim = story->sim;
    sim->has_key = sim_random(sim, 4) == 0;
    sim->rail_count = (unsigned)PICK(sim, 1, 1, 1, 2);
    sim_allow_maps(sim_random(sim, 5) == 0);
    for (unsigned i = 0; i < sim->server_count; i++)
        sim->servers[i].core_count = (unsigned)PICK(sim, 1, 1, 2);
    story->pipeline_count = (unsigned)PICK(sim, 1, 1, 2, PIPELINES_MAX);
    for (unsigned i = 0; i < story->pipeline_count; i++)
        set_up_pipeline(story, &story->pipelines[i], i);
    story->scratch = sim_stream_named(sim, "scratch");
    if (sim_random(sim, 4) == 0)
        story_start_brokers(story);
    else
        sim_start_brokers(sim);
    story_start_clients(story);
    if (sim_random(sim, 3) == 0)
        story_send_scratch(story);
}

static bool has_failed(const struct sim_node *node)
{
    return node->is_done && !node->is_stopped && node->exit_status != 0;
}

/* One failure is enough, since the others may wait for that client for ever. */
bool story_is_over(const struct story *story)
{
    bool is_over = !sim_is_alive(story->scratch->sender);
    for (const struct pipeline *pipeline = story->pipelines;
         pipeline < story->pipelines + story->pipeline_count; pipeline++) {
        for (unsigned i = 0; i <= pipeline->receiver_count; i++) {
            const struct sim_node *node = i == 0 ? pipeline->sender : pipeline->receivers[i - 1];
            if (has_failed(node))
                sim_fail(story->sim, "node %td has failed", node - story->sim->nodes);
            is_over &= node->is_done;
        }
    }
    for (unsigned i = 0; i < story->sim->server_count; i++)
        is_over &= !story->sim->servers[i].broker->is_stopped;
    return is_over;
}

static void check_group(const struct pipeline *pipeline)
{
    const struct sim_node *member = pipeline->receivers[RECEIVER_COUNT];
    for (uint64_t position = 0; position < pipeline->stream->promise.position; position++)
        if (!finished_of(member)[position])
            sim_fail(member->sim, "no member has finished position %" PRIu64 " of %s", position,
                     pipeline->stream->name);
}

static void check_pipeline(const struct story *story, const struct pipeline *pipeline)
{
    struct sim_node *sender = pipeline->sender;
    if (pipeline->has_pipe &&
        sim_counter(sender, COUNTER_bytes_acknowledged) != sender->conf.pipeline.total_data_bytes)
        sim_fail(sender->sim, "the sender's bytes_acknowledged is not the size of its input");
    for (unsigned i = 0; i < pipeline->receiver_count; i++)
        sim_finish_stream(sender, pipeline->receivers[i]);
    if (pipeline->receiver_count > RECEIVER_COUNT)
        check_group(pipeline);
    if (story->has_lost) {
        struct sim_node *reader = start_receiver(
            story, pipeline, "receiver.name=late receiver.from=oldest receiver.output=pipe");
        reader->payload_delay_ns = 0;
        sim_expect_exit(reader, 0);
    }
}

void story_check_outcome(struct story *story)
{
    for (unsigned i = 0; i < story->pipeline_count; i++)
        check_pipeline(story, &story->pipelines[i]);
}
