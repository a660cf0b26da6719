/*
 * This file reads the CPU quotas of this process's cgroup and of those above it, in cgroup v1 or
 * v2. A cgroup that has used its quota is throttled: none of it runs until the next period.
 */
#pragma once

#include "base/json.h"

/*
 * [{ "cgroup", "version", "cpus", "period_us", "periods", "throttled_periods", "throttled_ns" }],
 * for each that has a quota, the innermost first. The time is summed over CPUs. `root` goes before
 * /proc and the mount points, and is empty but in tests.
 */
json_t *quotas_read(const char *root);
/* The same with only what was counted between two readings. `earlier` may be NULL. */
json_t *quotas_between(const json_t *earlier, const json_t *later);
/* Whether it was throttled for longer, or else allows less. `other` may be NULL. */
bool quota_is_tighter(const json_t *quota, const json_t *other);
