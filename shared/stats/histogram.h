/*
 * A latency histogram of fixed size. Each power of two has 64 buckets, so a percentile is within
 * 0.8% of the true one, and histograms from different hosts can be added.
 */
#pragma once

#include <stdatomic.h>

#include "base/util.h"

/* A cell has one writer, so it needs no locked instruction. Readers never see half a value. */
static inline uint64_t cell_get(const _Atomic uint64_t *cell)
{
    return atomic_load_explicit(cell, memory_order_relaxed);
}

static inline void cell_set(_Atomic uint64_t *cell, uint64_t value)
{
    atomic_store_explicit(cell, value, memory_order_relaxed);
}

static inline void cell_add(_Atomic uint64_t *cell, uint64_t amount)
{
    cell_set(cell, cell_get(cell) + amount);
}

#define HISTOGRAM_STEP_BITS 6
#define HISTOGRAM_VALUE_BITS 44 /* 4.9 hours; anything longer shares the last bucket */
#define HISTOGRAM_BUCKETS ((HISTOGRAM_VALUE_BITS - HISTOGRAM_STEP_BITS + 1) << HISTOGRAM_STEP_BITS)

struct histogram {
    _Atomic uint64_t count;
    _Atomic uint64_t sum;
    _Atomic uint64_t min;
    _Atomic uint64_t max;
    _Atomic uint64_t buckets[HISTOGRAM_BUCKETS];
};

void histogram_record_many(struct histogram *histogram, uint64_t value, uint64_t count);

static inline void histogram_record(struct histogram *histogram, uint64_t value)
{
    histogram_record_many(histogram, value, 1);
}

/* The value that stands for a bucket. */
uint64_t histogram_middle_of(unsigned bucket);
/* It touches only the buckets that were used. */
void histogram_clear(struct histogram *histogram);
void histogram_merge(struct histogram *total, const struct histogram *part);
/* Adds to `gain` the samples of `live` that `seen` lacks, and brings `seen` up to date. */
void histogram_catch_up(struct histogram *seen, const struct histogram *live,
                        struct histogram *gain);
/* The sum of the samples, even once `sum` has wrapped, as a busy stream's does within days. */
double histogram_sum(const struct histogram *histogram);
/* How many samples are below a value, to within its bucket. */
uint64_t histogram_count_below(const struct histogram *histogram, uint64_t value);
/* The nearest-rank percentile of a histogram that is not empty; `fraction` is in (0, 1]. */
uint64_t histogram_percentile(const struct histogram *histogram, double fraction);
