/*
 * This file estimates the ratio of two sets of runs, by Welch's t-test on their logarithms. Noise
 * in a benchmark scales with the figure, and the two sets need not be equally noisy.
 */
#pragma once

#include <stddef.h>

/* With fewer, the test raises more false alarms than it should. */
#define RATIO_RUNS_MIN 3

/* Sums over the logarithms of positive values. It starts as all zeros. */
struct tally {
    size_t count;
    double mean;
    double squares; /* of the distances from the mean */
};

struct interval {
    double low;
    double high;
};

void tally_add(struct tally *tally, double value);
/* The geometric mean. */
double tally_typical(const struct tally *tally);

/* Holds the true ratio of `b` to `a`, but for a chance of `risk`. Each has RATIO_RUNS_MIN. */
struct interval ratio_interval(const struct tally *a, const struct tally *b, double risk);
