#include "weir/run/verdict.h"

#include <math.h>

#include "base/units.h"
#include "weir/run/advice.h"

#define WINDOWS_NEEDED 2 /* before that, no stage has had to wait for another */
#define WINDOWS_ADVISED 16
#define THROTTLES_NEEDED 2
#define THROTTLED_SHARE 0.1
#define KEPT_UP 0.97
#define BUSY_CORE 0.9
#define MAJORITY 0.5
#define LATE 1.1

enum limit {
    SLOW_INPUT,
    SLOW_PULL,
    SLOW_LOG,
    SLOW_FOLLOWERS,
    SLOW_RELOAD,
    SLOW_FORWARD,
    SLOW_OUTPUT,
    LIMIT_COUNT,
};

static const struct limit_def {
    const char *bottleneck;
    const char *activity;
    advice_fn *advise;
    enum role worker;      /* whose core may do the work itself; ROLE_COUNT for none */
    const char *stages[2]; /* its rows in the stage table */
} limits[LIMIT_COUNT] = {
    [SLOW_INPUT] = { "input", "waiting for the input", advise_on_input, ROLE_SENDER, { "input" } },
    [SLOW_PULL] = { "network", "on hop 1", advise_on_hop_1, ROLE_BROKER, { "pull" } },
    [SLOW_LOG] = { "disk", "in writes and syncs", advise_on_log, ROLE_COUNT, { "write", "sync" } },
    [SLOW_FOLLOWERS] = { "replication",
                         "waiting for followers",
                         advise_on_followers,
                         ROLE_COUNT,
                         { "replicate" } },
    [SLOW_RELOAD] = { "disk", "in reads of the log", advise_on_reload, ROLE_COUNT, { "reload" } },
    [SLOW_FORWARD] = { "network", "on hop 2", advise_on_hop_2, ROLE_RECEIVER, { "forward" } },
    [SLOW_OUTPUT] = { "output",
                      "waiting for the output",
                      advise_on_output,
                      ROLE_COUNT,
                      { "output" } },
};

static json_t *make_verdict(const char *bottleneck, const char *evidence, struct advice advice)
{
    return json_pack(
        "{ss ss ss? so}", "bottleneck", bottleneck, "setting", advice.setting, "value",
        advice.value[0] != '\0' ? advice.value : NULL, "text",
        json_sprintf("The %s is the limit: %s. Try %s.", bottleneck, evidence, advice.text));
}

/* Of the time of all a hop's buffers. */
static double share_of(const struct period *period, enum role role, enum counter stage)
{
    const struct hop_conf *hop =
        role == ROLE_RECEIVER ? &period->conf->broker_to_receiver : &period->conf->sender_to_broker;
    return fmin(1, (double)sample_value(period->counts, role, stage) / (double)period->ns /
                       (double)(hop->max_concurrent_batches * period->fanout.streams *
                                (role == ROLE_RECEIVER ? period->fanout.copies : 1)));
}

static void weigh_hop_2(const struct period *period, double weight, double shares[LIMIT_COUNT])
{
    double pull = share_of(period, ROLE_RECEIVER, COUNTER_stage_pull_ns);
    double output = share_of(period, ROLE_RECEIVER, COUNTER_stage_output_ns);
    /* Reads run ahead of the receiver, so they hold it up only while it has nothing else to do. */
    double reload =
        sample_value(period->counts, ROLE_BROKER, COUNTER_reloads) > 0
            ? fmin(fmax(0, 1 - pull - output),
                   (double)sample_value(period->counts, ROLE_BROKER, COUNTER_stage_reload_ns) /
                       (double)(period->ns * period->fanout.streams * period->fanout.copies))
            : 0;
    double all = fmax(pull + output + reload, 1e-9);
    shares[SLOW_RELOAD] = weight * reload / all;
    shares[SLOW_FORWARD] = weight * pull / all;
    shares[SLOW_OUTPUT] = weight * output / all;
}

static void weigh(const struct period *period, double shares[LIMIT_COUNT])
{
    /* A receiver that does not hold the sender back shows its slowness by finishing late. */
    uint64_t hop_1_ns = period->role_ns[ROLE_BROKER];
    if (conf_persists(&period->conf->broker) && (double)period->ns > LATE * (double)hop_1_ns) {
        weigh_hop_2(period, 1, shares);
        return;
    }
    double held = share_of(period, ROLE_BROKER, COUNTER_stage_blocked_ns);
    shares[SLOW_PULL] = share_of(period, ROLE_BROKER, COUNTER_stage_pull_ns);
    shares[SLOW_LOG] = share_of(period, ROLE_BROKER, COUNTER_stage_write_ns) +
                       share_of(period, ROLE_BROKER, COUNTER_stage_sync_ns);
    if (replicas_asked(period->conf) > 1)
        shares[SLOW_FOLLOWERS] = share_of(period, ROLE_BROKER, COUNTER_stage_replicate_ns);
    double taken = shares[SLOW_PULL] + shares[SLOW_LOG] + shares[SLOW_FOLLOWERS] + held;
    /* A sender reads ahead, so its input counts only while the broker's buffers stand empty. */
    shares[SLOW_INPUT] =
        fmin(fmax(0, 1 - taken), share_of(period, ROLE_SENDER, COUNTER_stage_input_ns));
    weigh_hop_2(period, held, shares);
}

