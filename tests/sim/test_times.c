/* Each batch gets a time, by which a receiver can start and stop. */
#include "sim/stories.h"

#define MESSAGES_MAX 400000
#define MESSAGE_BYTES 10000UL
#define YEAR (31536000 * SECOND)
#define WHOLE "pipeline.total_data_bytes=600000 "

/* Of each message, as the first receiver to get it was told. */
static uint64_t times[MESSAGES_MAX];

static void note_times(struct sim_node *node, const struct batch *batch)
{
    assert_true(batch->time_ns > 0 && batch->end.position <= MESSAGES_MAX);
    for (uint64_t i = batch->mark.position; i < batch->end.position; i++) {
        assert_true(times[i] == 0 || times[i] == batch->time_ns);
        assert_true(i == 0 || times[i - 1] <= batch->time_ns);
        times[i] = batch->time_ns;
    }
}

static struct sim_node *watch(struct sim *sim, const char *settings)
{
    char text[256];
    text_format(text, sizeof(text), "receiver.output=messages %s", settings);
    sim_start(sim, SIM_RECEIVER, text)->on_output = note_times;
    return sim->receiver;
}

static struct sim *start_timed(uint64_t seed, const char *settings, const char *more)
{
    struct sim *sim = sim_create(seed, WHOLE "%s %s", settings, more);
    memset(times, 0, sizeof(times));
    sim_start(sim, SIM_BROKER, "");
    watch(sim, "");
    sim_run_for(sim, 100 * MILLISECOND);
    sim_start(sim, SIM_SENDER, "");
    return sim;
}

/* So that no two batches have the same time. */
static struct sim *slow_down(struct sim *sim)
{
    sim->sender->payload_delay_ns = 10 * MILLISECOND;
    return sim;
}

static uint64_t unix_now(const struct sim *sim)
{
    return sim->now_ns + sim->disk->wall_offset_ns;
}

struct setting_text {
    char text[128];
};

static struct setting_text at_time(const char *key, uint64_t ns, const char *more)
{
    struct setting_text out;
    text_format(out.text, sizeof(out.text), "receiver.%s=@%" PRIu64 ".%09" PRIu64 " %s", key,
                ns / SECOND, ns % SECOND, more);
    return out;
}

/* The receiver succeeds, with exactly those bytes. */
static void expect_range(struct sim_node *receiver, uint64_t first, uint64_t end)
{
    sim_run_until_done(receiver->sim, receiver);
    uint64_t bytes = sim_counter(receiver, COUNTER_bytes_delivered);
    if (receiver->exit_status != 0 || receiver->output_bytes != end || bytes != end - first)
        sim_fail(receiver->sim,
                 "a receiver exited %d with %" PRIu64 " bytes before %" PRIu64 ", where %" PRIu64
                 " to %" PRIu64 " were due",
                 receiver->exit_status, bytes, receiver->output_bytes, first, end);
}

static void expect_refusal(struct sim_node *receiver, int status, const char *text)
{
    sim_expect_exit(receiver, status);
    if (!sim_has_said(receiver, text))
        sim_fail(receiver->sim, "it did not say: %s", text);
}

static void restart_broker(struct sim *sim, enum sim_crash crash)
{
    sim_crash(sim->broker, crash);
    sim_start(sim, SIM_BROKER, "");
}

static void times_are_the_same_live_and_from_the_log(void **state)
{
    for (unsigned i = 0; i < STRATEGY_COUNT; i++) {
        struct sim *sim =
            start_timed(i, strategy_settings[i], "broker_to_receiver.messages_per_batch=9");
        uint64_t began_ns = unix_now(sim);
        sim_finish_pipeline(sim);
        assert_true(began_ns < times[0] && times[0] < times[59] && times[59] < unix_now(sim));
        if (i != NO_LOG)
            sim_expect_exit(watch(sim, "receiver.name=late"), 0);
        sim_destroy(sim);
    }
}

static void time_never_goes_back(void **state)
{
    for (uint64_t steps = 0; steps < 240; steps += 4) {
        struct sim *sim = start_timed(steps, strategy_settings[steps / 4 % 2], "");
        sim_run_steps(sim, steps);
        sim->disk->wall_offset_ns -= YEAR;
        if (steps % 3 != 0)
            restart_broker(sim, steps % 3 == 1 ? CRASH_KILL : CRASH_POWER_CUT);
        sim_finish_pipeline(sim);
        sim_expect_exit(watch(sim, "receiver.name=late"), 0);
        sim_destroy(sim);
    }
}

