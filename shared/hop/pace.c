#include "hop/pace.h"

#define FIRST_TRIAL_BYTES (64 * KIB)
#define TRUSTED_BYTES (4 * MIB)
#define STALE_NS SECOND

void pace_on_posted(struct pace *pace, uint64_t bytes, uint64_t now_ns)
{
    if (pace->queued_bytes == 0)
        pace->since_ns = now_ns;
    pace->queued_bytes += bytes;
}

void pace_on_pulled(struct pace *pace, uint64_t bytes, uint64_t now_ns)
{
    if (pace->sample_bytes >= 2 * TRUSTED_BYTES) {
        pace->sample_bytes /= 2;
        pace->sample_ns /= 2;
    }
    pace->queued_bytes -= bytes;
    pace->sample_bytes += bytes;
    pace->sample_ns += now_ns - pace->since_ns;
    pace->since_ns = now_ns;
}

void pace_forget_if_stale(struct pace *pace, uint64_t now_ns)
{
    if (pace->queued_bytes == 0 && now_ns - pace->since_ns >= STALE_NS)
        *pace = (struct pace){ 0 };
}

/* The wait for the next completion counts too, so a rail that has stopped soon looks slow. */
uint64_t pace_time_for(const struct pace *pace, uint64_t bytes, uint64_t now_ns)
{
    if (pace->sample_bytes == 0)
        return pace->queued_bytes == 0 ? 0 : FOREVER;
    uint64_t busy_ns = pace->sample_ns + (pace->queued_bytes > 0 ? now_ns - pace->since_ns : 0);
    double ns = (double)(pace->queued_bytes + bytes) * (double)busy_ns / (double)pace->sample_bytes;
    return ns < (double)INT64_MAX ? (uint64_t)ns : INT64_MAX;
}

uint64_t pace_allowance(const struct pace *pace, uint64_t bytes)
{
    uint64_t trial_bytes = max_u64(pace->sample_bytes, FIRST_TRIAL_BYTES);
    if (pace->sample_bytes >= TRUSTED_BYTES || pace->queued_bytes + bytes <= trial_bytes)
        return bytes;
    return pace->queued_bytes == 0 ? trial_bytes : 0;
}
