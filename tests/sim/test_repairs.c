/* In a cluster, damage is repaired from another replica, and a group's asides outlast a failover.
 */
#include "base/moment.h"
#include "sim/cluster.h"
#include "sim/disk.h"
#include "sim/stories.h"
#include "store/scan.h"

#define MESSAGE_COUNT 120
#define MESSAGE_BYTES UINT64_C(3000)
#define BROADCAST_EVERY 25
#define NONE UINT64_MAX
#define FOLDER SIM_LOG_DIR "/default/"
#define RETAINS "broker.retention.bytes=64KiB broker.retention.wait_for_receivers=true"

static struct {
    struct sim *sim;
    struct sim_stream *stream;
    struct sim_server *replicas[3]; /* as they were at first */
    uint64_t poison;                /* the position that kills the member which gets it */
    uint64_t hang;                  /* and one at which it hangs */
    unsigned finished[MESSAGE_COUNT];
    uint64_t last_broadcasts[SIM_NODES_MAX];
} story;

static void begin(uint64_t seed, unsigned server_count, const char *settings)
{
    memset(&story, 0, sizeof(story));
    memset(story.last_broadcasts, 0xff, sizeof(story.last_broadcasts));
    story.poison = story.hang = NONE;
    story.sim = sim_create_cluster(
        seed, server_count,
        "sender_to_broker.message_size=%" PRIu64 " pipeline.total_data_bytes=%" PRIu64
        " broker.segment_size=64KiB pipeline.reconnect_timeout=forever %s",
        MESSAGE_BYTES, MESSAGE_COUNT * MESSAGE_BYTES, settings);
    story.stream = sim_stream_named(story.sim, "default");
    sim_start_brokers(story.sim);
    sim_run_for(story.sim, SECOND); /* so that each knows all to be up, and the stream gets all */
}

static void note_replicas(void)
{
    for (unsigned i = 0; i < COUNT_OF(story.replicas); i++)
        story.replicas[i] = sim_replica(story.stream, i);
}

static void send_all(uint64_t broadcast_every)
{
    struct sim_node *sender = sim_start(story.sim, SIM_SENDER, "");
    sender->broadcast_every = broadcast_every;
    sim_expect_exit(sender, 0);
    sim_run_for(story.sim, 2 * SECOND);
    note_replicas();
}

static void begin_with_log(uint64_t seed, unsigned server_count, const char *settings)
{
    char text[256];
    begin(seed, server_count,
          text_format(text, sizeof(text), "sender_to_broker.messages_per_batch=%u %s",
                      seed % 2 == 0 ? 2 : 12, settings));
    send_all(0);
}

static struct sim_file *find_file(struct sim_server *server, const char *path)
{
    struct sim_mount mount;
    sim_mount_init(&mount, &server->disk, NULL);
    return sim_look_up(&mount, path);
}

/* Gives the file of the record that holds a position, and where in it that record's payload is. */
static struct sim_file *locate(struct sim_server *server, uint64_t position, uint64_t *offset)
{
    struct sim_mount mount;
    struct folder folder;
    struct scan scan;
    struct error err;
    uint64_t sound = 0;
    sim_mount_init(&mount, &server->disk, NULL);
    check_ok(folder_init(&folder, &mount.disk, SIM_LOG_DIR, "default", &err), &err);
    check_ok(scan_open(&scan, &folder, &err), &err);
    check_ok(scan_find(&scan, position, &sound, &err), &err);
    assert_in_range(position, scan.batch.mark.position, scan.batch.end.position - 1);
    *offset = scan.window_offset + scan.batch.extents[0].offset;
    const struct file_path path = folder_segment_path(&folder, scan.newest.address.segment);
    scan_close(&scan);
    return find_file(server, path.text);
}

static void flip(struct sim_file *file, uint64_t offset)
{
    file->live.data[offset] ^= 1;
    sim_persist(file, file->live.data, file->live.bytes);
}

