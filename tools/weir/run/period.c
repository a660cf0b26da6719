#include "weir/run/period.h"

#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "stats/json.h"

static uint64_t bytes_done(const struct period *period, const struct sample *sample)
{
    uint64_t delivered = sample_moved(sample, ROLE_RECEIVER) / period->fanout.copies;
    return conf_persists(&period->conf->broker)
               ? min_u64(delivered, sample_moved(sample, ROLE_BROKER))
               : delivered;
}

static uint64_t untimed_in(const struct sample *sample)
{
    uint64_t count = sample_value(sample, ROLE_RECEIVER, COUNTER_messages_received);
    uint64_t timed =
        cell_get(&sample_histogram(sample, ROLE_RECEIVER, HISTOGRAM_end_to_end_latency_ns)->count);
    return count - min_u64(count, timed);
}

void period_init(struct period *period, const struct conf *conf, struct fanout fanout,
                 const struct sample *warm, const struct sample *last)
{
    *period = (struct period){ conf, sample_between(warm, last), .fanout = fanout };
    period->bytes = bytes_done(period, last) - bytes_done(period, warm);
    /* The warm-up's counts were read while they moved, so alone they could invent a few. */
    period->untimed = min_u64(untimed_in(last), untimed_in(period->counts));
    for (enum role role = 0; role < ROLE_COUNT; role++)
        period->quickest_transfer_ns[role] =
            cell_get(&sample_histogram(last, role, HISTOGRAM_transfer_latency_ns)->min);
    /* An empty stream has no first offer. */
    uint64_t start_ns =
        max_u64(warm->at_ns, sample_value(last, ROLE_SENDER, COUNTER_started_at_ns));
    period->start_ns = start_ns;
    for (enum role role = 0; start_ns != 0 && role < ROLE_COUNT; role++) {
        period->role_ns[role] =
            max_u64(start_ns, sample_value(last, role, COUNTER_finished_at_ns)) - start_ns;
        period->elapsed_ns = max_u64(period->elapsed_ns, period->role_ns[role]);
        period_pace(period, role, fanout.streams * (role == ROLE_RECEIVER ? fanout.copies : 1));
    }
    period->ns = max_u64(period->role_ns[ROLE_BROKER], period->role_ns[ROLE_RECEIVER]);
}

uint64_t paced_ns(const struct conf *conf, uint64_t bytes, uint64_t streams)
{
    if (conf->sender.rate == UNLIMITED || streams == 0)
        return 0;
    double ns =
        ceil((double)bytes * (double)SECOND / ((double)conf->sender.rate * (double)streams));
    return ns < (double)INT64_MAX ? (uint64_t)ns : INT64_MAX;
}

void period_pace(struct period *period, enum role role, uint64_t streams)
{
    uint64_t bytes = sample_moved(period->counts, role);
    if (role == ROLE_RECEIVER)
        bytes += sample_value(period->counts, role, COUNTER_bytes_dropped);
    period->role_ns[role] = max_u64(period->role_ns[role], paced_ns(period->conf, bytes, streams));
}

void period_destroy(struct period *period)
{
    free(period->counts);
}

double period_throughput(const struct period *period)
{
    return period->ns > 0 ? (double)period->bytes / clock_seconds(period->ns) : 0;
}

json_t *period_latency(const struct period *period)
{
    const struct histogram *timed =
        sample_histogram(period->counts, ROLE_RECEIVER, HISTOGRAM_end_to_end_latency_ns);
    json_t *latency = histogram_to_full_json(timed);
    json_merge(latency, histogram_summarize(timed, period->untimed));
    json_object_set_new(latency, "untimed", json_count(period->untimed));
    return latency;
}

static json_t *mean(uint64_t sum, uint64_t count)
{
    return count > 0 ? json_count(sum / count) : json_null();
}

json_t *period_stages(const struct period *period)
{
    const uint64_t *sender = period->counts->roles[ROLE_SENDER].values;
    const uint64_t *broker = period->counts->roles[ROLE_BROKER].values;
    const uint64_t *receiver = period->counts->roles[ROLE_RECEIVER].values;
    uint64_t sent = sender[COUNTER_batches_sent];
    uint64_t logged = conf_persists(&period->conf->broker) ? broker[COUNTER_batches_received] : 0;
    uint64_t received = receiver[COUNTER_batches_received];
    /* The wait to be forwarded includes the wait for a read, so a batch's share of them is taken
     * out. */
    uint64_t reload_ns =
        min_u64(broker[COUNTER_stage_reload_ns], broker[COUNTER_stage_forward_wait_ns]);
    uint32_t replicas = replicas_asked(period->conf);
    json_t *replicate =
        replicas == 0 ? NULL : mean(broker[COUNTER_stage_replicate_ns], replicas > 1 ? logged : 0);
    return json_pack(
        "{so so so so so so* so so so}", "input", mean(sender[COUNTER_stage_input_ns], sent),
        "credit_wait", mean(sender[COUNTER_stage_credit_wait_ns], sent), "pull",
        mean(broker[COUNTER_stage_pull_ns], logged), "write",
        mean(broker[COUNTER_stage_write_ns], logged), "sync",
        mean(broker[COUNTER_stage_sync_ns], logged), "replicate", replicate, "reload",
        mean(broker[COUNTER_stage_reload_ns], broker[COUNTER_reloads] > 0 ? received : 0),
        "forward",
        mean(broker[COUNTER_stage_forward_wait_ns] - reload_ns + receiver[COUNTER_stage_pull_ns],
             received),
        "output", mean(receiver[COUNTER_stage_output_ns], received));
}

unsigned stage_percent(const json_t *stages, const char *stage)
{
    const char *name = NULL;
    const json_t *ns = NULL;
    double total_ns = 0;
    json_object_foreach((json_t *)stages, name, ns)
        total_ns += json_number_value(ns);
    return (unsigned)lround(100 * json_find_number(stages, stage) / fmax(total_ns, 1));
}

static json_t *seconds_per_gib(const struct period *period, uint64_t cpu_ns)
{
    return period->bytes > 0
               ? json_real(clock_seconds(cpu_ns) * (double)GIB / (double)period->bytes)
               : json_null();
}

json_t *period_cpu(const struct period *period)
{
    json_t *cpu = json_object();
    uint64_t total_ns = 0;
    for (enum role role = 0; role < ROLE_COUNT; role++) {
        total_ns += period->counts->roles[role].cpu_ns;
        json_object_set_new(cpu, role_defs[role].name,
                            seconds_per_gib(period, period->counts->roles[role].cpu_ns));
    }
    json_object_set_new(cpu, "total", seconds_per_gib(period, total_ns));
    return cpu;
}
