#include "host/cpus.h"

#include <hwloc.h>
#include <pthread.h>
#include <string.h>
#include <strings.h>

static cpu_set_t allowed;
static pthread_once_t allowed_once = PTHREAD_ONCE_INIT;

static void remember_allowed(void)
{
    sched_getaffinity(0, sizeof(allowed), &allowed);
}

const cpu_set_t *cpus_allowed(void)
{
    pthread_once(&allowed_once, remember_allowed);
    return &allowed;
}

static int collect(cpu_set_t *cpus, hwloc_const_bitmap_t set, struct error *err)
{
    for (int cpu = hwloc_bitmap_first(set); cpu >= 0; cpu = hwloc_bitmap_next(set, cpu)) {
        if (cpu >= CPU_SETSIZE || !CPU_ISSET((size_t)cpu, cpus_allowed()))
            return error_set(err, -EINVAL,
                             "CPU %d is not one that this process may use; \"taskset -cp $$\" "
                             "lists them",
                             cpu);
        if (CPU_COUNT(cpus) == CORES_MAX)
            return error_set(err, -E2BIG, "too many CPUs; list at most %d", CORES_MAX);
        CPU_SET((size_t)cpu, cpus);
    }
    return 0;
}

/* hwloc sizes its bitmap by the largest number that it meets. */
static bool has_only_short_numbers(const char *text)
{
    for (size_t digits = 0; *text != '\0'; text += digits + strspn(text + digits, ",- ")) {
        digits = strspn(text, "0123456789");
        if (digits == 0 || digits > 5)
            return false;
    }
    return true;
}

int cpus_parse(cpu_set_t *cpus, const char *text, struct error *err)
{
    CPU_ZERO(cpus);
    if (strcasecmp(text, "auto") == 0)
        return 0;
    hwloc_bitmap_t set = hwloc_bitmap_alloc();
    if (set == NULL)
        return error_no_memory(err);
    int status = 0;
    if (!has_only_short_numbers(text) || hwloc_bitmap_list_sscanf(set, text) < 0 ||
        hwloc_bitmap_weight(set) <= 0)
        status = error_set(err, -EINVAL,
                           "\"%s\" is not a list of CPUs; write \"auto\" or one such as \"2,8-11\"",
                           text);
    else
        status = collect(cpus, set, err);
    hwloc_bitmap_free(set);
    return status;
}

char *cpus_format(char *out, size_t size, const cpu_set_t *cpus)
{
    hwloc_bitmap_t set = hwloc_bitmap_alloc();
    if (set == NULL)
        return text_format(out, size, "?");
    for (unsigned cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, cpus))
            hwloc_bitmap_set(set, cpu);
    hwloc_bitmap_list_snprintf(out, size, set);
    hwloc_bitmap_free(set);
    return out;
}

void cpus_bind(const cpu_set_t *cpus)
{
    cpus_allowed(); /* which cannot be asked for afterwards */
    sched_setaffinity(0, sizeof(*cpus), cpus);
}