static json_t *name_busy_core(const struct period *period, enum role role, double busy)
{
    char evidence[128];
    text_format(evidence, sizeof(evidence), "%s's core was busy %.0f%% of the time",
                role_defs[role].program, 100 * fmin(1, busy));
    return make_verdict("cpu", evidence, advise_on_core(period, role));
}

/* Stages are slow while their daemon is stopped, so they would take the blame. */
static bool is_throttled(const struct period *period, const json_t *quota)
{
    double throttled = json_find_number(quota, "throttled_periods");
    return throttled >= THROTTLES_NEEDED &&
           throttled >= MAJORITY * json_find_number(quota, "periods") &&
           json_find_number(quota, "throttled_ns") >= THROTTLED_SHARE * (double)period->ns;
}

static json_t *name_quota(const struct period *period, const json_t *quota)
{
    json_t *evidence = json_sprintf(
        "the cgroup %s on %s may use %.3g CPUs, and was throttled in %.0f%% of its periods",
        json_find_text(quota, "cgroup"), json_find_text(quota, "host"),
        json_find_number(quota, "cpus"),
        100 * json_find_number(quota, "throttled_periods") / json_find_number(quota, "periods"));
    json_t *verdict =
        make_verdict("quota", json_string_value(evidence), advise_on_quota(period, quota));
    json_decref(evidence);
    return verdict;
}

static json_t *ask_for_more(const struct period *period)
{
    struct shape shape = conf_shape(&period->conf->sender_to_broker);
    return json_pack(
        "{sn sn sn so}", "bottleneck", "setting", "value", "text",
        json_sprintf("The run was too short to show a limit. Send at least %s in each stream.",
                     format_exact_size(WINDOWS_ADVISED * shape.batch_bytes * shape.window).text));
}

static unsigned percent_of(const struct period *period, const struct limit_def *def)
{
    json_t *stages = period_stages(period);
    unsigned percent = 0;
    for (size_t i = 0; i < COUNT_OF(def->stages) && def->stages[i] != NULL; i++)
        percent += stage_percent(stages, def->stages[i]);
    json_decref(stages);
    return (unsigned)min_u64(percent, 100);
}

/* `share` is of the window, and decides. The text quotes the stage table, which a reader has. */
static json_t *name_bottleneck(const struct period *period, enum limit limit, double share)
{
    const struct limit_def *def = &limits[limit];
    char evidence[128];
    double busy = def->worker == ROLE_COUNT
                      ? 0
                      : (double)period->counts->roles[def->worker].busy_ns / (double)period->ns;
    if (busy >= BUSY_CORE)
        return name_busy_core(period, def->worker, busy);
    if (share < MAJORITY)
        return make_verdict("window", "no stage held half of the batches that may be in flight",
                            advise_on_window(period));
    unsigned percent = percent_of(period, def);
    text_format(evidence, sizeof(evidence), "batches spend %u%% of their time %s%s", percent,
                def->activity, percent < 50 ? ", and the other stages wait for that" : "");
    return make_verdict(def->bottleneck, evidence, def->advise(period));
}

json_t *verdict_of(const struct period *period, const json_t *quota)
{
    const struct conf *conf = period->conf;
    double rate = (double)conf->sender.rate * (double)period->fanout.streams;
    uint64_t batches = sample_value(period->counts, ROLE_SENDER, COUNTER_batches_sent);
    if (conf->sender.rate != UNLIMITED && period_throughput(period) >= KEPT_UP * rate) {
        char evidence[128];
        text_format(evidence, sizeof(evidence), "the pipeline kept up with %s",
                    format_rate((uint64_t)rate).text);
        return make_verdict("rate", evidence, advise_on_rate(period));
    }
    if (period->ns > 0 && is_throttled(period, quota))
        return name_quota(period, quota);
    if (period->ns == 0 || batches < WINDOWS_NEEDED * period->fanout.streams *
                                         conf->sender_to_broker.max_concurrent_batches)
        return ask_for_more(period);
    double shares[LIMIT_COUNT] = { 0 };
    enum limit slowest = 0;
    weigh(period, shares);
    for (enum limit i = 0; i < LIMIT_COUNT; i++)
        slowest = shares[i] > shares[slowest] ? i : slowest;
    return name_bottleneck(period, slowest, shares[slowest]);
}
