#include "libweir/copies.h"

#include <stdlib.h>

void copies_init(struct copies *copies, struct monitor *monitor)
{
    copies->monitor = monitor;
    list_init(&copies->queued);
    pthread_cond_init(&copies->wake, NULL);
}

void copies_destroy(struct copies *copies)
{
    if (copies->has_thread) {
        monitor_lock(copies->monitor);
        copies->is_ending = true;
        pthread_cond_signal(&copies->wake);
        monitor_unlock(copies->monitor);
        pthread_join(copies->thread.id, NULL);
    }
    pthread_cond_destroy(&copies->wake);
}

static void finish(struct copies *copies, struct copy *copy)
{
    struct error err;
    monitor_unlock(copies->monitor);
    bool has_failed = gpu_copy_finish(&copy->work, &err) < 0 && copy->position != NO_POSITION;
    monitor_lock(copies->monitor);
    if (has_failed)
        error_format_prefix(&err, "the message at position %" PRIu64, copy->position);
    if (has_failed && copies->failure.code == 0)
        copies->failure = err;
    list_remove(&copy->node);
    copies->over_count++;
    copies->on_over(copies, copy, has_failed ? &err : NULL);
    free(copy);
    monitor_signal(copies->monitor);
}

static void *run(void *argument)
{
    struct copies *copies = argument;
    pthread_setname_np(pthread_self(), "weir-gpu");
    monitor_lock(copies->monitor);
    while (!copies->is_ending || !list_is_empty(&copies->queued)) {
        if (list_is_empty(&copies->queued))
            pthread_cond_wait(&copies->wake, &copies->monitor->lock);
        else
            finish(copies, OWNER_OF(copies->queued.next, struct copy, node));
    }
    monitor_unlock(copies->monitor);
    return NULL;
}

static bool overlaps(const struct gpu_range *range, uintptr_t start, uint64_t bytes)
{
    return range->gpu != NULL && start < range->start + range->bytes &&
           range->start < start + bytes;
}

int copies_register(struct copies *copies, struct gpu_range range, struct error *err)
{
    unsigned slot = GPU_RANGES_MAX;
    for (unsigned i = GPU_RANGES_MAX; i-- > 0;) {
        if (overlaps(&copies->ranges[i], range.start, range.bytes))
            return error_set(err, -EINVAL, "some of that memory is registered already");
        if (copies->ranges[i].gpu == NULL)
            slot = i;
    }
    if (slot == GPU_RANGES_MAX)
        return error_set(err, -EINVAL,
                         "%d ranges on GPUs are registered, which is the limit; use WEIR_ON_GPU",
                         GPU_RANGES_MAX);
    copies->ranges[slot] = range;
    copies->range_count = (unsigned)max_u64(copies->range_count, slot + 1);
    return 0;
}

struct gpu_range *copies_find_range(struct copies *copies, const void *memory)
{
    for (unsigned i = 0; i < copies->range_count; i++)
        if (overlaps(&copies->ranges[i], (uintptr_t)memory, 1))
            return &copies->ranges[i];
    return NULL;
}

static bool is_in_use(const struct copies *copies, const struct gpu_range *range)
{
    LIST_EACH(copy, &copies->queued, struct copy, node)
        if (overlaps(range, copy->work.device, copy->work.bytes))
            return true;
    return false;
}

int copies_unregister(struct copies *copies, struct gpu_range *range, struct deadline *deadline,
                      struct error *err)
{
    const struct gpu_range leaving = *range;
    while (is_in_use(copies, &leaving))
        if (monitor_wait(copies->monitor, deadline, err) < 0)
            return error_code(err);
    if (range->start == leaving.start)
        range->gpu = NULL;
    return 0;
}

static int find_gpu(struct copies *copies, const struct gpu **gpu, const void *memory,
                    uint64_t bytes, struct error *err)
{
    const struct gpu_range *range = copies_find_range(copies, memory);
    if (range != NULL) {
        *gpu = range->gpu;
        return range_fits((uintptr_t)memory - range->start, bytes, range->bytes)
                   ? 0
                   : error_set(err, -EINVAL,
                               "%" PRIu64 " bytes reach past the end of that registered range",
                               bytes);
    }
    monitor_unlock(copies->monitor);
    int status = gpu_find_owner(gpu, memory, bytes, err);
    monitor_lock(copies->monitor);
    if (status == 0 && *gpu == NULL)
        return error_set(err, -EINVAL, "%p is not in the memory of a GPU", memory);
    return status;
}

int copies_prepare(struct copies *copies, struct copy **out, const void *memory, uint64_t bytes,
                   struct error *err)
{
    const struct gpu *gpu = NULL;
    if (find_gpu(copies, &gpu, memory, bytes, err) < 0 ||
        (!copies->has_thread && thread_start(&copies->thread, run, copies, err) < 0))
        return error_code(err);
    copies->has_thread = true;
    if ((*out = calloc(1, sizeof(**out))) == NULL)
        return error_no_memory(err);
    (*out)->work = (struct gpu_copy){ .gpu = gpu, .device = (uintptr_t)memory, .bytes = bytes };
    (*out)->position = NO_POSITION;
    return 0;
}

int copies_start(struct copies *copies, struct copy *copy, struct error *err)
{
    monitor_unlock(copies->monitor);
    int status = gpu_copy_start(&copy->work, err);
    monitor_lock(copies->monitor);
    return status;
}

void copies_add(struct copies *copies, struct copy *copy)
{
    list_append(&copies->queued, &copy->node);
    copies->added_count++;
    pthread_cond_signal(&copies->wake);
}

uint64_t copies_first_position(const struct copies *copies)
{
    LIST_EACH(copy, &copies->queued, struct copy, node)
        if (copy->position != NO_POSITION)
            return copy->position;
    return NO_POSITION;
}

static bool has_any_up_to(const struct copies *copies, uint64_t position)
{
    LIST_EACH(copy, &copies->queued, struct copy, node)
        if (copy->position <= position)
            return true;
    return false;
}

int copies_await(struct copies *copies, uint64_t position, struct deadline *deadline,
                 struct error *err)
{
    while (has_any_up_to(copies, position))
        if (monitor_wait(copies->monitor, deadline, err) < 0)
            return error_code(err);
    if (copies->failure.code != 0)
        *err = copies->failure;
    return copies->failure.code;
}
