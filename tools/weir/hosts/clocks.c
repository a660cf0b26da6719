#include "weir/hosts/clocks.h"

#include <stdlib.h>

#include "base/units.h"

#define TRIPS_MAX 12
#define GOOD_ERROR_NS (50 * MICROSECOND)

struct reading {
    uint64_t offset_ns;
    int64_t lead_ns;
    uint64_t error_ns;
};

static int read_clock(struct hosts *hosts, struct host *host, struct reading *best,
                      struct error *err)
{
    *best = (struct reading){ hosts->unix_offset_ns, 0, host->agent.pid != 0 ? 0 : FOREVER };
    for (unsigned i = 0; i < TRIPS_MAX && best->error_ns > GOOD_ERROR_NS; i++) {
        host->request = json_pack("{ss}", "op", "clock");
        uint64_t asked_ns = hosts_now_ns(hosts);
        if (hosts_ask(hosts, err) < 0)
            return error_code(err);
        uint64_t error_ns = divide_up(hosts_now_ns(hosts) - asked_ns, 2);
        uint64_t middle_ns = asked_ns + error_ns;
        if (error_ns < best->error_ns)
            *best =
                (struct reading){ middle_ns - json_find_count(host->reply, "monotonic_ns"),
                                  (int64_t)(json_find_count(host->reply, "unix_ns") - middle_ns),
                                  error_ns };
    }
    return 0;
}

int clocks_measure(struct hosts *hosts, struct error *err)
{
    struct reading reading;
    hosts->unix_offset_ns = clock_unix_offset_ns();
    for (struct host *host = hosts->items; host < hosts->items + hosts->count; host++) {
        if (read_clock(hosts, host, &reading, err) < 0)
            return error_code(err);
        if (reading.error_ns > CLOCK_ERROR_MAX_NS)
            return error_set(err, -ETIME,
                             "the clock of %s is known only to within %s, above the limit of %s; "
                             "coordinate from nearer to it, or find what keeps it busy",
                             host->name, format_duration(reading.error_ns).text,
                             format_duration(CLOCK_ERROR_MAX_NS).text);
        host->clock_offset_ns = reading.offset_ns;
        host->clock_lead_ns = reading.lead_ns;
        host->clock_error_ns = reading.error_ns;
    }
    return 0;
}

int clocks_measure_drift(struct hosts *hosts, struct error *err)
{
    struct reading reading;
    for (struct host *host = hosts->items; host < hosts->items + hosts->count; host++) {
        if (read_clock(hosts, host, &reading, err) < 0)
            return error_code(err);
        uint64_t drift_ns = (uint64_t)llabs((int64_t)(reading.offset_ns - host->clock_offset_ns));
        host->clock_error_ns = max_u64(host->clock_error_ns, drift_ns + reading.error_ns);
    }
    return 0;
}
