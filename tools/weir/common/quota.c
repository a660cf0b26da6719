#include "weir/common/quota.h"

#include <stdlib.h>
#include <string.h>

#include "base/path.h"
#include "host/kernel.h"

struct cgroup {
    int version; /* 0 if there is none */
    char path[PATH_MAX];
    /* Its hierarchy's mount, which in a container may show only a part. */
    char mount_point[PATH_MAX];
    char mount_root[PATH_MAX];
};

static void each_line(const char *folder, const char *name, void (*take)(char *line, void *context),
                      void *context)
{
    char path[PATH_MAX];
    char *line = NULL;
    size_t size = 0;
    FILE *file = fopen(text_format(path, sizeof(path), "%s/%s", folder, name), "re");
    if (file == NULL)
        return;
    while (getline(&line, &size, file) > 0) {
        line[strcspn(line, "\n")] = '\0';
        take(line, context);
    }
    free(line);
    fclose(file);
}

static bool lists_cpu(char *controllers)
{
    while (controllers != NULL)
        if (strcmp(strsep(&controllers, ","), "cpu") == 0)
            return true;
    return false;
}

/* "ID:CONTROLLERS:PATH". Where both versions are mounted, v2 has only what v1 has not taken. */
static void take_membership(char *line, void *context)
{
    struct cgroup *cgroup = context;
    strsep(&line, ":");
    char *controllers = strsep(&line, ":");
    if (line == NULL || cgroup->version == 1)
        return;
    int version = controllers[0] == '\0' ? 2 : lists_cpu(controllers);
    if (version == 0)
        return;
    cgroup->version = version;
    text_format(cgroup->path, sizeof(cgroup->path), "%s", line);
}

/* The kernel writes a space as \040. */
static char *unescape(char *path)
{
    char *out = path;
    for (const char *in = path; *in != '\0'; out++) {
        bool is_escape = in[0] == '\\' && strspn(in + 1, "01234567") >= 3;
        *out = (char)(is_escape ? (in[1] - '0') << 6 | (in[2] - '0') << 3 | (in[3] - '0') : in[0]);
        in += is_escape ? 4 : 1;
    }
    *out = '\0';
    return path;
}

/* "ID PARENT DEVICE ROOT POINT ... - TYPE SOURCE OPTIONS". The one that shows most is kept. */
static void take_mount(char *line, void *context)
{
    struct cgroup *cgroup = context;
    char *tail = strstr(line, " - ");
    char *fields[5];
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        fields[i] = strsep(&line, " ");
    if (tail == NULL || line == NULL || line > tail)
        return;
    const char *type = cgroup->version == 2 ? " - cgroup2 " : " - cgroup ";
    if (strncmp(tail, type, strlen(type)) != 0 ||
        (cgroup->version == 1 && !lists_cpu(strrchr(tail, ' ') + 1)) ||
        !path_is_under(cgroup->path, unescape(fields[3])) ||
        (cgroup->mount_root[0] != '\0' && strlen(fields[3]) > strlen(cgroup->mount_root)))
        return;
    text_format(cgroup->mount_root, sizeof(cgroup->mount_root), "%s", fields[3]);
    text_format(cgroup->mount_point, sizeof(cgroup->mount_point), "%s", unescape(fields[4]));
}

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

/* Gives NULL if it has none, which v1 writes as "-1" and v2 as "max". */
static json_t *read_quota(const struct cgroup *cgroup, const char *folder)
{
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
        return NULL;
    json_t *quota =
        json_pack("{so si sf so}", "cgroup",
                  json_readable(text_format(name, sizeof(name), "%s", cgroup->path)), "version",
                  cgroup->version, "cpus", (double)quota_us / (double)period_us, "period_us",
                  json_count(period_us));
    each_line(folder, "cpu.stat", take_count, quota);
    return quota;
}

json_t *quotas_read(const char *root)
{
    struct cgroup cgroup = { 0 };
    json_t *quotas = json_array();
    each_line(root, "proc/self/cgroup", take_membership, &cgroup);
    /* One outside this cgroup namespace starts with "/..", and is in no mount. */
    if (cgroup.version != 0 && cgroup.path[0] == '/' && !path_is_under(cgroup.path, "/.."))
        each_line(root, "proc/self/mountinfo", take_mount, &cgroup);
    if (cgroup.mount_root[0] == '\0')
        return quotas;
    for (;;) {
        char folder[PATH_MAX];
        const char *below = cgroup.path + strlen(cgroup.mount_root);
        text_format(folder, sizeof(folder), "%s%s/%s", root, cgroup.mount_point, below);
        json_array_append_new(quotas, read_quota(&cgroup, folder));
        if (below[0] == '\0')
            return quotas;
        char *slash = strrchr(cgroup.path, '/');
        slash[slash == cgroup.path] = '\0';
    }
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