static void damage(struct sim_server *server, uint64_t position)
{
    uint64_t offset = 0;
    struct sim_file *file = locate(server, position, &offset);
    sim_log_of(story.stream, server)->is_damaged = true;
    flip(file, offset);
}

static void remove_segment(struct sim_server *server, uint64_t position)
{
    uint64_t offset = 0;
    struct sim_file *file = locate(server, position, &offset);
    sim_log_of(story.stream, server)->is_damaged = true;
    file->path[0] = '\0';
    sim_persist_name(file);
}

static bool is_sound(struct sim_server *server)
{
    return sim_log_catch_up(sim_log_of(story.stream, server)).fault == NULL;
}

static struct sim_node *read_all(int exit_status)
{
    struct sim_node *receiver = sim_start(story.sim, SIM_RECEIVER, "receiver.from=start");
    sim_expect_exit(receiver, exit_status);
    return receiver;
}

static void lose(struct sim_server *server)
{
    sim_crash(server->broker, CRASH_KILL);
    sim_run_until_done(story.sim, server->broker);
}

static void end_whole(void)
{
    sim_run_until_whole(story.sim);
    sim_destroy(story.sim);
}

static void unnoticed_story(uint64_t seed)
{
    begin_with_log(seed, 3, "pipeline.reconnect_timeout=0");
    damage(story.replicas[0], 30);
    remove_segment(story.replicas[0], 70);
    damage(story.replicas[1], 30);
    read_all(0);
    assert_ptr_equal(sim_primary(story.stream), story.replicas[0]);
    assert_true(sim_has_said(story.replicas[0]->broker, "from another replica"));
    assert_true(is_sound(story.replicas[0]));
    assert_int_equal(sim_ask(story.replicas[0], REQUEST_STAT, story.stream, "").status.damage.end,
                     0);
    sim_log_of(story.stream, story.replicas[1])->may_stay_damaged = true; /* if it was not asked */
    end_whole();
}

static void a_receiver_keeps_its_link_while_the_primary_is_repaired(void **state)
{
    run_seeds(4, unnoticed_story);
}

static struct sim_file *make_unreadable(struct sim_server *server, uint64_t position)
{
    uint64_t offset = 0;
    struct sim_file *file = locate(server, position, &offset);
    file->bad_byte = offset + 1;
    return file;
}

static void what_the_disk_cannot_read_is_replaced(void **state)
{
    for (uint64_t seed = 0; seed < 6; seed++) {
        begin_with_log(seed, 3, "pipeline.reconnect_timeout=0");
        const struct sim_file *file = make_unreadable(story.replicas[0], 14 + 5 * seed);
        read_all(0);
        assert_string_equal(file->path, "");
        assert_ptr_equal(sim_primary(story.stream), story.replicas[0]);
        end_whole();
    }
}

static void what_the_disk_cannot_read_is_kept_if_no_other_replica_has_it(void **state)
{
    begin_with_log(0, 2, "cluster.replicas=2");
    struct sim_file *file = make_unreadable(story.replicas[0], 30);
    damage(story.replicas[1], 30);
    struct sim_node *receiver = sim_start(story.sim, SIM_RECEIVER, "");
    sim_run_for(story.sim, 5 * SECOND);
    assert_false(receiver->is_done);
    assert_true(is_sound(story.replicas[0]));
    file->bad_byte = 0;
    sim_expect_exit(receiver, 0);
    end_whole();
}

static void crossed_story(uint64_t seed)
{
    begin_with_log(seed, 2, "cluster.replicas=2");
    sim_stop(story.replicas[1]->broker);
    damage(story.replicas[0], 30);
    remove_segment(story.replicas[1], 70);
    sim_start_brokers(story.sim);
    read_all(0);
    end_whole();
}

static void two_replicas_that_are_damaged_in_different_segments_repair_each_other(void **state)
{
    run_seeds(4, crossed_story);
}

