#include "daemon/teams.h"

#include "base/diag.h"

static const struct daemon_core *core_on(const struct daemon_core *cores, size_t cpu)
{
    for (unsigned i = 0; i < cores->count; i++)
        if (CPU_ISSET(cpu, &cores->placement->bindings[i].cpus))
            return &cores[i];
    return NULL;
}

/* A CPU that has a core helps only while that has no stream, and never if that polls busily. */
static struct sum_thread *thread_on(struct teams *teams, const struct daemon_core *cores,
                                    size_t cpu)
{
    const struct daemon_core *core = core_on(cores, cpu);
    enum poll_mode poll = cores->host.conf->pipeline.poll;
    struct sum_thread_setup setup = { .spins = poll != POLL_SLEEP };
    struct error err;
    if (teams->threads[cpu] != NULL || (core != NULL && poll == POLL_BUSY))
        return teams->threads[cpu];
    CPU_SET(cpu, &setup.cpus);
    if (core != NULL)
        setup.stream_count = &stats_file(core->host.stats)->cores[core->index].streams;
    if (sum_thread_start(&teams->threads[cpu], &setup, &err) < 0)
        diag_warning("%s; CPU %zu does not help with checksums", err.text, cpu);
    return teams->threads[cpu];
}

/* From the last CPU down, since streams fill the cores from the first up. */
void teams_start(struct teams *teams, struct daemon_core *cores, const cpu_set_t *listed)
{
    for (unsigned i = 0; i < cores->count; i++) {
        const struct binding *binding = &cores->placement->bindings[i];
        struct sum_team *team = &teams->teams[i];
        for (size_t cpu = CPU_SETSIZE; cpu-- > 0 && team->count < TEAM_THREADS_MAX;) {
            if (!CPU_ISSET(cpu, listed) || CPU_ISSET(cpu, &binding->cpus) ||
                !CPU_ISSET(cpu, &binding->helper_cpus))
                continue;
            team->threads[team->count] = thread_on(teams, cores, cpu);
            team->count += team->threads[team->count] != NULL;
        }
        cores[i].host.core->sum_team = team->count > 0 ? team : NULL;
    }
}

void teams_stop(struct teams *teams)
{
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (teams->threads[cpu] != NULL)
            sum_thread_stop(teams->threads[cpu]);
}
