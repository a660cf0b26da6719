#include "weir/run/sample.h"

#include "daemon/allocate.h"
#include "stats/json.h"

void sample_add_daemon(struct sample *sample, enum role role, const json_t *daemon)
{
    struct role_sample *sum = &sample->roles[role];
    const json_t *stats = json_find(daemon, "stats");
    for (enum counter i = 0; i < COUNTER_COUNT; i++)
        sum->values[i] = counter_combine(
            i, sum->values[i], json_find_count(json_find(stats, "counters"), counter_defs[i].name));
    for (enum histogram_id i = 0; i < HISTOGRAM_COUNT; i++)
        histogram_add_json(&sum->histograms[i],
                           json_find(json_find(stats, "histograms"), histogram_defs[i].name));
    JSON_EACH(core, json_find(stats, "cores"))
        sum->busy_ns = max_u64(sum->busy_ns, json_find_count(core, "busy_ns"));
    sum->cpu_ns += json_find_count(daemon, "cpu_ns");
}

static uint64_t growth(uint64_t earlier, uint64_t later)
{
    return later - min_u64(earlier, later);
}

static void subtract_role(struct role_sample *role, const struct role_sample *earlier)
{
    for (enum counter i = 0; i < COUNTER_COUNT; i++)
        if (counter_defs[i].kind == COUNTER_TOTAL)
            role->values[i] = growth(earlier->values[i], role->values[i]);
    for (enum histogram_id i = 0; i < HISTOGRAM_COUNT; i++) {
        struct histogram seen = earlier->histograms[i];
        struct histogram gain = { 0 };
        if (cell_get(&seen.count) == 0)
            continue;
        histogram_catch_up(&seen, &role->histograms[i], &gain);
        role->histograms[i] = gain;
    }
    role->cpu_ns = growth(earlier->cpu_ns, role->cpu_ns);
    role->busy_ns = growth(earlier->busy_ns, role->busy_ns);
}

struct sample *sample_between(const struct sample *earlier, const struct sample *later)
{
    struct sample *between = allocate(1, sizeof(*between));
    *between = *later;
    for (enum role role = 0; role < ROLE_COUNT; role++)
        subtract_role(&between->roles[role], &earlier->roles[role]);
    return between;
}
