/* These tests follow the verdict's advice in the simulator, and check that it helps. */
#include "sim/cluster.h"
#include "sim/measure.h"
#include "weir/run/verdict.h"

#define SHAPE                                                             \
    "pipeline.total_data_bytes=4MiB sender_to_broker.message_size=16KiB " \
    "sender_to_broker.messages_per_batch=1 receiver.lag=block broker.segment_size=512KiB "
#define LARGE                                                                     \
    "sender_to_broker.message_size=64KiB sender_to_broker.messages_per_batch=32 " \
    "pipeline.total_data_bytes=40MiB "
#define SLOW_NS (5 * MILLISECOND)
#define GAIN_MIN 1.25

struct hardware {
    uint64_t input_ns; /* these are for each operation */
    uint64_t output_ns;
    uint64_t write_ns;
    uint64_t follower_write_ns; /* with one, there is a cluster of two */
    uint64_t read_ns;
    uint64_t distance_ns;
    uint64_t ns_per_kib;
    uint64_t pause_ns; /* of the receiver, at the start */
    unsigned more_rails;
    unsigned more_senders;
};

struct story {
    const char *settings;
    struct hardware hardware;
    const char *bottleneck;
    const char *setting;
    const char *value; /* empty where it takes other hardware */
};

static struct sim *start_cluster(const char *settings, const char *change,
                                 const struct hardware *hardware)
{
    struct sim *sim = sim_create_cluster(1, 2, SHAPE "cluster.replicas=2 %s %s", settings, change);
    sim_start_replicated(sim, hardware->write_ns, hardware->follower_write_ns);
    return sim;
}

static struct sim *start(const char *settings, const char *change, const struct hardware *hardware)
{
    if (hardware->follower_write_ns > 0)
        return start_cluster(settings, change, hardware);
    struct sim *sim = sim_create(1, SHAPE "%s %s", settings, change);
    char streams[SIM_STREAMS_MAX][32];
    sim->rail_count += hardware->more_rails;
    for (unsigned i = 0; i < sim->rail_count; i++)
        sim->rails[i] = (struct sim_rail){ .ns_per_kib = hardware->ns_per_kib,
                                           .distance_ns = hardware->distance_ns };
    sim->disk->write_delay_ns = hardware->write_ns;
    sim->disk->read_delay_ns = hardware->read_ns;
    sim_start(sim, SIM_BROKER, "");
    for (unsigned i = 0; i <= hardware->more_senders; i++) {
        text_format(streams[i], sizeof(streams[i]), "pipeline.stream=s%u", i);
        sim_start(sim, SIM_RECEIVER, streams[i])->payload_delay_ns = hardware->output_ns;
    }
    sim_run_for(sim, 100 * MILLISECOND);
    for (unsigned i = 0; i <= hardware->more_senders; i++)
        sim_start(sim, SIM_SENDER, streams[i])->payload_delay_ns = hardware->input_ns;
    sim->receiver->holds = HOLD_OUTPUT;
    sim_run_for(sim, hardware->pause_ns);
    sim->receiver->holds = HOLD_NOTHING;
    return sim;
}

struct outcome {
    double throughput;
    json_t *verdict;
};

/* The simulator's cores cost no time, so `busy` is only said to be. ROLE_COUNT is for none. */
static struct outcome measure(const char *settings, const char *change,
                              const struct hardware *hardware, enum role busy)
{
    struct sim *sim = start(settings, change, hardware);
    struct period period = sim_measure(sim);
    if (busy != ROLE_COUNT)
        period.counts->roles[busy].busy_ns = period.ns;
    struct outcome outcome = { period_throughput(&period), verdict_of(&period, NULL) };
    period_destroy(&period);
    sim_destroy(sim);
    return outcome;
}

/* Changes the hardware, or gives the setting in `change`. */
static void follow(const json_t *verdict, struct hardware *hardware, char change[128])
{
    const char *setting = json_find_text(verdict, "setting");
    const char *value = json_find_text(verdict, "value");
    change[0] = '\0';
    if (strcmp(setting, "--senders") == 0)
        hardware->more_senders = (unsigned)strtoul(value, NULL, 10) - 1;
    else if (value[0] != '\0')
        text_format(change, 128, "%s=%s", setting, value);
    else if (strcmp(setting, "broker.address") == 0)
        hardware->more_rails++;
    else if (strcmp(setting, "broker.log_dir") == 0)
        hardware->write_ns /= 2;
    else if (strcmp(setting, "sender.input") == 0)
        hardware->input_ns /= 2;
    else if (strcmp(setting, "receiver.output") == 0)
        hardware->output_ns /= 2;
}