static void a_follower_that_finds_damage_at_its_start_is_repaired_with_no_client(void **state)
{
    for (uint64_t seed = 0; seed < 4; seed++) {
        begin_with_log(seed, 3, "");
        sim_stop(story.replicas[1]->broker);
        /* Only the third replica has this, and the follower can get it only through the primary. */
        damage(story.replicas[0], seed < 2 ? 50 : MESSAGE_COUNT - 1);
        remove_segment(story.replicas[1], seed < 2 ? 50 : MESSAGE_COUNT - 1);
        sim_start_brokers(story.sim);
        end_whole();
    }
}

static void a_new_follower_gets_what_is_damaged_on_the_primary(void **state)
{
    for (uint64_t seed = 0; seed < 4; seed++) {
        begin_with_log(seed, 3, "");
        damage(story.replicas[0], 10);
        damage(story.replicas[0], 100);
        sim_erase_disk(story.replicas[1]);
        sim_run_until_done(story.sim, story.replicas[1]->broker);
        sim_start_brokers(story.sim);
        end_whole();
    }
}

static void a_receiver_waits_for_the_only_replica_that_has_a_record(void **state)
{
    begin_with_log(0, 3, "");
    sim_stop(story.replicas[2]->broker);
    damage(story.replicas[0], 50);
    damage(story.replicas[1], 50);
    struct sim_node *receiver = sim_start(story.sim, SIM_RECEIVER, "");
    sim_run_for(story.sim, 30 * SECOND);
    assert_false(receiver->is_done);
    assert_true(sim_has_said(receiver, "waits to be repaired from another replica"));
    sim_start_brokers(story.sim);
    sim_expect_exit(receiver, 0);
    end_whole();
}

static void what_no_replica_has_is_reported_as_lost(void **state)
{
    begin_with_log(0, 3, "");
    for (unsigned i = 0; i < 3; i++)
        damage(story.replicas[i], 50);
    damage(story.replicas[0], 52);
    assert_true(sim_has_said(read_all(1), "positions 50 to 51 are lost"));
    sim_expect_exit(sim_start(story.sim, SIM_RECEIVER, "receiver.from=52"), 0);
    sim_destroy(story.sim);
}

static void a_primary_without_room_for_a_repair_hands_over(void **state)
{
    begin_with_log(0, 3, "");
    struct sim_disk *disk = &story.replicas[0]->disk;
    damage(story.replicas[0], 50);
    disk->capacity_bytes = sim_disk_used_bytes(disk);
    read_all(0);
    assert_ptr_not_equal(sim_primary(story.stream), story.replicas[0]);
    disk->capacity_bytes = UINT64_MAX;
    sim_ask(story.replicas[0], REQUEST_STAT, story.stream, "");
    end_whole();
}

/* The damage lies in the segment that is being written, and the sender must not hear of it. */
static void live_story(uint64_t seed)
{
    begin(seed, 3, "sender_to_broker.messages_per_batch=2 broker.segment_size=1MiB");
    struct sim_node *sender = sim_start(story.sim, SIM_SENDER, "");
    sender->payload_delay_ns = 5 * MILLISECOND;
    sim_run_until_promised(story.stream, 40);
    note_replicas();
    damage(story.replicas[0], 2);
    sender->holds = seed % 2 == 0 ? HOLD_INPUT : HOLD_NOTHING;
    struct sim_node *receiver = sim_start(story.sim, SIM_RECEIVER, "");
    if (seed >= 2) {
        sim_run_steps(story.sim, sim_random(story.sim, 400));
        sim_crash(story.replicas[sim_random(story.sim, 2)]->broker, CRASH_POWER_CUT);
        sim_log_of(story.stream, story.replicas[0])->may_stay_damaged = true;
    }
    sim_run_for(story.sim, 30 * SECOND);
    if (receiver->output_bytes < 40 * MESSAGE_BYTES)
        sim_fail(story.sim, "the receiver has not got past the damage");
    sender->holds = HOLD_NOTHING;
    sim_start_brokers(story.sim);
    sim_expect_exit(sender, 0);
    sim_expect_exit(receiver, 0);
    end_whole();
}

