/* The flag for envelopes stays with its messages, and a log says that it has them before it does.
 */
#include "brokerd/feed/sizing.h"
#include "sim/disk.h"
#include "sim/stories.h"
#include "store/reader.h"

#define BATCH_BYTES (4 * 6400UL)
#define SETTINGS "sender_to_broker.message_size=6400 pipeline.total_data_bytes=256000 "

static const struct span middle = { 3 * BATCH_BYTES, 6 * BATCH_BYTES };

static void check_flag(struct sim_node *node, const struct batch *batch)
{
    assert_int_equal(batch->has_envelopes,
                     batch->mark.offset >= middle.first && batch->mark.offset < middle.end);
    assert_int_equal(batch->has_envelopes,
                     batch->end.offset > middle.first && batch->end.offset <= middle.end);
    assert_false(batch->mark.offset < middle.first && batch->end.offset > middle.end);
}

static struct sim *start_mixed(uint64_t seed, const char *settings)
{
    struct sim *sim = sim_create(seed, SETTINGS "broker_to_receiver.messages_per_batch=%d %s",
                                 seed % 2 == 0 ? 3 : 40, settings);
    sim_start_pipeline(sim);
    sim->sender->enveloped = middle;
    sim->receiver->on_output = check_flag;
    return sim;
}

static void read_back(struct sim *sim)
{
    sim_start(sim, SIM_RECEIVER, "receiver.name=late")->on_output = check_flag;
    sim_expect_exit(sim->receiver, 0);
}

static void no_batch_mixes_flagged_and_plain_messages(void **state)
{
    for (unsigned i = 0; i < 4 * STRATEGY_COUNT; i++) {
        struct sim *sim = start_mixed(i, strategy_settings[i / 4]);
        sim_finish_pipeline(sim);
        if (i / 4 != NO_LOG)
            read_back(sim);
        sim_destroy(sim);
    }
}

/* How many copies of the superblock would stop a reader of format 1, even after a power cut. */
static unsigned count_guarding_copies(struct sim *sim)
{
    unsigned count = 0;
    LIST_EACH(file, &sim->disk->files, struct sim_file, node)
        for (unsigned i = 0; i < 2 && strcmp(file->path, "weir-log/default/superblock") == 0; i++)
            count +=
                file->durable.data[i * SUPERBLOCK_BYTES + offsetof(struct superblock, version)] !=
                LOG_FORMAT_PLAIN;
    return count;
}

static bool has_enveloped_record(const struct contents *contents)
{
    struct record_header header;
    for (uint64_t at = 0; at + sizeof(header) <= contents->bytes; at += record_bytes(&header)) {
        memcpy(&header, contents->data + at, sizeof(header));
        if (header.magic != RECORD_MAGIC || header.kind == RECORD_ENVELOPES)
            return header.magic == RECORD_MAGIC;
    }
    return false;
}

static void check_guarded(struct sim *sim)
{
    LIST_EACH(file, &sim->disk->files, struct sim_file, node)
        if (has_enveloped_record(&file->live) && count_guarding_copies(sim) < 2)
            sim_fail(sim, "%s has envelopes before the superblock says so", file->path);
}

static void both_superblocks_change_before_the_first_envelope(void **state)
{
    for (uint64_t steps = 0;; steps += 2) {
        struct sim *sim = start_mixed(steps, "");
        sim->after_step = check_guarded;
        sim->job_delay_ns = steps % 4 == 0 ? MILLISECOND : 0;
        for (uint64_t i = 0; i < steps && !sim->sender->is_done; i++)
            sim_run_steps(sim, 1);
        bool was_done = sim->sender->is_done;
        sim_crash(sim->broker, CRASH_POWER_CUT);
        sim_start(sim, SIM_BROKER, "");
        sim_finish_pipeline(sim);
        assert_int_equal(count_guarding_copies(sim), 2);
        read_back(sim);
        sim_destroy(sim);
        if (was_done)
            return;
    }
}

static void a_plain_stream_stays_in_format_1(void **state)
{
    struct sim *sim = sim_create(1, SETTINGS);
    sim_start_pipeline(sim);
    sim_finish_pipeline(sim);
    assert_int_equal(count_guarding_copies(sim), 0);
    sim_destroy(sim);
}

static void a_flagged_message_of_an_impossible_length_is_refused(void **state)
{
    struct sim *sim = sim_create(1, "sender_to_broker.message_size=6401");
    sim_start(sim, SIM_BROKER, "");
    sim_start(sim, SIM_SENDER, "")->enveloped = (struct span){ 0, UINT64_MAX };
    sim_expect_exit(sim->sender, 1);
    check_contains(sim_messages(), "the batch at position 0 has lengths that do not add up");
    assert_int_equal(sim_disk_survivor(sim).end.position, 0);
    sim_destroy(sim);
}

static void larger_messages_shrink_the_window_of_hop_2(void **state)
{
    const struct shape wanted = { 4 * MIB, MIB, 4, .window = 8 };
    static const uint64_t windows[][2] = {
        { 4 * MIB, 8 }, { 8 * MIB, 4 }, { 12 * MIB, 2 }, { GIB, 2 }
    };
    for (size_t i = 0; i < COUNT_OF(windows); i++) {
        uint64_t bytes = windows[i][0];
        const struct shape hop1 = { bytes, (uint32_t)bytes, 8192, .window = 2 };
        struct feed_sizing sizing = sizing_make(hop1, wanted, SIZE_UNKNOWN);
        sizing_add_live(&sizing, hop1, SOURCE_BUFFER, SIZE_UNKNOWN);
        assert_int_equal(sizing.shape.window, windows[i][1]);
        assert_int_equal(sizing.shape.batch_bytes, bytes);
        assert_int_equal(sizing.shape.batch_messages, 8192);
        assert_int_equal(sizing.buffers, windows[i][1] + 1);
        assert_true(log_reader_cost(&hop1, sizing.window_bytes) < (windows[i][1] + 2) * bytes);
        assert_true(log_cost(&hop1, 8) < 4 * MIB);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_batch_mixes_flagged_and_plain_messages),
        cmocka_unit_test(both_superblocks_change_before_the_first_envelope),
        cmocka_unit_test(a_plain_stream_stays_in_format_1),
        cmocka_unit_test(a_flagged_message_of_an_impossible_length_is_refused),
        cmocka_unit_test(larger_messages_shrink_the_window_of_hop_2),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
