#include "weir/crew/clocks.h"

#include <stdlib.h>

#include "base/units.h"

#define TRIPS_MAX 12
#define GOOD_ERROR_NS (50 * MICROSECOND)

struct reading {
    uint64_t offset_ns;
    int64_t lead_ns;
    uint64_t error_ns;
};

static int read_clock(struct crew *crew, struct member *member, struct reading *best,
                      struct error *err)
{
    *best = (struct reading){ crew->unix_offset_ns, 0, member->agent.pid != 0 ? 0 : FOREVER };
    for (unsigned i = 0; i < TRIPS_MAX && best->error_ns > GOOD_ERROR_NS; i++) {
        member->request = json_pack("{ss}", "op", "clock");
        uint64_t asked_ns = crew_now_ns(crew);
        if (crew_ask(crew, err) < 0)
            return error_code(err);
        uint64_t error_ns = divide_up(crew_now_ns(crew) - asked_ns, 2);
        uint64_t middle_ns = asked_ns + error_ns;
        if (error_ns < best->error_ns)
            *best =
                (struct reading){ middle_ns - json_find_count(member->reply, "monotonic_ns"),
                                  (int64_t)(json_find_count(member->reply, "unix_ns") - middle_ns),
                                  error_ns };
    }
    return 0;
}

int clocks_measure(struct crew *crew, struct error *err)
{
    struct reading reading;
    crew->unix_offset_ns = clock_unix_offset_ns();
    for (struct member *member = crew->members; member < crew->members + crew->count; member++) {
        if (read_clock(crew, member, &reading, err) < 0)
            return error_code(err);
        if (reading.error_ns > CLOCK_ERROR_MAX_NS)
            return error_set(err, -ETIME,
                             "the clock of %s is known only to within %s, above the limit of %s; "
                             "coordinate from nearer to it, or find what keeps it busy",
                             member->name, format_duration(reading.error_ns).text,
                             format_duration(CLOCK_ERROR_MAX_NS).text);
        member->clock_offset_ns = reading.offset_ns;
        member->clock_lead_ns = reading.lead_ns;
        member->clock_error_ns = reading.error_ns;
    }
    return 0;
}

int clocks_measure_drift(struct crew *crew, struct error *err)
{
    struct reading reading;
    for (struct member *member = crew->members; member < crew->members + crew->count; member++) {
        if (read_clock(crew, member, &reading, err) < 0)
            return error_code(err);
        uint64_t drift_ns = (uint64_t)llabs((int64_t)(reading.offset_ns - member->clock_offset_ns));
        member->clock_error_ns = max_u64(member->clock_error_ns, drift_ns + reading.error_ns);
    }
    return 0;
}
