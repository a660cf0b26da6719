/* The calls that register a program's memory: a sender's on the host, and either role's on a GPU.
 */
#include "libweir/handle.h"

static int register_range(weir_handle *handle, void *memory, size_t bytes, const struct gpu *gpu,
                          struct error *err)
{
    if (gpu == NULL && handle->role == &sender_role)
        return outbox_register(handle->client, memory, bytes, err);
    if (gpu != NULL && (handle->role == &sender_role || handle->role == &receiver_role))
        return copies_register(&handle->copies, (struct gpu_range){ gpu, (uintptr_t)memory, bytes },
                               err);
    return error_set(err, -EINVAL,
                     "this call is for a sender, or for a receiver with the memory of a GPU, and "
                     "the handle is a %s",
                     handle->role->noun);
}

int weir_register(weir_handle *handle, void *memory, size_t bytes)
{
    const struct gpu *gpu = NULL;
    struct error err;
    int result = memory != NULL && bytes > 0 && bytes <= UINTPTR_MAX - (uintptr_t)memory
                     ? handle_enter(handle, NULL)
                     : handle_misuse("weir_register() needs memory and its size");
    if (result < 0)
        return result;
    monitor_unlock(&handle->monitor);
    int status = gpu_find_owner(&gpu, memory, bytes, &err);
    monitor_lock(&handle->monitor);
    if (status == 0)
        status = register_range(handle, memory, bytes, gpu, &err);
    return handle_leave(handle, status, &err, WEIR_NOT_STORED);
}

static int unregister_range(weir_handle *handle, void *memory, struct deadline *deadline,
                            struct error *err)
{
    struct gpu_range *range = copies_find_range(&handle->copies, memory);
    if (range != NULL && range->start == (uintptr_t)memory)
        return copies_unregister(&handle->copies, range, deadline, err);
    if (handle->role == &sender_role)
        return outbox_unregister(handle->client, memory, deadline, err);
    return error_set(err, -EINVAL, "no registered range starts at that address");
}

int weir_unregister(weir_handle *handle, void *memory, int timeout)
{
    struct deadline deadline = deadline_of(timeout, CALL_UNREGISTER);
    struct error err;
    int result = handle_enter(handle, NULL);
    if (result < 0)
        return result;
    int status = unregister_range(handle, memory, &deadline, &err);
    return handle_leave(handle, status, &err, handle_fate(handle));
}
