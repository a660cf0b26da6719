#include "weir/compare/ratio.h"

#include <math.h>

#include "base/util.h"

/* Percentiles come in steps of about 1%, so a few runs can agree exactly by chance. */
#define NOISE_MIN 0.005
#define FREEDOM_MAX 500 /* beyond it, Student's distribution hardly changes */

void tally_add(struct tally *tally, double value)
{
    double distance = log(value) - tally->mean;
    tally->mean += distance / (double)++tally->count;
    tally->squares += distance * (log(value) - tally->mean);
}

double tally_typical(const struct tally *tally)
{
    return exp(tally->mean);
}

/* The chance that Student's t lies within sqrt(freedom) * tan(angle) of 0. The series is exact. */
static double chance_within(double angle, unsigned freedom)
{
    bool is_odd = freedom % 2 == 1;
    double cosine = cos(angle);
    double term = is_odd ? cosine : 1;
    double sum = 0;
    for (unsigned power = is_odd; power + 2 <= freedom; power += 2) {
        sum += term;
        term *= cosine * cosine * (power + 1) / (power + 2);
    }
    return is_odd ? (angle + sin(angle) * sum) / M_PI_2 : sin(angle) * sum;
}

static double critical_t(double risk, unsigned freedom)
{
    struct interval angle = { 0, M_PI_2 };
    for (int step = 0; step < 40; step++) {
        double middle = (angle.low + angle.high) / 2;
        *(chance_within(middle, freedom) < 1 - risk ? &angle.low : &angle.high) = middle;
    }
    return sqrt(freedom) * tan(angle.high);
}

static double variance_of_mean(const struct tally *tally)
{
    double count = (double)tally->count;
    return fmax(tally->squares / (count - 1), NOISE_MIN * NOISE_MIN) / count;
}

/*
 * Welch's estimate holds for equal counts. Otherwise a few runs that agree by chance would borrow
 * the certainty of the many, so the least that it can be is taken.
 */
static unsigned degrees_of_freedom(const struct tally *a, const struct tally *b)
{
    double of_a = variance_of_mean(a);
    double of_b = variance_of_mean(b);
    double freedom = (double)(min_u64(a->count, b->count) - 1);
    if (a->count == b->count)
        freedom *= (of_a + of_b) * (of_a + of_b) / (of_a * of_a + of_b * of_b);
    return (unsigned)fmin(freedom + 1e-6, FREEDOM_MAX);
}

struct interval ratio_interval(const struct tally *a, const struct tally *b, double risk)
{
    ASSERT(a->count >= RATIO_RUNS_MIN && b->count >= RATIO_RUNS_MIN);
    double margin = sqrt(variance_of_mean(a) + variance_of_mean(b)) *
                    critical_t(risk, degrees_of_freedom(a, b));
    return (struct interval){ exp(b->mean - a->mean - margin), exp(b->mean - a->mean + margin) };
}
