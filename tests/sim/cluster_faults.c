/*
 * These are the faults of a cluster's random story. Any of them may come on top of any other. Only
 * those that destroy something for good are rationed, to what the manual says is survived.
 */
#include "cluster/keys.h"
#include "sim/cluster_story.h"

/* Mostly one that matters. */
static struct sim_server *pick_server(const struct story *story)
{
    struct sim *sim = story->sim;
    const struct sim_stream *stream =
        story->pipelines[sim_random(sim, story->pipeline_count)].stream;
    struct sim_server *server = sim_replica(stream, (unsigned)PICK(sim, 0, 0, 1, 2, REPLICAS_MAX));
    return server != NULL ? server : story_pick_server(story);
}

/* A pipe cannot be read again. */
static struct sim_node *pick_client(const struct story *story, bool must_be_replaceable)
{
    const struct pipeline *pipeline =
        &story->pipelines[sim_random(story->sim, story->pipeline_count)];
    uint64_t index = sim_random(story->sim, pipeline->receiver_count +
                                                (!must_be_replaceable || !pipeline->has_pipe));
    return index < pipeline->receiver_count ? pipeline->receivers[index] : pipeline->sender;
}

static enum sim_crash pick_crash(struct sim *sim)
{
    return sim_random(sim, 2) == 0 ? CRASH_KILL : CRASH_POWER_CUT;
}

static void crash(struct sim_node *node, enum sim_crash how)
{
    if (sim_is_alive(node))
        sim_crash(node, how);
}

static void crash_a_broker(struct story *story)
{
    struct sim_node *broker = pick_server(story)->broker;
    crash(broker, pick_crash(story->sim));
}

static void crash_within_a_call(struct story *story)
{
    struct sim_disk *disk = &pick_server(story)->disk;
    disk->fatal_call = disk->call_count + 1 + sim_random(story->sim, 24);
    disk->fatal_crash = pick_crash(story->sim);
}

static void cut_all_power(struct story *story)
{
    for (unsigned i = 0; i < story->sim->server_count; i++)
        crash(story->sim->servers[i].broker, CRASH_POWER_CUT);
}

static void stop_a_broker(struct story *story)
{
    sim_signal(pick_server(story)->broker);
}

static void end_a_client(struct story *story)
{
    struct sim_node *client = pick_client(story, true);
    if (sim_random(story->sim, 3) == 0)
        sim_signal(client);
    else
        crash(client, pick_crash(story->sim));
}

static void pause_one(struct story *story)
{
    struct sim *sim = story->sim;
    struct sim_node *node =
        sim_random(sim, 4) == 0 ? pick_client(story, false) : pick_server(story)->broker;
    if (!sim_is_alive(node))
        return;
    if (node->core_count > 1 && sim_random(sim, 3) == 0)
        node->cores[sim_random(sim, node->core_count)].is_paused = true;
    else
        node->holds |= sim_random(sim, 2) == 0 ? HOLD_ALL : 1U << sim_random(sim, HOLD_KIND_COUNT);
    sim_note(sim, "node %td is paused, with holds %#x", node - sim->nodes, node->holds);
}

static void wake_all(struct story *story)
{
    struct sim *sim = story->sim;
    sim_note(sim, "no node is paused");
    for (struct sim_node *node = sim->nodes; node < sim->nodes + sim->node_count; node++) {
        node->holds = HOLD_NOTHING;
        for (unsigned i = 0; i < node->core_count; i++)
            node->cores[i].is_paused = false;
    }
}

static void cut_a_link(struct story *story)
{
    sim_note(story->sim, "a link is cut");
    sim_cut_any_link(story->sim);
}

static void cut_a_rail(struct story *story)
{
    struct sim *sim = story->sim;
    unsigned rail = (unsigned)sim_random(sim, sim->rail_count);
    sim_note(sim, "rail %u is cut", rail);
    sim_cut_rail(sim, rail);
}

