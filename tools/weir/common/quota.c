#include "weir/common/quota.h"

#include <stdlib.h>
#include <string.h>

#include "base/path.h"
#include "host/cgroup.h"
#include "host/kernel.h"

static const struct {
    const char *name; /* in cpu.stat */
    const char *field;
    uint64_t unit;
} counts[] = {
    { "nr_periods", "periods", 1 },
    { "nr_throttled", "throttled_periods", 1 },
    { "throttled_time", "throttled_ns", 1 },
    { "throttled_usec", "throttled_ns", MICROSECOND },
};

static void take_count(char *line, void *quota)
{
    const char *name = strsep(&line, " ");
    for (size_t i = 0; line != NULL && i < COUNT_OF(counts); i++)
        if (strcmp(name, counts[i].name) == 0)
            json_object_set_new(quota, counts[i].field,
                                json_count(strtoull(line, NULL, 10) * counts[i].unit));
}

/* For none, v1 writes "-1" and v2 "max". */
static void add_quota(const struct cgroup *cgroup, void *quotas)
{
    const char *folder = cgroup->folder;
    char line[KERNEL_LINE_BYTES];
    char name[PATH_MAX];
    uint64_t quota_us = 0;
    uint64_t period_us = 0;
    if (cgroup->version == 1) {
        kernel_read_number(&quota_us, folder, "cpu.cfs_quota_us");
        kernel_read_number(&period_us, folder, "cpu.cfs_period_us");
    } else if (kernel_read_line(line, folder, "cpu.max")) {
        char *rest = NULL;
        quota_us = strtoull(line, &rest, 10);
        period_us = strtoull(rest, NULL, 10);
    }
    if (quota_us == 0 || period_us == 0)
        return;
    json_t *quota =
        json_pack("{so si sf so}", "cgroup",
                  json_readable(text_format(name, sizeof(name), "%s", cgroup->path)), "version",
                  cgroup->version, "cpus", (double)quota_us / (double)period_us, "period_us",
                  json_count(period_us));
    kernel_each_line(folder, "cpu.stat", take_count, quota);
    json_array_append_new(quotas, quota);
}

json_t *quotas_read(const char *root)
{
    json_t *quotas = json_array();
    cgroups_each(root, "cpu", add_quota, quotas);
    return quotas;
}

static const json_t *same_in(const json_t *quotas, const json_t *quota)
{
    JSON_EACH(other, quotas)
        if (json_equal(json_find(other, "cgroup"), json_find(quota, "cgroup")))
            return other;
    return NULL;
}

json_t *quotas_between(const json_t *earlier, const json_t *later)
{
    json_t *quotas = json_array();
    JSON_EACH(now, later) {
        const json_t *then = same_in(earlier, now);
        json_t *quota = json_copy(now);
        for (size_t i = 0; i < COUNT_OF(counts); i++) {
            uint64_t count = json_find_count(now, counts[i].field);
            count -= min_u64(count, json_find_count(then, counts[i].field));
            json_object_set_new(quota, counts[i].field, json_count(count));
        }
        json_array_append_new(quotas, quota);
    }
    return quotas;
}

bool quota_is_tighter(const json_t *quota, const json_t *other)
{
    uint64_t ns = json_find_count(quota, "throttled_ns");
    uint64_t other_ns = json_find_count(other, "throttled_ns");
    return other == NULL || ns > other_ns ||
           (ns == other_ns && json_find_number(quota, "cpus") < json_find_number(other, "cpus"));
}
