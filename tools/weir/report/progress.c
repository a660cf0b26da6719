#include "weir/report/progress.h"

#include <math.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/diag.h"
#include "base/units.h"

#define WIPE "\r\033[K"
#define RATE_PERIOD_NS (400 * MILLISECOND)

static void renew_rate(struct progress *progress, uint64_t delivered_bytes, uint64_t now_ns)
{
    if (progress->last_ns != 0) {
        if (now_ns - progress->last_ns < RATE_PERIOD_NS)
            return;
        double rate = (double)(delivered_bytes - progress->last_bytes) /
                      clock_seconds(now_ns - progress->last_ns);
        text_format(progress->rate, sizeof(progress->rate), ", %s",
                    format_rate((uint64_t)rate).text);
    }
    progress->last_bytes = delivered_bytes;
    progress->last_ns = now_ns;
}

const char *progress_describe(struct progress *progress, uint64_t delivered_bytes,
                              uint64_t total_bytes, const char *stall, uint64_t now_ns)
{
    char *line = progress->line;
    const size_t size = sizeof(progress->line);
    if (total_bytes == 0) {
        /* A sweep's next run counts from zero again. */
        *progress = (struct progress){ 0 };
        return line;
    }
    renew_rate(progress, delivered_bytes, now_ns);
    text_format(line, size, "delivered %s", format_size(delivered_bytes).text);
    if (total_bytes != UINT64_MAX)
        text_append(line, size, " of %s (%.0f%%)", format_size(total_bytes).text,
                    floor(100.0 * (double)delivered_bytes / (double)total_bytes));
    text_append(line, size, "%s", progress->rate);
    if (stall != NULL)
        text_append(line, size, ", stalled: %s", stall);
    return line;
}

void progress_show(uint64_t delivered_bytes, uint64_t total_bytes, const char *stall)
{
    static struct progress progress;
    fprintf(stderr, WIPE "%s",
            progress_describe(&progress, delivered_bytes, total_bytes, stall, clock_now_ns()));
}

void progress_log(uint64_t delivered_bytes, uint64_t total_bytes, const char *stall)
{
    static struct progress progress;
    static uint64_t due_ns;
    uint64_t now_ns = clock_now_ns();
    const char *line = progress_describe(&progress, delivered_bytes, total_bytes, stall, now_ns);
    if (due_ns != 0 && now_ns >= due_ns && total_bytes > 0)
        diag_info("%s", line);
    if (now_ns >= due_ns)
        due_ns = now_ns + SECOND;
}