static void append(struct sim *sim, uint64_t base)
{
    sim_start(sim, SIM_SENDER, "")->input_base = base;
    sim_expect_exit(sim->sender, 0);
}

static void not_even_when_retention_has_deleted_everything(void **state)
{
    struct sim *sim =
        start_timed(1, "sender.on_eof=keep_open",
                    "broker.retention.age=10s broker.retention.wait_for_receivers=false");
    sim_run_for(sim, 60 * SECOND);
    assert_int_equal(sim_disk_survivor(sim).first.position, 60);
    sim->disk->wall_offset_ns -= YEAR;
    restart_broker(sim, CRASH_KILL);
    sim_run_for(sim, 5 * SECOND);
    append(sim, 600000);
    sim_run_for(sim, SECOND);
    assert_int_equal(times[119], times[59]);
    check_contains(sim_messages(), "this host's clock is behind the stream's");
    sim_destroy(sim);
}

static uint64_t first_at(uint64_t ns, uint64_t count)
{
    uint64_t position = 0;
    while (position < count && times[position] < ns)
        position++;
    return position;
}

/* Returns what the broker has read by the time that the receiver knows where it starts. */
static uint64_t find(struct sim *sim, uint64_t ns, uint64_t count)
{
    char news[64];
    uint64_t before = sim->disk->bytes_read + sim->disk->bytes_scanned;
    struct sim_node *receiver =
        sim_start(sim, SIM_RECEIVER, at_time("from", ns, "receiver.name=seeker").text);
    while (counter_get(&stats_file(receiver->stats)->streams[0].counters, COUNTER_pool_buffers) ==
               0 &&
           !receiver->is_done)
        sim_run_steps(sim, 1);
    uint64_t bytes = sim->disk->bytes_read + sim->disk->bytes_scanned - before;
    if (!sim_has_said(receiver, text_format(news, sizeof(news), "starting at position %" PRIu64 " ",
                                            first_at(ns, count))))
        sim_fail(sim, "it was not %s", news);
    sim_run_for(sim, MILLISECOND);
    sim_stop(receiver);
    sim_run_for(sim, 100 * MILLISECOND); /* for the reads that it has left in flight */
    return bytes;
}

static void a_time_is_found_with_few_reads(void **state)
{
    /* Many small records; large ones; and tables that end where a block does. */
    static const uint64_t shapes[][3] = { { 500, 1, 4000 },
                                          { 300000, 1, 40 },
                                          { 70, 504, 504 * 60UL } };
    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        char settings[256];
        uint64_t count = shapes[i][2];
        uint64_t most = 0;
        text_format(settings, sizeof(settings),
                    "sender_to_broker.message_size=%" PRIu64
                    " sender_to_broker.messages_per_batch=%" PRIu64
                    " pipeline.total_data_bytes=%" PRIu64,
                    shapes[i][0], shapes[i][1], shapes[i][0] * count);
        struct sim *sim = start_timed(i, settings, "broker.segment_size=8MiB");
        sim_finish_pipeline(sim);
        /* It keeps the stream loaded, so that only the search reads. */
        sim_start(sim, SIM_RECEIVER, "receiver.from=0 receiver.name=stuck")->holds = HOLD_OUTPUT;
        sim_run_for(sim, SECOND);
        for (uint64_t step = 0; step <= 20; step++) {
            uint64_t position = step == 20 ? count - 1 : step == 0 ? 0 : sim_random(sim, count);
            most = max_u64(most, find(sim, times[position] + step % 2, count));
        }
        assert_in_range(most, 1, 256 * KIB);
        sim_destroy(sim);
    }
}

static void every_batch_is_found_in_a_live_log_and_after_a_crash(void **state)
{
    struct sim *sim = slow_down(start_timed(1, "sender.on_eof=keep_open", ""));
    sim_run_for(sim, SECOND);
    for (unsigned round = 0; round < 2; round++) {
        for (uint64_t position = 0; position < 60; position += 4)
            find(sim, times[position], 60);
        find(sim, times[59] + 1, 60);
        find(sim, 1, 60);
        restart_broker(sim, CRASH_POWER_CUT);
    }
    sim_destroy(sim);
}

static void a_damaged_stamp_costs_only_its_time(void **state)
{
    struct sim *sim = slow_down(start_timed(1, "broker.segment_size=1MiB", ""));
    sim_finish_pipeline(sim);
    /* Each record takes 44 KiB. This is in the stamp of positions 28 to 31. */
    sim_disk_flip_bit(sim, "weir-log/default/0000000000000000.segment", 7 * (44 * KIB) + 64 + 32);
    sim_expect_exit(sim_start(sim, SIM_RECEIVER, "receiver.name=late"), 0);
    find(sim, times[20], 60);
    find(sim, times[36], 60);
    expect_refusal(sim_start(sim, SIM_RECEIVER, at_time("from", times[28], "").text), 1,
                   "the message at position 31 has no time");
    expect_refusal(
        sim_start(sim, SIM_RECEIVER, at_time("until", times[40], "receiver.from=0").text), 1,
        "the message at position 28 has no time");
    assert_int_equal(sim->receiver->output_bytes, 28 * MESSAGE_BYTES);
    sim_destroy(sim);
}

