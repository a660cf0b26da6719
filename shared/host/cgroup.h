/* This file finds this process's cgroup and those above it, in cgroup v1 or v2. */
#pragma once

struct cgroup {
    int version;
    const char *path;   /* in its hierarchy */
    const char *folder; /* that has its files */
};

typedef void cgroup_visitor_fn(const struct cgroup *cgroup, void *context);

/*
 * Visits those that a mount shows, the innermost first. `controller` is such as "cpu". `root` goes
 * before /proc and the mount points, and is empty but in tests.
 */
void cgroups_each(const char *root, const char *controller, cgroup_visitor_fn *visit,
                  void *context);
