#include "host/cpus.h"

#include <hwloc.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <strings.h>

static cpu_set_t allowed;
static pthread_once_t allowed_once = PTHREAD_ONCE_INIT;

static void remember_allowed(void)
{
    sched_getaffinity(0, sizeof(allowed), &allowed);
}

static int collect(struct cpu_list *list, hwloc_const_bitmap_t set, struct error *err)
{
    pthread_once(&allowed_once, remember_allowed);
    for (int cpu = hwloc_bitmap_first(set); cpu >= 0; cpu = hwloc_bitmap_next(set, cpu)) {
        if (cpu >= CPU_SETSIZE || !CPU_ISSET((size_t)cpu, &allowed))
            return error_set(err, -EINVAL,
                             "CPU %d is not one that this process may use; \"taskset -cp $$\" "
                             "lists them",
                             cpu);
        if (list->count == CORES_MAX)
            return error_set(err, -E2BIG, "too many CPUs; list at most %d", CORES_MAX);
        list->cpus[list->count++] = cpu;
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

int cpu_list_parse(struct cpu_list *list, const char *text, struct error *err)
{
    if (strcasecmp(text, "auto") == 0) {
        *list = (struct cpu_list){ .cpus = { CPU_ANY }, .count = 1 };
        return 0;
    }
    list->count = 0;
    hwloc_bitmap_t set = hwloc_bitmap_alloc();
    int status = 0;
    if (!has_only_short_numbers(text) || hwloc_bitmap_list_sscanf(set, text) < 0 ||
        hwloc_bitmap_weight(set) <= 0)
        status = error_set(err, -EINVAL,
                           "\"%s\" is not a list of CPUs; write \"auto\" or one such as \"2,8-11\"",
                           text);
    else
        status = collect(list, set, err);
    hwloc_bitmap_free(set);
    return status;
}

void cpu_bind(int cpu)
{
    pthread_once(&allowed_once, remember_allowed);
    cpu_set_t set = allowed;
    if (cpu != CPU_ANY) {
        CPU_ZERO(&set);
        CPU_SET((size_t)cpu, &set);
    }
    sched_setaffinity(0, sizeof(set), &set);
}