static void a_log_is_repaired_while_it_is_written_and_brokers_crash(void **state)
{
    run_seeds(12, live_story);
}

static void on_output(struct sim_node *node, const struct batch *batch)
{
    uint64_t *last = &story.last_broadcasts[node - node->sim->nodes];
    for (uint64_t position = batch->mark.position; position < batch->end.position; position++) {
        assert_int_equal(batch->is_broadcast, position % BROADCAST_EVERY == 0);
        if (batch->is_broadcast)
            *last = position;
        else if (*last != position - position % BROADCAST_EVERY)
            sim_fail(node->sim, "position %" PRIu64 " came without its broadcast", position);
        else if (position == story.poison)
            sim_crash(node, CRASH_KILL);
        else if (position == story.hang)
            node->holds = HOLD_ALL;
        else
            story.finished[position]++;
    }
}

static struct sim_node *join(const char *settings)
{
    char text[256];
    struct sim_node *member =
        sim_start(story.sim, SIM_RECEIVER,
                  text_format(text, sizeof(text),
                              "receiver.group=workers receiver.max_attempts=1 %s", settings));
    member->on_output = on_output;
    return member;
}

/* Members come until one has seen the end. */
static void work(int exit_status)
{
    struct sim_node *member = NULL;
    do
        sim_run_until_done(story.sim, member = join(""));
    while (member->is_dead);
    assert_int_equal(member->exit_status, exit_status);
}

static void begin_group(uint64_t seed, const char *settings)
{
    char text[256];
    begin(seed, 3,
          text_format(text, sizeof(text), "sender_to_broker.messages_per_batch=1 %s", settings));
}

static void begin_with_parked(uint64_t seed)
{
    begin_group(seed, RETAINS);
    story.poison = 30;
    send_all(BROADCAST_EVERY);
    work(EXIT_INCOMPLETE);
    sim_run_for(story.sim, 2 * SECOND);
    assert_true(sim_log_survivor(sim_log_of(story.stream, story.replicas[0])).first.position > 51);
}

static void retry(void)
{
    const struct sim_answer answer =
        sim_ask(story.sim->servers, REQUEST_RETRY, story.stream, "workers");
    check_ok(answer.error.code, &answer.error);
}

static void check_all_finished(void)
{
    for (uint64_t position = 0; position < MESSAGE_COUNT; position++)
        if (position % BROADCAST_EVERY != 0 && position != story.poison &&
            story.finished[position] == 0)
            sim_fail(story.sim, "position %" PRIu64 " was neither finished nor parked", position);
}

static void replace_disk(struct sim_server *server)
{
    sim_erase_disk(server);
    sim_run_until_done(story.sim, server->broker);
    sim_start_brokers(story.sim);
    sim_run_until_whole(story.sim);
}

static void late_replica_story(uint64_t seed)
{
    begin_with_parked(seed);
    for (unsigned i = 0; i < 3; i++)
        replace_disk(story.replicas[(seed + i) % 3]);
    work(EXIT_INCOMPLETE);
    memset(story.finished, 0, sizeof(story.finished));
    story.poison = NONE;
    retry();
    lose(sim_primary(story.stream));
    work(0);
    for (uint64_t position = 0; position < MESSAGE_COUNT; position++)
        assert_int_equal(story.finished[position], position == 30);
    sim_expect_exit(join("receiver.group=late receiver.from=oldest"), 0);
    assert_int_equal(story.finished[MESSAGE_COUNT - 1], 1);
    sim_start_brokers(story.sim);
    sim_run_until_whole(story.sim);
    for (unsigned i = 0; i < 3; i++) {
        assert_null(find_file(story.replicas[i], FOLDER "parked.00000000000000000030.workers"));
        assert_null(find_file(story.replicas[i], FOLDER "retried.00000000000000000030.workers"));
    }
    sim_destroy(story.sim);
}