static void a_time_that_retention_has_taken_is_refused(void **state)
{
    struct sim *sim = slow_down(start_timed(1, "broker.retention.bytes=300KiB", ""));
    sim_finish_pipeline(sim);
    sim_run_for(sim, 2 * SECOND);
    restart_broker(sim, CRASH_KILL);
    uint64_t first = sim_disk_survivor(sim).first.position;
    assert_in_range(first, 1, 59);
    assert_true(times[first - 1] < times[first]);
    expect_refusal(sim_start(sim, SIM_RECEIVER, at_time("from", times[first - 1], "").text), 1,
                   "retention has deleted all before");
    expect_range(sim_start(sim, SIM_RECEIVER, at_time("from", times[first - 1] + 1, "").text),
                 first * MESSAGE_BYTES, 600000);
    find(sim, times[first], 60);
    sim_run_until_done(sim,
                       sim_start(sim, SIM_RECEIVER, at_time("from", 1, "receiver.lag=skip").text));
    assert_int_equal(sim->receiver->exit_status, 0);
    sim_destroy(sim);
}

static void until_stops_within_a_batch_and_the_next_run_goes_on(void **state)
{
    for (unsigned i = 0; i < 8 * NO_LOG; i++) {
        struct sim *sim =
            sim_create(i, WHOLE "receiver.output=file %s", strategy_settings[i % NO_LOG]);
        sim_start(sim, SIM_BROKER, "");
        struct sim_node *receiver = sim_start(sim, SIM_RECEIVER, "receiver.until=22");
        sim_run_for(sim, 100 * MILLISECOND);
        sim_start(sim, SIM_SENDER, "");
        if (i >= NO_LOG) {
            sim_run_steps(sim, sim_random(sim, 100));
            sim_cut_any_link(sim);
        }
        expect_range(receiver, 0, 22 * MESSAGE_BYTES);
        expect_range(sim_start(sim, SIM_RECEIVER, "receiver.until=22"), 22 * MESSAGE_BYTES,
                     22 * MESSAGE_BYTES);
        expect_range(sim_start(sim, SIM_RECEIVER, "receiver.until=23"), 22 * MESSAGE_BYTES,
                     23 * MESSAGE_BYTES);
        expect_range(sim_start(sim, SIM_RECEIVER, "receiver.until=1000"), 23 * MESSAGE_BYTES,
                     600000);
        sim_destroy(sim);
    }
}

static void until_waits_for_what_it_has_been_sent_to_be_durable(void **state)
{
    struct sim *sim = sim_create(1, WHOLE "broker.forward_strategy=forward_immediate");
    sim_start(sim, SIM_BROKER, "")->holds = HOLD_SYNCS;
    struct sim_node *receiver =
        sim_start(sim, SIM_RECEIVER, "receiver.output=file receiver.until=6");
    sim_start(sim, SIM_SENDER, "");
    sim_run_for(sim, SECOND);
    assert_int_equal(receiver->output_bytes, 6 * MESSAGE_BYTES);
    assert_false(receiver->is_done);
    sim->broker->holds = HOLD_NOTHING;
    expect_range(receiver, 0, 6 * MESSAGE_BYTES);
    sim_destroy(sim);
}

static void a_range_may_lie_in_the_future_of_an_open_stream(void **state)
{
    for (unsigned i = 0; i < NO_LOG; i++) {
        struct sim *sim = start_timed(i, strategy_settings[i], "sender.on_eof=keep_open");
        uint64_t later_ns = unix_now(sim) + 5 * SECOND;
        struct sim_node *before =
            sim_start(sim, SIM_RECEIVER, at_time("until", later_ns, "receiver.name=before").text);
        struct sim_node *after = sim_start(
            sim, SIM_RECEIVER,
            at_time("from", later_ns, "receiver.name=after receiver.lag=block receiver.until=120")
                .text);
        sim_run_for(sim, 4 * SECOND);
        assert_true(sim->sender->is_done && !before->is_done);
        expect_range(before, 0, 600000);
        assert_in_range(unix_now(sim), later_ns, later_ns + 100 * MILLISECOND);
        append(sim, 600000);
        expect_range(after, 600000, 1200000);
        sim_run_for(sim, SECOND);
        expect_range(
            sim_start(sim, SIM_RECEIVER, "receiver.name=aged receiver.from=-3s receiver.until=now"),
            600000, 1200000);
        expect_range(
            sim_start(sim, SIM_RECEIVER, at_time("until", times[68], "receiver.name=old").text), 0,
            first_at(times[68], 120) * MESSAGE_BYTES);
        sim_destroy(sim);
    }
}

