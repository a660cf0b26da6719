/*
 * This file works out what to change about a run's limit. tests/sim/test_advice.c follows each
 * piece of advice, and checks that it helps.
 */
#pragma once

#include "weir/run/period.h"

struct advice {
    const char *setting; /* a key, a flag of weir run, or a file of the cgroup */
    char value[48];      /* empty where it takes other hardware */
    char text[192];      /* follows "Try " */
};

typedef struct advice advice_fn(const struct period *period);

advice_fn advise_on_rate, advise_on_window, advise_on_input, advise_on_hop_1, advise_on_log,
    advise_on_followers, advise_on_reload, advise_on_hop_2, advise_on_output;
struct advice advise_on_core(const struct period *period, enum role role);
/* Takes one of quotas_between(). */
struct advice advise_on_quota(const struct period *period, const json_t *quota);
