/* The part of a run that is measured: all from its first offer, or the end of its warm-up. */
#pragma once

#include "conf/conf.h"
#include "weir/run/sample.h"

struct fanout {
    uint64_t streams;
    uint64_t copies; /* the receivers of each */
};

/* How many replicas a run asks for, or 0 for brokers that stand alone. */
static inline uint32_t replicas_asked(const struct conf *conf)
{
    return conf_is_set(conf, "cluster.replicas") ? conf->cluster.replicas : 0;
}

struct period {
    const struct conf *conf;
    struct sample *counts;
    uint64_t start_ns;
    uint64_t ns;
    uint64_t role_ns[ROLE_COUNT]; /* until each had done its part */
    uint64_t bytes;               /* that became both durable and delivered */
    struct fanout fanout;
    uint64_t elapsed_ns; /* by the clock alone, whatever the rate */
    uint64_t untimed;    /* messages that waited for longer than the broker keeps their times */
    /* With the warm-up, in which a transfer may have had none ahead of it. */
    uint64_t quickest_transfer_ns[ROLE_COUNT];
};

/* Without a warm-up, `warm` is all zeros. */
void period_init(struct period *period, const struct conf *conf, struct fanout fanout,
                 const struct sample *warm, const struct sample *last);
void period_destroy(struct period *period);
/* How long `streams` take for these bytes at sender.rate, or 0 without one. */
uint64_t paced_ns(const struct conf *conf, uint64_t bytes, uint64_t streams);
/*
 * A paced batch leaves at the start of its interval, so the clock sees one interval fewer than
 * there were batches. This gives a role that carried `streams` at least the time that its bytes
 * take at sender.rate. period_init() does so for the whole breadth.
 */
void period_pace(struct period *period, enum role role, uint64_t streams);

/* In bytes a second. */
double period_throughput(const struct period *period);
/* The end-to-end histogram. The untimed messages rank as its slowest. */
json_t *period_latency(const struct period *period);
/* Each stage's mean time for one batch, in nanoseconds. One that no batch went through is null. */
json_t *period_stages(const struct period *period);
/* A stage's share of their sum. The stage table and the verdict both print this. */
unsigned stage_percent(const json_t *stages, const char *stage);
json_t *period_cpu(const struct period *period);