/* A server from everything, from etcd, from the other servers, or with and from any places. */
static void partition(struct story *story)
{
    struct sim *sim = story->sim;
    unsigned these = sim_place_of(pick_server(story));
    unsigned some = (unsigned)sim_random(sim, PLACE_ALL + 1);
    unsigned one = 1U << sim_random(sim, PLACE_COUNT);
    unsigned those =
        (unsigned)PICK(sim, PLACE_ALL, PLACE_ALL, PLACE_ETCD, PLACE_SERVERS, some, one);
    if (sim_random(sim, 3) == 0)
        these |= (unsigned)sim_random(sim, PLACE_ALL + 1);
    sim_partition(sim, these, those & ~these);
}

static void mend_network(struct story *story)
{
    for (unsigned i = 0; i < story->sim->rail_count; i++)
        story->sim->rails[i].is_down = false;
    sim_heal(story->sim);
}

/* A primary that returns like this learns only from its followers that it is one no more. */
static void mend_all_but_etcd(struct story *story)
{
    struct sim *sim = story->sim;
    unsigned parted = sim->cut_off[__builtin_ctz(PLACE_ETCD)];
    mend_network(story);
    sim_partition(sim, PLACE_ETCD, parted);
}

static void isolate_for_a_while(struct story *story)
{
    sim_isolate(story->sim, sim_place_of(pick_server(story)));
    sim_run_for(story->sim, 2 * SECOND + sim_random(story->sim, 3 * SECOND));
    mend_all_but_etcd(story);
}

static void stop_etcd(struct story *story)
{
    sim_etcd_set_state(story->sim, sim_random(story->sim, 2) == 0 ? ETCD_DOWN : ETCD_SILENT);
}

static void trouble_etcd(struct story *story)
{
    struct sim *sim = story->sim;
    struct sim_etcd *etcd = sim->etcd;
    uint64_t kind = sim_random(sim, 4);
    sim_note(sim, "etcd has trouble of kind %" PRIu64, kind);
    if (kind == 0)
        etcd->trouble_one_in = PICK(sim, 3, 10);
    else if (kind == 1)
        etcd->swap_delay_ns = PICK(sim, 20 * MILLISECOND, SECOND, 4 * SECOND, 8 * SECOND);
    else if (kind == 2)
        etcd->loses_answers = true;
    else
        etcd->watch_held_until_ns[pick_server(story) - sim->servers] = sim->now_ns + 20 * SECOND;
    if (sim_random(sim, 4) == 0)
        sim_etcd_compact(sim);
}

static void mend_etcd(struct story *story)
{
    struct sim_etcd *etcd = story->sim->etcd;
    etcd->trouble_one_in = etcd->swap_delay_ns = 0;
    etcd->loses_answers = false;
    memset(etcd->watch_held_until_ns, 0, sizeof(etcd->watch_held_until_ns));
    sim_etcd_set_state(story->sim, ETCD_UP);
}

/* A log that has failed stays so until its broker is started again. */
static void fail_a_disk(struct story *story)
{
    struct sim *sim = story->sim;
    struct sim_server *server = pick_server(story);
    struct sim_disk *disk = &server->disk;
    uint64_t *const faults[] = { &disk->failing_write, &disk->failing_sync, &disk->failing_call };
    const uint64_t counts[] = { disk->write_count, disk->sync_count, disk->call_count };
    uint64_t kind = sim_random(sim, COUNT_OF(faults));
    sim_note(sim, "the disk of b%td is about to fail", server - sim->servers);
    disk->was_troubled = true;
    *faults[kind] = counts[kind] + 1 + sim_random(sim, 4);
    sim_run_for(sim, PICK(sim, 3 * MILLISECOND, SECOND));
    *faults[kind] = 0;
    if (sim_random(sim, 2) == 0)
        sim_signal(server->broker);
    else
        crash(server->broker, pick_crash(sim));
}

static void fill_a_disk(struct story *story)
{
    struct sim *sim = story->sim;
    struct sim_server *server = pick_server(story);
    sim_note(sim, "the disk of b%td is nearly full", server - sim->servers);
    server->disk.refuses_writes = sim_random(sim, 3) == 0;
    server->disk.capacity_bytes = sim_disk_used_bytes(&server->disk) + sim_random(sim, 100 * KIB);
}