static void replicas_that_joined_after_retention_have_the_parked_and_the_broadcasts(void **state)
{
    run_seeds(3, late_replica_story);
}

/* Its one segment keeps all that it has copied, while the primary's retention follows it. */
static void a_new_follower_has_the_broadcast_in_force_at_its_own_start(void **state)
{
    begin_group(1, "broker.retention.bytes=256KiB");
    struct sim_node *sender = sim_start(story.sim, SIM_SENDER, "");
    sender->broadcast_every = BROADCAST_EVERY;
    sender->payload_delay_ns = 5 * MILLISECOND;
    sim_run_until_promised(story.stream, 70);
    sender->holds = HOLD_INPUT;
    note_replicas();
    struct sim_server *server = story.replicas[1];
    struct sim_log *log = sim_log_of(story.stream, server);
    sim_erase_disk(server);
    sim_run_for(story.sim, 30 * SECOND);
    server->disk.write_delay_ns = 300 * MILLISECOND;
    sim_start_at(server, SIM_BROKER, "broker.retention.bytes=1GiB broker.segment_size=1MiB");
    while (!sim_log_catch_up(log).exists)
        sim_run_for(story.sim, 10 * MILLISECOND);
    sender->holds = HOLD_NOTHING;
    sim_expect_exit(sender, 0);
    sim_run_until_whole(story.sim);
    assert_in_range(sim_log_survivor(log).first.position, 1, BROADCAST_EVERY - 1);
    assert_null(find_file(story.replicas[0], FOLDER "broadcast.00000000000000000000"));
    assert_non_null(find_file(server, FOLDER "broadcast.00000000000000000000"));
    sim_destroy(story.sim);
}

static void what_is_finished_above_the_floor_outlasts_a_failover(void **state)
{
    begin_group(1, "receiver.lease_timeout=1h");
    send_all(BROADCAST_EVERY);
    story.hang = 1;
    struct sim_node *hung = join("");
    sim_run_for(story.sim, SECOND);
    struct sim_node *other = join("");
    sim_run_for(story.sim, 3 * SECOND);
    assert_int_equal(story.finished[1], 0);
    assert_int_equal(story.finished[MESSAGE_COUNT - 1], 1);
    sim_stop(other);
    sim_run_for(story.sim, 100 * MILLISECOND);
    lose(story.replicas[0]);
    story.hang = NONE;
    sim_crash(hung, CRASH_KILL);
    work(0);
    check_all_finished();
    for (uint64_t position = MESSAGE_COUNT / 2; position < MESSAGE_COUNT; position++)
        assert_true(story.finished[position] <= 1);
    sim_destroy(story.sim);
}

static void a_forgotten_group_leaves_nothing_on_a_replica_that_was_away(void **state)
{
    begin_with_parked(1);
    assert_non_null(find_file(story.replicas[1], FOLDER "parked.00000000000000000030.workers"));
    sim_stop(story.replicas[1]->broker);
    assert_int_equal(sim_ask(story.replicas[0], REQUEST_FORGET, story.stream, "workers").error.code,
                     0);
    sim_start_brokers(story.sim);
    sim_run_until_whole(story.sim);
    for (unsigned i = 0; i < 3; i++)
        LIST_EACH(file, &story.replicas[i]->disk.files, struct sim_file, node)
            assert_null(strstr(file->path, "workers"));
    sim_destroy(story.sim);
}

static void a_damaged_aside_is_repaired(void **state)
{
    begin_with_parked(1);
    struct sim_file *parked =
        find_file(story.replicas[0], FOLDER "parked.00000000000000000030.workers");
    flip(parked, BLOCK_BYTES);
    flip(find_file(story.replicas[0], FOLDER "broadcast.00000000000000000025"), 20);
    story.poison = NONE;
    retry();
    work(0);
    assert_int_equal(story.finished[30], 1);
    assert_true(
        sim_has_said(story.replicas[0]->broker, "repaired the copy of the message at position 25"));
    end_whole();
}