static void a_viewer_does_not_skip_past_until(void **state)
{
    struct sim *sim = start_timed(1, "broker_to_receiver.max_concurrent_batches=1", "");
    sim_finish_pipeline(sim);
    expect_range(sim_start(sim, SIM_RECEIVER, "receiver.lag=skip receiver.until=10"), 0,
                 10 * MESSAGE_BYTES);
    sim_destroy(sim);
}

static void only_a_gap_or_an_abort_within_the_range_counts(void **state)
{
    struct sim *sim = start_timed(1, "sender.input=pipe", "");
    sim->sender->drop_at = 1;
    sim->sender->aborts = true;
    sim_expect_exit(sim->receiver, EXIT_INCOMPLETE);
    const char *news = strstr(sim_messages(), "a gap at position ");
    assert_non_null(news);
    uint64_t gap = strtoull(news + strlen("a gap at position "), NULL, 10);
    const uint64_t ranges[][3] = { { 0, gap, 0 },
                                   { 0, gap + 1, EXIT_INCOMPLETE },
                                   { gap, gap + 1, 0 },
                                   { gap, 100000, EXIT_INCOMPLETE } };
    for (size_t i = 0; i < COUNT_OF(ranges); i++) {
        char text[96];
        text_format(text, sizeof(text), "receiver.from=%" PRIu64 " receiver.until=%" PRIu64,
                    ranges[i][0], ranges[i][1]);
        sim_run_until_done(sim, sim_start(sim, SIM_RECEIVER, text));
        assert_int_equal(sim->receiver->exit_status, ranges[i][2]);
    }
    sim_destroy(sim);
}

static size_t hide_ranges(struct sim *sim, uint8_t *message, size_t bytes)
{
    struct frame_header header;
    for (size_t at = 0; at < bytes; at += sizeof(header) + header.bytes) {
        memcpy(&header, message + at, sizeof(header));
        if (header.type == FRAME_WELCOME)
            message[at + sizeof(header) + offsetof(struct welcome, features)] &=
                (uint8_t)~FEATURE_RANGES;
    }
    return bytes;
}

static void a_range_needs_a_log_and_a_broker_that_knows_ranges(void **state)
{
    struct sim *sim = sim_create(1, "%s", strategy_settings[NO_LOG]);
    sim_start(sim, SIM_BROKER, "");
    expect_refusal(sim_start(sim, SIM_RECEIVER, "receiver.until=5"), 2,
                   "receiver.until needs a log");
    expect_refusal(sim_start(sim, SIM_RECEIVER, "receiver.from=-1s"), 2,
                   "receiver.from needs a log");
    sim_destroy(sim);
    sim = start_timed(1, "", "");
    sim->tamper = hide_ranges;
    expect_refusal(sim_start(sim, SIM_RECEIVER, "receiver.name=a receiver.until=5"), 2,
                   "the broker is too old");
    expect_refusal(sim_start(sim, SIM_RECEIVER, "receiver.name=b receiver.from=-1s"), 2,
                   "the broker is too old");
    sim_destroy(sim);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(times_are_the_same_live_and_from_the_log),
        cmocka_unit_test(time_never_goes_back),
        cmocka_unit_test(not_even_when_retention_has_deleted_everything),
        cmocka_unit_test(a_time_is_found_with_few_reads),
        cmocka_unit_test(every_batch_is_found_in_a_live_log_and_after_a_crash),
        cmocka_unit_test(a_damaged_stamp_costs_only_its_time),
        cmocka_unit_test(a_time_that_retention_has_taken_is_refused),
        cmocka_unit_test(until_stops_within_a_batch_and_the_next_run_goes_on),
        cmocka_unit_test(until_waits_for_what_it_has_been_sent_to_be_durable),
        cmocka_unit_test(a_range_may_lie_in_the_future_of_an_open_stream),
        cmocka_unit_test(a_viewer_does_not_skip_past_until),
        cmocka_unit_test(only_a_gap_or_an_abort_within_the_range_counts),
        cmocka_unit_test(a_range_needs_a_log_and_a_broker_that_knows_ranges),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
