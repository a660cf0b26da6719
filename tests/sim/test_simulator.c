/* Tests the simulator itself: that its servers and cores are apart, and that its check sees all. */
#include "sim/disk.h"

#define TOTAL 600001
#define SEGMENT(n) SIM_LOG_DIR "/default/000000000000000" #n ".segment"

/* Returns the sender. The receiver is the latest. */
static struct sim_node *start_stream(struct sim_server *server, const char *settings)
{
    sim_start_at(server, SIM_RECEIVER, settings);
    return sim_start_at(server, SIM_SENDER, settings);
}

static void a_paused_core_holds_up_only_its_own_stream(void **state)
{
    struct sim *sim = sim_create(1, "%s", "");
    sim->servers->core_count = 2;
    sim->after_step = sim_check_promises;
    sim_start(sim, SIM_BROKER, "")->cores[1].is_paused = true;
    struct sim_node *first = sim_start(sim, SIM_RECEIVER, "pipeline.stream=a");
    sim_run_for(sim, 100 * MILLISECOND);
    start_stream(sim->servers, "pipeline.stream=b");
    sim_run_for(sim, 100 * MILLISECOND);
    struct sim_node *held = sim->sender;
    sim_finish_stream(sim_start(sim, SIM_SENDER, "pipeline.stream=a"), first);
    assert_int_equal(sim_counter(held, COUNTER_bytes_sent), 0);
    sim->broker->cores[1].is_paused = false;
    sim_finish_stream(held, sim->receiver);
    sim_destroy(sim);
}

static void a_server_has_a_disk_and_an_address_of_its_own(void **state)
{
    struct sim *sim = sim_create(1, "%s", "");
    struct sim_server *second = sim_add_server(sim);
    sim->after_step = sim_check_promises;
    sim_start_at(second, SIM_BROKER, "");
    sim_start_pipeline(sim);
    struct sim_node *receiver = sim->receiver;
    struct sim_node *sender = sim->sender;
    start_stream(second, "pipeline.stream=other");
    while (receiver->output_bytes == 0)
        sim_run_steps(sim, 1);
    sim_crash(sim->servers->broker, CRASH_POWER_CUT);
    sim_finish_pipeline(sim);
    assert_false(sender->is_done);
    sim_start(sim, SIM_BROKER, "");
    sim_finish_stream(sender, receiver);
    assert_false(sim_log_survivor(sim_log_of(sender->stream, second)).exists);
    assert_false(sim_log_survivor(sim_stream_named(sim, "other")->logs).exists);
    sim_destroy(sim);
}

static void one_stream_does_not_pass_for_another(void **state)
{
    struct sim *sim = sim_create(1, "%s", "");
    sim_start_pipeline(sim);
    sim_finish_pipeline(sim);
    sim->streams->generator_offset = sim_stream_named(sim, "other")->generator_offset;
    check_contains(
        sim_log_catch_up(&(struct sim_log){ sim->servers, sim->streams, .promised = 0 }).fault,
        "wrong bytes");
    sim_destroy(sim);
}

/* Carries a stream through many syncs and several segments, under the check. */
static struct sim *checked_throughout(const char *settings)
{
    struct sim *sim = sim_create(1,
                                 "sender_to_broker.messages_per_batch=1 "
                                 "sender_to_broker.max_concurrent_batches=1 %s",
                                 settings);
    sim->after_step = sim_check_promises;
    sim_start_pipeline(sim);
    sim_expect_exit(sim->sender, 0);
    sim_expect_exit(sim->receiver, 0);
    sim_stop(sim->broker);
    return sim;
}

static void the_check_compares_each_byte_once(void **state)
{
    static const char *const settings[] = { "", "broker.retention.bytes=300KiB" };
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        struct sim *sim = checked_throughout(settings[i]);
        const struct survivor survivor = sim_log_check(sim->streams->logs);
        assert_int_equal(survivor.first.offset > 0, i == 1);
        assert_int_equal(sim->streams->logs->compared_bytes, TOTAL);
        sim_destroy(sim);
    }
}

static struct sim_file *file_named(struct sim *sim, const char *path)
{
    return sim_look_up(&sim->broker->cores->mount, path);
}

/* Changes the last byte before `offset` that is not padding. */
static void flip_durably(struct sim *sim, const char *path, uint64_t offset)
{
    struct sim_file *file = file_named(sim, path);
    while (file->live.data[--offset] == 0)
        continue;
    sim_disk_flip_bit(sim, path, offset);
    sim_persist(file, file->live.data, file->live.bytes);
}

static void flip_an_old_byte(struct sim *sim)
{
    flip_durably(sim, SEGMENT(1), 20000);
}

static void flip_the_last_byte(struct sim *sim)
{
    const struct log_address end = sim->streams->logs->checkpoint.address;
    char path[SIM_PATH_BYTES];
    text_format(path, sizeof(path), SIM_LOG_DIR "/default/%016" PRIx64 ".segment", end.segment);
    flip_durably(sim, path, end.offset);
}

static void remove_a_segment(struct sim *sim)
{
    sim_disk_steal(sim, SEGMENT(1), TAMPER_REMOVE);
}

static void empty_a_segment(struct sim *sim)
{
    sim_disk_steal(sim, SEGMENT(1), TAMPER_EMPTY);
}

static void rewrite_superblock(struct sim *sim, void (*change)(struct superblock *superblock))
{
    struct sim_file *file = file_named(sim, SIM_LOG_DIR "/default/superblock");
    for (unsigned copy = 0; copy < 2; copy++) {
        struct superblock *superblock = (void *)(file->live.data + copy * SUPERBLOCK_BYTES);
        change(superblock);
        superblock_seal(superblock);
    }
    sim_persist(file, file->live.data, file->live.bytes);
}

static void skip_a_segment(struct superblock *superblock)
{
    superblock->first_sequence++;
}

static void change_salt(struct superblock *superblock)
{
    superblock->salt++;
}

static void expire_without_moving_the_start(struct sim *sim)
{
    rewrite_superblock(sim, skip_a_segment);
}

static void take_another_salt(struct sim *sim)
{
    rewrite_superblock(sim, change_salt);
}

static void the_check_sees_harm_to_what_it_has_already_read(void **state)
{
    static void (*const harms[])(struct sim * sim) = {
        flip_an_old_byte, flip_the_last_byte, remove_a_segment,
        empty_a_segment,  take_another_salt,  expire_without_moving_the_start,
    };
    for (size_t i = 0; i < COUNT_OF(harms); i++) {
        struct sim *sim = checked_throughout("");
        assert_int_equal(sim_log_check(sim->streams->logs).end.offset, TOTAL);
        harms[i](sim);
        check_contains(sim_log_catch_up(sim->streams->logs).fault, "damaged");
        sim_destroy(sim);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_paused_core_holds_up_only_its_own_stream),
        cmocka_unit_test(a_server_has_a_disk_and_an_address_of_its_own),
        cmocka_unit_test(one_stream_does_not_pass_for_another),
        cmocka_unit_test(the_check_compares_each_byte_once),
        cmocka_unit_test(the_check_sees_harm_to_what_it_has_already_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
