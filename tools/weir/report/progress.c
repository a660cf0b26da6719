#include "weir/report/progress.h"

#include <stdio.h>

#include "base/clock.h"
#include "base/diag.h"
#include "base/units.h"

#define WIPE "\r\033[K"
#define RATE_PERIOD_NS (400 * MILLISECOND)

static const char *describe(uint64_t delivered_bytes, uint64_t total_bytes, const char *stall)
{
    static uint64_t last_bytes;
    static uint64_t last_ns;
    static char rate[48];
    uint64_t now_ns = clock_now_ns();
    if (now_ns - last_ns >= RATE_PERIOD_NS && total_bytes > 0) {
        double per_second =
            (double)(delivered_bytes - last_bytes) / clock_seconds(now_ns - last_ns);
        if (last_ns != 0)
            text_format(rate, sizeof(rate), ", %s/s", format_size((uint64_t)per_second).text);
        last_bytes = delivered_bytes;
        last_ns = now_ns;
    }
    static char line[256];
    line[0] = '\0';
    if (total_bytes > 0)
        text_format(line, sizeof(line), "delivered %s", format_size(delivered_bytes).text);
    if (total_bytes > 0 && total_bytes != UINT64_MAX)
        text_append(line, sizeof(line), " of %s (%.0f%%)", format_size(total_bytes).text,
                    100.0 * (double)delivered_bytes / (double)total_bytes);
    text_append(line, sizeof(line), "%s%s%s", total_bytes > 0 ? rate : "",
                stall != NULL ? ", stalled: " : "", stall != NULL ? stall : "");
    return line;
}

void progress_show(uint64_t delivered_bytes, uint64_t total_bytes, const char *stall)
{
    fprintf(stderr, WIPE "%s", describe(delivered_bytes, total_bytes, stall));
}

void progress_log(uint64_t delivered_bytes, uint64_t total_bytes, const char *stall)
{
    static uint64_t due_ns;
    const char *line = describe(delivered_bytes, total_bytes, stall);
    uint64_t now_ns = clock_now_ns();
    if (due_ns != 0 && now_ns >= due_ns && total_bytes > 0)
        diag_info("%s", line);
    if (now_ns >= due_ns)
        due_ns = now_ns + SECOND;
}
