#include "host/memory.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/units.h"
#include "host/cgroup.h"
#include "host/kernel.h"

uint64_t host_memory_bytes(void)
{
    return (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
}

static void lower(struct memory_limit *limit, uint64_t bytes)
{
    if (bytes > 0 && bytes < limit->bytes)
        *limit = (struct memory_limit){ bytes, true };
}

/* It counts the ancestors that a container's mount hides. */
static void take_inherited_limit(char *line, void *limit)
{
    if (strcmp(strsep(&line, " "), "hierarchical_memory_limit") == 0 && line != NULL)
        lower(limit, strtoull(line, NULL, 10));
}

/* For none, v1 writes a huge number and v2 "max". Above memory.high, a process all but stops. */
static void take_limits(const struct cgroup *cgroup, void *limit)
{
    static const char *const names[] = { "memory.max", "memory.high", "memory.limit_in_bytes" };
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        uint64_t bytes = 0;
        if (kernel_read_number(&bytes, cgroup->folder, names[i]))
            lower(limit, bytes);
    }
    if (cgroup->version == 1)
        kernel_each_line(cgroup->folder, "memory.stat", take_inherited_limit, limit);
}

struct memory_limit host_memory_limit(const char *root)
{
    struct memory_limit limit = { host_memory_bytes(), false };
    cgroups_each(root, "memory", take_limits, &limit);
    return limit;
}

static uint64_t soft_limit(void)
{
    struct rlimit limit = { 0 };
    getrlimit(RLIMIT_MEMLOCK, &limit);
    return limit.rlim_cur == RLIM_INFINITY ? UINT64_MAX : limit.rlim_cur;
}

/*
 * CAP_IPC_LOCK lifts the limit, but not when it is held in a user namespace, so the kernel is
 * asked: locking untouched pages on fault applies the same rule and uses no memory.
 */
static bool may_lock(uint64_t bytes)
{
    void *range = mmap(NULL, bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (range == MAP_FAILED)
        return false;
    bool allowed = syscall(SYS_mlock2, range, bytes, MLOCK_ONFAULT) == 0;
    munmap(range, bytes);
    return allowed;
}

uint64_t host_locked_memory_limit(void)
{
    uint64_t limit = soft_limit();
    return limit == UINT64_MAX || may_lock(limit + MIB) ? UINT64_MAX : limit;
}

void host_explain_locked_memory(struct error *err)
{
    uint64_t limit = host_locked_memory_limit();
    if (limit == UINT64_MAX)
        return;
    text_append(err->text, sizeof(err->text),
                "; the locked-memory limit is %s. Raise it (\"ulimit -l unlimited\", memlock in "
                "/etc/security/limits.conf, or LimitMEMLOCK=infinity under systemd), or lower "
                "message_size, messages_per_batch or max_concurrent_batches",
                format_size(limit).text);
}

int host_check_locked_memory(uint64_t need_bytes, struct error *err)
{
    if (need_bytes <= host_locked_memory_limit())
        return 0;
    error_format(err, -ERROR_TOO_LARGE, "the pools need %s of locked memory",
                 format_size(need_bytes).text);
    host_explain_locked_memory(err);
    return error_code(err);
}