static void make_room(struct story *story)
{
    for (unsigned i = 0; i < story->sim->server_count; i++) {
        story->sim->servers[i].disk.refuses_writes = false;
        story->sim->servers[i].disk.capacity_bytes = UINT64_MAX;
    }
}

/*
 * Counts a stream's replicas that are erased or damaged. One that is not in sync counts too, since
 * a change of the record may be on its way; and so may the first record of a stream that has none.
 */
static unsigned count_losses(const struct story *story, struct sim_stream *stream)
{
    unsigned count = 0;
    if (!stream_record_is_live(&stream->promise.record))
        return story->has_lost ? REPLICAS_MAX : 0;
    for (unsigned i = 0; i < stream->promise.record.count; i++) {
        const struct sim_server *server = sim_replica(stream, i);
        count += server == NULL || sim_log_of(stream, server)->is_damaged;
    }
    return count;
}

/* What is acknowledged is on cluster.min_replicas disks, of which one has to stay. */
static bool may_lose_copy(const struct story *story, struct sim_stream *stream)
{
    const struct sim_promise *promise = &stream->promise;
    if (stream == story->scratch && stream->sender == NULL)
        return true;
    return count_losses(story, stream) + 1 < story->min_replicas && !promise->is_inherited &&
           stream_record_equal(&promise->record, &promise->stored);
}

static void erase_a_disk(struct story *story)
{
    /* The manual says not to start a new broker while etcd is empty. */
    if (sim_etcd_get(story->sim, KEY_OF_ID) == NULL)
        return;
    for (unsigned i = 0; i < story->sim->stream_count; i++)
        if (!may_lose_copy(story, &story->sim->streams[i]))
            return;
    story->has_lost = true;
    sim_erase_disk(pick_server(story));
}

/* No replica reads its log back by itself, so only what a start checks is sure to be noticed. */
static void damage_a_copy(struct story *story)
{
    struct sim *sim = story->sim;
    struct sim_server *server = pick_server(story);
    struct sim_log *log =
        sim_log_of(story->pipelines[sim_random(sim, story->pipeline_count)].stream, server);
    enum sim_damage damage = (enum sim_damage)sim_random(sim, DAMAGE_COUNT);
    if (!may_lose_copy(story, log->stream))
        return;
    if (sim_random(sim, 4) != 0)
        crash(server->broker, pick_crash(sim));
    if (!sim_log_damage(log, damage))
        return;
    story->has_lost = true;
    if (sim_is_alive(server->broker))
        story->robbed[server - sim->servers] = server->broker;
    log->may_stay_damaged |= sim_is_alive(server->broker) || damage == DAMAGE_FLIP_RECORD ||
                             damage == DAMAGE_CUT_SEGMENT;
}

static bool has_etcd_every_record(const struct sim *sim)
{
    for (const struct sim_stream *stream = sim->streams; stream < sim->streams + sim->stream_count;
         stream++)
        if (sim_awaits_record(stream))
            return false;
    return true;
}

static bool has_any_loss(const struct story *story)
{
    for (unsigned i = 0; i < story->sim->stream_count; i++)
        if (stream_record_is_live(&story->sim->streams[i].promise.record) &&
            count_losses(story, &story->sim->streams[i]) > 0)
            return true;
    return false;
}

/* One that has not would found another cluster in an empty etcd. */
static bool have_all_joined(const struct sim *sim)
{
    for (unsigned i = 0; i < sim->server_count; i++)
        if (sim->servers[i].disk.cluster_id == 0)
            return false;
    return true;
}