static void remove_file(struct sim_server *server, const char *path)
{
    struct sim_file *file = find_file(server, path);
    file->path[0] = '\0';
    sim_persist_name(file);
}

/* Retention has taken the records, so the asides are all that is left of these messages. */
static void removed_aside_story(uint64_t seed)
{
    const char *path = seed % 2 == 0 ? FOLDER "parked.00000000000000000030.workers"
                                     : FOLDER "broadcast.00000000000000000025";
    begin_with_parked(seed);
    struct sim_server *server = story.replicas[seed / 2 % 2];
    if (seed < 4)
        sim_stop(server->broker);
    else
        lose(server);
    remove_file(server, path);
    sim_start_brokers(story.sim);
    sim_run_for(story.sim, 5 * SECOND);
    work(EXIT_INCOMPLETE);
    for (unsigned i = 0; i < 3; i++)
        assert_non_null(find_file(story.replicas[i], path));
    story.poison = NONE;
    retry();
    work(0);
    assert_int_equal(story.finished[30], 1);
    end_whole();
}

static void an_aside_that_is_removed_from_a_stopped_broker_comes_back(void **state)
{
    run_seeds(8, removed_aside_story);
}

static void the_longest_log_does_not_lead_while_it_lacks_an_aside(void **state)
{
    const char *path = FOLDER "broadcast.00000000000000000025";
    begin_group(1, "");
    struct sim_node *sender = sim_start(story.sim, SIM_SENDER, "");
    sender->broadcast_every = BROADCAST_EVERY;
    sender->payload_delay_ns = 50 * MILLISECOND;
    sim_run_until_promised(story.stream, 70);
    note_replicas();
    lose(story.replicas[1]);
    lose(story.replicas[2]);
    sim_run_for(story.sim, 500 * MILLISECOND);
    lose(story.replicas[0]);
    assert_true(sim_log_survivor(sim_log_of(story.stream, story.replicas[0])).end.position >
                sim_log_survivor(sim_log_of(story.stream, story.replicas[1])).end.position);
    remove_file(story.replicas[0], path);
    sim_start_brokers(story.sim);
    sim_expect_exit(sender, 0);
    sim_run_until_whole(story.sim);
    for (unsigned i = 0; i < 3; i++)
        assert_non_null(find_file(story.replicas[i], path));
    sim_destroy(story.sim);
}

static void removal_story(uint64_t seed)
{
    begin_with_parked(seed);
    struct sim_disk *disk = &story.replicas[seed % 2]->disk;
    story.poison = NONE;
    retry();
    disk->fatal_call = disk->call_count + 1 + seed / 2;
    disk->fatal_crash = CRASH_POWER_CUT;
    join("");
    sim_run_for(story.sim, 3 * SECOND);
    disk->fatal_call = 0;
    sim_start_brokers(story.sim);
    work(0);
    sim_run_until_whole(story.sim);
    assert_null(strstr(sim_messages(), "parked messages and broadcasts"));
    sim_destroy(story.sim);
}

static void a_power_cut_does_not_make_a_finished_aside_seem_lost(void **state)
{
    run_seeds(80, removal_story);
}

