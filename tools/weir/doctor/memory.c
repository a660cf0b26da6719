/* Whether the pools can be pinned, and whether they will be on huge pages. */
#include <string.h>

#include "base/units.h"
#include "brokerd/needs.h"
#include "client/receiver/setup.h"
#include "client/sender/setup.h"
#include "host/kernel.h"
#include "host/memory.h"
#include "weir/doctor/checks.h"

static struct needs needs_of(const struct checks *checks, enum role role)
{
    static struct needs (*const functions[])(const struct conf *, const struct transport *,
                                             unsigned) = {
        [ROLE_SENDER] = sender_needs,
        [ROLE_BROKER] = broker_needs,
        [ROLE_RECEIVER] = receiver_needs,
    };
    const struct endpoint_list *locals = &checks->setups[role].locals;
    struct needs most = { 0 };
    for (unsigned i = 0; i < locals->count; i++) {
        const struct transport *transport = locals->items[i].transport;
        const struct needs needs =
            functions[role](checks->conf, transport, endpoints_count_on(locals, transport));
        most.pool_bytes = needs.pool_bytes;
        if (transport->locked_bytes > 0)
            most.locked_bytes = max_u64(most.locked_bytes, needs.locked_bytes);
    }
    return most;
}

/* The limit is for each process. */
static void examine_locked(struct checks *checks, enum role largest_role, uint64_t need_bytes)
{
    static const char remedy[] =
        "run \"ulimit -l unlimited\" first, which takes \"* - memlock unlimited\" in "
        "/etc/security/limits.conf and a new login; Weir's systemd units have "
        "LimitMEMLOCK=infinity";
    uint64_t limit = host_locked_memory_limit();
    const struct quantity shown =
        limit == UINT64_MAX ? (struct quantity){ "unlimited" } : format_size(limit);
    if (need_bytes > limit)
        checks_add_finding(checks, FINDING_FAILED, "locked memory",
                           "the limit is %s, and %s would pin %s; %s", shown.text,
                           role_defs[largest_role].program, format_size(need_bytes).text, remedy);
    else if (need_bytes > 0)
        checks_add_finding(checks, FINDING_OK, "locked memory",
                           "%s, and %s would pin %s for a stream", shown.text,
                           role_defs[largest_role].program, format_size(need_bytes).text);
    else if (limit == UINT64_MAX)
        checks_add_finding(checks, FINDING_OK, "locked memory", "unlimited");
    else
        checks_add_finding(checks, FINDING_OK, "locked memory",
                           "%s, and only verbs pins any. For that, %s", shown.text, remedy);
}

static void examine_huge_pages(struct checks *checks, uint64_t wanted_count)
{
    static const char folder[] = "/sys/kernel/mm/hugepages/hugepages-2048kB";
    char modes[KERNEL_LINE_BYTES];
    uint64_t free_count = 0;
    uint64_t total_count = 0;
    kernel_read_number(&free_count, folder, "free_hugepages");
    kernel_read_number(&total_count, folder, "nr_hugepages");
    if (free_count >= wanted_count)
        checks_add_finding(checks, FINDING_OK, "huge pages",
                           "%" PRIu64 " are free, and the pools take %" PRIu64, free_count,
                           wanted_count);
    else if (kernel_read_line(modes, "/sys/kernel/mm/transparent_hugepage", "enabled") &&
             strstr(modes, "[never]") == NULL)
        checks_add_finding(checks, FINDING_OK, "huge pages",
                           "transparent ones: %" PRIu64
                           " reserved ones are free, and the pools would take %" PRIu64,
                           free_count, wanted_count);
    else
        checks_add_finding(checks, FINDING_WARNING, "huge pages",
                           "transparent ones are off, and only %" PRIu64 " of the pools' %" PRIu64
                           " are reserved and free; run \"sysctl vm.nr_hugepages=%" PRIu64 "\"",
                           free_count, wanted_count, total_count + wanted_count - free_count);
}

void examine_memory(struct checks *checks)
{
    enum role largest_role = ROLE_SENDER;
    struct needs all = { 0 };
    const struct memory_limit host = host_memory_limit("");
    for (enum role role = 0; role < ROLE_COUNT; role++) {
        const struct needs needs = needs_of(checks, role);
        largest_role = needs.locked_bytes > all.locked_bytes ? role : largest_role;
        all.locked_bytes = max_u64(all.locked_bytes, needs.locked_bytes);
        all.pool_bytes += needs.pool_bytes;
        uint64_t limit = checks->conf->broker.memory_limit;
        if (role == ROLE_BROKER && limit != 0 && needs.pool_bytes > limit)
            checks_add_finding(
                checks, FINDING_FAILED, "memory",
                "a stream with one receiver would take %s, and broker.memory_limit is %s; raise it",
                format_size(needs.pool_bytes).text, format_size(limit).text);
        if (needs.pool_bytes > host.bytes)
            checks_add_finding(checks, FINDING_FAILED, "memory",
                               "%s's pools would take %s, and this %s has %s; lower message_size, "
                               "messages_per_batch or max_concurrent_batches",
                               role_defs[role].program, format_size(needs.pool_bytes).text,
                               host.is_cgroups ? "cgroup" : "host", format_size(host.bytes).text);
    }
    examine_locked(checks, largest_role, all.locked_bytes);
    examine_huge_pages(checks, divide_up(all.pool_bytes, 2 * MIB));
}