/* As the manual says: with every broker running, and none stopped until the records are back. */
static void restore_with_care(struct story *story, bool bumps_revision)
{
    struct sim *sim = story->sim;
    story_mend_all(story);
    for (unsigned i = 0; i < sim->server_count; i++)
        if (sim->servers[i].broker->is_stopped)
            sim_run_until_done(sim, sim->servers[i].broker);
    sim_start_brokers(sim);
    sim_run_for(sim, SECOND);
    sim_etcd_restore(sim, story->backup, bumps_revision);
    for (unsigned tenths = 0; !has_etcd_every_record(sim); tenths++) {
        if (tenths == 600)
            sim_fail(sim, "a record is not written back");
        sim_run_for(sim, 100 * MILLISECOND);
    }
}

/* Where any two sets of replicas overlap, one that knows better is met whatever else goes wrong. */
static void restore_etcd(struct story *story)
{
    struct sim *sim = story->sim;
    bool bumps_revision = sim_random(sim, 2) == 0;
    if (has_any_loss(story))
        return;
    if (2 * story->min_replicas > sim->server_count && !story->has_lost &&
        story->scratch->sender == NULL && have_all_joined(sim))
        sim_etcd_restore(sim, story->backup, bumps_revision);
    else
        restore_with_care(story, bumps_revision);
    story->has_restored = true;
}

/* One at a time, and only if the others are enough. */
static void drain(struct story *story)
{
    struct sim *sim = story->sim;
    struct sim_server *server = pick_server(story);
    for (unsigned i = 0; i < sim->server_count; i++)
        if (sim_is_draining(&sim->servers[i]))
            sim_set_draining(&sim->servers[i], false);
    if (sim->server_count > story->min_replicas && sim_random(sim, 4) != 0)
        sim_set_draining(server, true);
}

/* Whether a request is granted does not matter. The promises hold either way. */
static void ask_something(struct story *story)
{
    struct sim *sim = story->sim;
    struct sim_server *server = story_pick_server(story);
    const struct sim_stream *stream =
        story->pipelines[sim_random(sim, story->pipeline_count)].stream;
    enum request request =
        (enum request)PICK(sim, REQUEST_STAT, REQUEST_FORGET, REQUEST_END, REQUEST_ABORT,
                           REQUEST_DELETE, REQUEST_DELETE, REQUEST_PROMOTE);
    if (request == REQUEST_STAT || request == REQUEST_FORGET)
        sim_start_request(server, request, stream, request == REQUEST_FORGET ? "nobody" : "");
    else if (story->scratch->sender != NULL)
        sim_start_request(server, request, story->scratch,
                          request == REQUEST_PROMOTE ? server->broker->conf.broker.name : "");
    if (sim_random(sim, 2) == 0 && !story->has_restored)
        story_send_scratch(story);
}

void story_add_fault(struct story *story)
{
    static void (*const faults[])(struct story * story) = {
        crash_a_broker, crash_a_broker, crash_a_broker,      crash_within_a_call, cut_all_power,
        stop_a_broker,  end_a_client,   pause_one,           pause_one,           cut_a_link,
        cut_a_rail,     partition,      partition,           partition,           stop_etcd,
        trouble_etcd,   trouble_etcd,   fail_a_disk,         fill_a_disk,         erase_a_disk,
        erase_a_disk,   damage_a_copy,  damage_a_copy,       restore_etcd,        drain,
        ask_something,  ask_something,  isolate_for_a_while,
    };
    if (sim_random(story->sim, 4) == 0)
        story->backup = sim_etcd_back_up(story->sim);
    faults[sim_random(story->sim, COUNT_OF(faults))](story);
}

static void (*const mends[])(struct story *story) = {
    wake_all, mend_network, mend_etcd, make_room, story_start_brokers, story_start_clients,
};

void story_mend_some(struct story *story)
{
    for (size_t i = 0; i < COUNT_OF(mends); i++)
        if (sim_random(story->sim, 2) == 0)
            mends[i](story);
}

void story_mend_all(struct story *story)
{
    for (unsigned i = 0; i < story->sim->server_count; i++)
        story->sim->servers[i].disk.fatal_call = 0;
    for (size_t i = 0; i < COUNT_OF(mends); i++)
        mends[i](story);
}