static void check_advice(const struct story *story, const json_t *verdict)
{
    const char *text = json_find_text(verdict, "text");
    if (strcmp(json_find_text(verdict, "bottleneck"), story->bottleneck) != 0 ||
        strcmp(json_find_text(verdict, "setting"), story->setting) != 0 ||
        strcmp(json_find_text(verdict, "value"), story->value) != 0)
        fail_with("with %s, expected %s and %s=%s, but: %s", story->settings, story->bottleneck,
                  story->setting, story->value, text);
    check_contains(text, story->setting);
    check_contains(text, story->value[0] != '\0' ? story->value : "iB/s");
}

static void tell(const struct story *story, enum role busy)
{
    struct hardware hardware = story->hardware;
    char change[128];
    struct outcome before = measure(story->settings, "", &hardware, busy);
    check_advice(story, before.verdict);
    follow(before.verdict, &hardware, change);
    struct outcome after = measure(story->settings, change, &hardware, busy);
    if (after.throughput < GAIN_MIN * before.throughput)
        fail_with("with %s, this gained only %.2f times: %s", story->settings,
                  after.throughput / before.throughput, json_find_text(before.verdict, "text"));
    json_decref(before.verdict);
    json_decref(after.verdict);
}

static void each_piece_of_advice_raises_the_throughput(void **state)
{
    /* clang-format off */
    static const struct story stories[] = {
        { "sender.rate=1MiB/s pipeline.total_data_bytes=1MiB", { 0 },
          "rate", "sender.rate", "2MiB/s" },
        { "", { .input_ns = SLOW_NS },
          "input", "--senders", "2" },
        { "sender.input=file", { .input_ns = SLOW_NS },
          "input", "sender.input", "" },
        { "", { .output_ns = SLOW_NS },
          "output", "--senders", "2" },
        { "receiver.output=file", { .output_ns = SLOW_NS },
          "output", "receiver.output", "" },
        { "", { .write_ns = SLOW_NS },
          "disk", "sender_to_broker.messages_per_batch", "16" },
        { "sender_to_broker.max_concurrent_batches=1", { .write_ns = SLOW_NS },
          "disk", "sender_to_broker.max_concurrent_batches", "16" },
        { LARGE, { .write_ns = 10 * SLOW_NS },
          "disk", "broker.log_dir", "" },
        { "", { .follower_write_ns = SLOW_NS },
          "replication", "sender_to_broker.messages_per_batch", "16" },
        { LARGE, { .write_ns = SLOW_NS, .follower_write_ns = 10 * SLOW_NS },
          "replication", "cluster.replicas", "1" },
        { "broker.forward_strategy=reload_from_file", { .read_ns = 8 * SLOW_NS },
          "disk", "broker.forward_strategy", "reuse_after_persist" },
        { "receiver.lag=catch_up", { .read_ns = 8 * SLOW_NS, .pause_ns = 100 * MILLISECOND },
          "disk", "receiver.lag", "block" },
        { "", { .ns_per_kib = SLOW_NS / 64 },
          "network", "broker.address", "" },
        { "", { .distance_ns = SLOW_NS },
          "network", "sender_to_broker.messages_per_batch", "16" },
        { "broker_to_receiver.max_concurrent_batches=1", { .distance_ns = SLOW_NS },
          "network", "broker_to_receiver.max_concurrent_batches", "16" },
        { "broker.concurrent_rdma_pulls=1", { .distance_ns = SLOW_NS },
          "network", "broker.concurrent_rdma_pulls", "128" },
        { "receiver.concurrent_rdma_pulls=1", { .distance_ns = SLOW_NS },
          "network", "receiver.concurrent_rdma_pulls", "128" },
        { "sender_to_broker.max_concurrent_batches=1",
          { .input_ns = 900 * MICROSECOND, .distance_ns = 400 * MICROSECOND },
          "window", "sender_to_broker.max_concurrent_batches", "16" },
        { "sender_to_broker.max_concurrent_batches=2",
          { .input_ns = 900 * MICROSECOND, .distance_ns = 400 * MICROSECOND },
          "window", "sender_to_broker.messages_per_batch", "16" },
    };
    /* clang-format on */
    for (size_t i = 0; i < COUNT_OF(stories); i++)
        tell(&stories[i], ROLE_COUNT);
}

/* The input's delay stands for what a batch costs the sender's core. */
static void a_busy_core_gets_fewer_batches_or_company(void **state)
{
    static const struct story stories[] = {
        { "", { .input_ns = SLOW_NS }, "cpu", "sender_to_broker.messages_per_batch", "16" },
        { "sender_to_broker.messages_per_batch=16",
          { .input_ns = SLOW_NS },
          "cpu",
          "--senders",
          "2" },
    };
    for (size_t i = 0; i < COUNT_OF(stories); i++)
        tell(&stories[i], ROLE_SENDER);
}