/* A follower crashes in one of its calls, and then takes over with whatever it has saved. */
static void parking_story(uint64_t seed)
{
    begin_group(seed, RETAINS);
    story.poison = PICK(story.sim, 1, 30, 90);
    send_all(BROADCAST_EVERY);
    struct sim_disk *disk = &story.replicas[1]->disk;
    disk->fatal_call = disk->call_count + 1 + seed % 60;
    disk->fatal_crash = CRASH_POWER_CUT;
    struct sim_node *members[2] = { NULL };
    for (unsigned turn = 0; turn < 100 && sim_is_alive(story.replicas[1]->broker); turn++) {
        for (size_t i = 0; i < COUNT_OF(members); i++)
            if (members[i] == NULL || members[i]->is_dead)
                (members[i] = join(""))->payload_delay_ns = 40 * MILLISECOND;
        sim_run_for(story.sim, 50 * MILLISECOND);
    }
    disk->fatal_call = 0;
    sim_erase_disk(story.replicas[0]);
    sim_run_for(story.sim, SECOND);
    sim_start_brokers(story.sim);
    work(EXIT_INCOMPLETE);
    check_all_finished();
    story.poison = NONE;
    retry();
    work(0);
    check_all_finished();
    end_whole();
}

static void no_failover_loses_a_message_that_is_being_parked(void **state)
{
    run_seeds(20, parking_story);
}

static void a_new_primary_finds_a_message_by_the_time_that_the_old_one_gave_it(void **state)
{
    char settings[128];
    begin(1, 3, "sender_to_broker.messages_per_batch=1");
    for (unsigned i = 0; i < 3; i++)
        story.sim->servers[i].disk.wall_offset_ns += 3600 * SECOND * i;
    struct sim_node *sender = sim_start(story.sim, SIM_SENDER, "");
    sender->payload_delay_ns = 10 * MILLISECOND;
    sim_expect_exit(sender, 0);
    note_replicas();
    const struct sim_times *times = &story.stream->promise.times;
    assert_true(times->items[76] < times->items[77]);
    text_format(settings, sizeof(settings), "receiver.from=%s", format_time(times->items[77]).text);
    for (unsigned i = 0; i < 3; i++) {
        replace_disk(story.replicas[i]);
        struct sim_node *receiver = sim_start(story.sim, SIM_RECEIVER, settings);
        sim_expect_exit(receiver, 0);
        assert_int_equal(receiver->sink->base, 77 * MESSAGE_BYTES);
    }
    sim_destroy(story.sim);
}

int main(int argc, char *argv[])
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_receiver_keeps_its_link_while_the_primary_is_repaired),
        cmocka_unit_test(what_the_disk_cannot_read_is_replaced),
        cmocka_unit_test(what_the_disk_cannot_read_is_kept_if_no_other_replica_has_it),
        cmocka_unit_test(two_replicas_that_are_damaged_in_different_segments_repair_each_other),
        cmocka_unit_test(a_follower_that_finds_damage_at_its_start_is_repaired_with_no_client),
        cmocka_unit_test(a_new_follower_gets_what_is_damaged_on_the_primary),
        cmocka_unit_test(a_receiver_waits_for_the_only_replica_that_has_a_record),
        cmocka_unit_test(what_no_replica_has_is_reported_as_lost),
        cmocka_unit_test(a_primary_without_room_for_a_repair_hands_over),
        cmocka_unit_test(a_log_is_repaired_while_it_is_written_and_brokers_crash),
        cmocka_unit_test(replicas_that_joined_after_retention_have_the_parked_and_the_broadcasts),
        cmocka_unit_test(a_new_follower_has_the_broadcast_in_force_at_its_own_start),
        cmocka_unit_test(what_is_finished_above_the_floor_outlasts_a_failover),
        cmocka_unit_test(a_forgotten_group_leaves_nothing_on_a_replica_that_was_away),
        cmocka_unit_test(a_damaged_aside_is_repaired),
        cmocka_unit_test(an_aside_that_is_removed_from_a_stopped_broker_comes_back),
        cmocka_unit_test(the_longest_log_does_not_lead_while_it_lacks_an_aside),
        cmocka_unit_test(a_power_cut_does_not_make_a_finished_aside_seem_lost),
        cmocka_unit_test(no_failover_loses_a_message_that_is_being_parked),
        cmocka_unit_test(a_new_primary_finds_a_message_by_the_time_that_the_old_one_gave_it),
    };
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
