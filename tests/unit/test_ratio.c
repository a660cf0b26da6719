/* These tests count how often the test behind weir compare errs, on samples of known noise. */
#include <math.h>

#include "support/test.h"
#include "weir/compare/ratio.h"

#define TRIALS 4000
#define RISK 0.05

static unsigned short seed[3] = { 1, 2, 3 };

static double normal(void)
{
    return sqrt(-2 * log(1 - erand48(seed))) * cos(2 * M_PI * erand48(seed));
}

static double even(void)
{
    return sqrt(12) * (erand48(seed) - 0.5);
}

/* One run in ten meets a busy host. */
static double spiky(void)
{
    return normal() / 2 - (erand48(seed) < 0.1 ? 5 : 0);
}

struct runs {
    unsigned count;
    double noise;
    double level;
};

static struct tally draw(struct runs runs, double (*shape)(void))
{
    struct tally tally = { 0 };
    for (unsigned i = 0; i < runs.count; i++)
        tally_add(&tally, runs.level * exp(runs.noise * shape()));
    return tally;
}

static double alarm_rate(struct runs a, struct runs b, double (*shape)(void), double risk)
{
    unsigned alarms = 0;
    for (unsigned i = 0; i < TRIALS; i++) {
        struct tally of_a = draw(a, shape);
        struct tally of_b = draw(b, shape);
        struct interval ratio = ratio_interval(&of_a, &of_b, risk);
        alarms += ratio.low > 1 || ratio.high < 1;
    }
    return (double)alarms / TRIALS;
}

static void noise_seldom_passes_for_a_difference(void **state)
{
    static const struct runs pairs[][2] = {
        { { 3, 0.1, 1e9 }, { 3, 0.1, 1e9 } },   { { 5, 0.1, 1e9 }, { 5, 0.1, 1e9 } },
        { { 20, 0.3, 1e9 }, { 20, 0.3, 1e9 } }, { { 3, 0.1, 1e9 }, { 20, 0.1, 1e9 } },
        { { 5, 0.02, 1e9 }, { 5, 0.2, 1e9 } },  { { 3, 0.2, 1e9 }, { 10, 0.05, 1e9 } },
    };
    static double (*const shapes[])(void) = { normal, even, spiky };
    static const char *const names[] = { "normal", "uniform", "spiky" };
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        for (size_t k = 0; k < COUNT_OF(shapes); k++) {
            /* Spikes that scale with unequal noise are a real difference. */
            if (shapes[k] == spiky && pairs[i][0].noise != pairs[i][1].noise)
                continue;
            double rate = alarm_rate(pairs[i][0], pairs[i][1], shapes[k], RISK);
            print_message("%u and %u runs, %s noise of %g and %g: %.1f%%\n", pairs[i][0].count,
                          pairs[i][1].count, names[k], pairs[i][0].noise, pairs[i][1].noise,
                          100 * rate);
            assert_true(rate <= (shapes[k] == even ? 1.5 * RISK : RISK));
            /* As for one of four figures, which lies further out in the tails. */
            assert_true(alarm_rate(pairs[i][0], pairs[i][1], shapes[k], RISK / 4) <= RISK / 2);
        }
}

static void a_real_difference_is_found(void **state)
{
    assert_true(alarm_rate((struct runs){ 5, 0.03, 100 }, (struct runs){ 5, 0.03, 90 }, normal,
                           RISK) > 0.95);
    assert_true(alarm_rate((struct runs){ 20, 0.1, 100 }, (struct runs){ 20, 0.1, 85 }, normal,
                           RISK) > 0.95);
}

/* The expected margins are Student's t at 97.5%, from a table. */
static void the_interval_is_students(void **state)
{
    static const struct {
        size_t a_count;
        size_t b_count;
        double b_variance;
        double t;
    } cases[] = { { 3, 3, 1, 2.776 },
                  { 6, 6, 1, 2.228 },
                  { 31, 31, 1, 2.000 },
                  { 4, 4, 0, 3.182 },
                  { 8, 8, 0, 2.365 } };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct tally a = { cases[i].a_count, 0, (double)cases[i].a_count - 1 };
        struct tally b = { cases[i].b_count, 0,
                           cases[i].b_variance * ((double)cases[i].b_count - 1) };
        double error = sqrt(1 / (double)a.count + cases[i].b_variance / (double)b.count);
        assert_true(fabs(log(ratio_interval(&a, &b, RISK).high) / error - cases[i].t) < 0.001);
    }
}

static void one_step_of_a_histogram_is_no_difference(void **state)
{
    struct tally a = draw((struct runs){ 3, 0, 1000 }, normal);
    struct tally b = draw((struct runs){ 3, 0, 1010 }, normal);
    assert_true(ratio_interval(&a, &b, RISK).low < 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(noise_seldom_passes_for_a_difference),
        cmocka_unit_test(a_real_difference_is_found),
        cmocka_unit_test(the_interval_is_students),
        cmocka_unit_test(one_step_of_a_histogram_is_no_difference),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
