#include "stats/histogram.h"

#include <math.h>

#define STEPS (1U << HISTOGRAM_STEP_BITS)

static unsigned bucket_of(uint64_t value)
{
    value = min_u64(value, ((uint64_t)1 << HISTOGRAM_VALUE_BITS) - 1);
    if (value < STEPS)
        return (unsigned)value;
    unsigned shift = (unsigned)(63 - __builtin_clzll(value)) - HISTOGRAM_STEP_BITS;
    return shift * STEPS + (unsigned)(value >> shift);
}

uint64_t histogram_middle_of(unsigned bucket)
{
    if (bucket < STEPS)
        return bucket;
    unsigned shift = bucket / STEPS - 1;
    return ((uint64_t)(bucket - shift * STEPS) << shift) + ((uint64_t)1 << shift) / 2;
}

static void add_summary(struct histogram *histogram, uint64_t count, uint64_t sum, uint64_t min,
                        uint64_t max)
{
    if (cell_get(&histogram->count) == 0 || min < cell_get(&histogram->min))
        cell_set(&histogram->min, min);
    if (max > cell_get(&histogram->max))
        cell_set(&histogram->max, max);
    cell_add(&histogram->sum, sum);
    cell_add(&histogram->count, count);
}

void histogram_record_many(struct histogram *histogram, uint64_t value, uint64_t count)
{
    cell_add(&histogram->buckets[bucket_of(value)], count);
    add_summary(histogram, count, count * value, value, value);
}

void histogram_clear(struct histogram *histogram)
{
    for (unsigned i = bucket_of(cell_get(&histogram->min));
         i <= bucket_of(cell_get(&histogram->max)); i++)
        cell_set(&histogram->buckets[i], 0);
    cell_set(&histogram->count, 0);
    cell_set(&histogram->sum, 0);
    cell_set(&histogram->min, 0);
    cell_set(&histogram->max, 0);
}

void histogram_merge(struct histogram *total, const struct histogram *part)
{
    uint64_t count = cell_get(&part->count);
    if (count == 0)
        return;
    uint64_t min = cell_get(&part->min);
    uint64_t max = cell_get(&part->max);
    for (unsigned i = bucket_of(min); i <= bucket_of(max); i++)
        cell_add(&total->buckets[i], cell_get(&part->buckets[i]));
    add_summary(total, count, cell_get(&part->sum), min, max);
}

void histogram_catch_up(struct histogram *seen, const struct histogram *live,
                        struct histogram *gain)
{
    uint64_t count = cell_get(&live->count);
    if (count == cell_get(&seen->count))
        return;
    uint64_t sum = cell_get(&live->sum);
    for (unsigned i = bucket_of(cell_get(&live->min)); i <= bucket_of(cell_get(&live->max)); i++) {
        uint64_t added = cell_get(&live->buckets[i]) - cell_get(&seen->buckets[i]);
        if (added == 0)
            continue;
        cell_add(&seen->buckets[i], added);
        cell_add(&gain->buckets[i], added);
        add_summary(gain, added, 0, histogram_middle_of(i), histogram_middle_of(i));
    }
    cell_add(&gain->sum, sum - cell_get(&seen->sum));
    cell_set(&seen->sum, sum);
    cell_set(&seen->count, count);
}

/* The buckets give the sum roughly, which is enough to tell how often the exact one has wrapped. */
double histogram_sum(const struct histogram *histogram)
{
    double sum = (double)cell_get(&histogram->sum);
    double rough = 0;
    unsigned last = bucket_of(cell_get(&histogram->max));
    for (unsigned i = bucket_of(cell_get(&histogram->min)); i <= last; i++)
        rough += (double)cell_get(&histogram->buckets[i]) * (double)histogram_middle_of(i);
    return sum + 0x1p64 * fmax(0, round((rough - sum) / 0x1p64));
}

uint64_t histogram_count_below(const struct histogram *histogram, uint64_t value)
{
    uint64_t count = 0;
    uint64_t max = cell_get(&histogram->max);
    unsigned end = value > max ? bucket_of(max) + 1 : bucket_of(value);
    for (unsigned i = bucket_of(cell_get(&histogram->min)); i < end; i++)
        count += cell_get(&histogram->buckets[i]);
    return count;
}

uint64_t histogram_percentile(const struct histogram *histogram, double fraction)
{
    uint64_t rank = (uint64_t)ceil(fraction * (double)cell_get(&histogram->count));
    uint64_t max = cell_get(&histogram->max);
    uint64_t seen = 0;
    for (unsigned i = bucket_of(cell_get(&histogram->min)); i <= bucket_of(max); i++) {
        seen += cell_get(&histogram->buckets[i]);
        if (seen >= rank)
            return min_u64(max_u64(histogram_middle_of(i), cell_get(&histogram->min)), max);
    }
    return max;
}