static const struct sim *summing_sim;
static uint64_t summed_bytes[SIM_RECEIVER + 1];

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
unsigned __real_crc32_iscsi(unsigned char *data, int bytes, unsigned checksum);
unsigned __wrap_crc32_iscsi(unsigned char *data, int bytes, unsigned checksum);

unsigned __wrap_crc32_iscsi(unsigned char *data, int bytes, unsigned checksum)
{
    if (summing_sim != NULL && summing_sim->running != NULL)
        summed_bytes[summing_sim->running->role] += (uint64_t)bytes;
    return __real_crc32_iscsi(data, bytes, checksum);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void a_busy_broker_is_spared_a_pass_over_the_data(void **state)
{
    static const struct story story = {
        "sender_to_broker.messages_per_batch=16 broker.concurrent_rdma_pulls=1",
        { .distance_ns = SLOW_NS },
        "cpu",
        "pipeline.verify_checksums",
        "false"
    };
    struct hardware hardware = story.hardware;
    char change[128] = "";
    json_t *verdict = measure(story.settings, "", &hardware, ROLE_BROKER).verdict;
    check_advice(&story, verdict);
    for (unsigned has_followed = 0; has_followed < 2; has_followed++) {
        struct sim *sim = start(story.settings, change, &hardware);
        memset(summed_bytes, 0, sizeof(summed_bytes));
        summing_sim = sim;
        sim_run_until_done(sim, sim->receiver);
        summing_sim = NULL;
        for (enum sim_role role = SIM_BROKER; role <= SIM_RECEIVER; role++)
            assert_in_range(summed_bytes[role], has_followed ? 0 : 4 * MIB,
                            has_followed ? MIB : 5 * MIB);
        assert_true(summed_bytes[SIM_SENDER] >= 4 * MIB);
        sim_destroy(sim);
        follow(verdict, &hardware, change);
    }
    json_decref(verdict);
}

static void a_short_run_is_told_how_much_to_send(void **state)
{
    const struct hardware hardware = { 0 };
    json_t *verdict =
        measure("pipeline.total_data_bytes=100KiB", "", &hardware, ROLE_COUNT).verdict;
    check_contains(json_find_text(verdict, "text"), "Send at least 2MiB ");
    json_decref(verdict);
    verdict = measure("pipeline.total_data_bytes=2MiB", "", &hardware, ROLE_COUNT).verdict;
    assert_true(json_is_string(json_find(verdict, "bottleneck")));
    json_decref(verdict);
}

static void a_quota_is_the_limit_if_it_throttled_most_periods(void **state)
{
    static const struct {
        int version;
        int throttled_periods; /* of 20 */
        double throttled_share;
        const char *part;
    } cases[] = {
        { 2, 19, 1.2,
          "The quota is the limit: the cgroup /job on node7 may use 0.5 CPUs, and was "
          "throttled in 95% of its periods. Try a quota of 2 CPUs, which is \"200000 100000\" in "
          "its cpu.max." },
        { 1, 19, 0.4, "Try a quota of 1 CPU, which is \"100000\" in its cpu.cfs_quota_us." },
        { 2, 5, 0.2, "The disk is the limit" },
        { 2, 19, 0.01, "The disk is the limit" },
    };
    struct sim *sim =
        start("pipeline.total_data_bytes=2MiB", "", &(struct hardware){ .write_ns = SLOW_NS });
    struct period period = sim_measure(sim);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        json_t *quota = json_pack("{ss ss si sf si si si sf}", "host", "node7", "cgroup", "/job",
                                  "version", cases[i].version, "cpus", 0.5, "period_us", 100000,
                                  "periods", 20, "throttled_periods", cases[i].throttled_periods,
                                  "throttled_ns", cases[i].throttled_share * (double)period.ns);
        json_t *verdict = verdict_of(&period, quota);
        check_contains(json_find_text(verdict, "text"), cases[i].part);
        json_decref(verdict);
        json_decref(quota);
    }
    period_destroy(&period);
    sim_destroy(sim);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_piece_of_advice_raises_the_throughput),
        cmocka_unit_test(a_busy_core_gets_fewer_batches_or_company),
        cmocka_unit_test(a_busy_broker_is_spared_a_pass_over_the_data),
        cmocka_unit_test(a_short_run_is_told_how_much_to_send),
        cmocka_unit_test(a_quota_is_the_limit_if_it_throttled_most_periods),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
