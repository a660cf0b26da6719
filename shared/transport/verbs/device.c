/* This checks that there is an RDMA device, and keeps those in use open. */
#include <pthread.h>

#include "host/devices.h"
#include "transport/verbs/internal.h"

void device_use(struct ibv_context *context)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct ibv_context *used[RDMA_DEVICES_MAX];
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < RDMA_DEVICES_MAX && used[i] != context; i++) {
        if (used[i] == NULL) {
            used[i] = context;
            /* The list is kept for good. Or rdma_cm would free a removed device's context along
             * with its last id, under its watcher and the memory regions that are left. */
            (void)rdma_get_devices(NULL);
            if (transport_hooks.on_rdma_device != NULL)
                transport_hooks.on_rdma_device(context);
            break;
        }
    }
    pthread_mutex_unlock(&lock);
}

int verbs_check(const struct address *address, struct error *err)
{
    if (!host_has_rdma_device())
        return error_set(err, -ENODEV,
                         "verbs needs an RDMA device, and this host has none; load its driver and "
                         "install its rdma-core provider, or use tcp or shm");
    if (!address_is_loopback(address))
        return 0;
    error_format(err, -ENODEV, "verbs cannot use the loopback address %s",
                 address_in_numbers(address).host);
    host_suggest_rdma_addresses(err);
    return error_code(err);
}
