/* RDMA devices: whether there is one, and the events that belong to no completion queue. */
#include "base/diag.h"
#include "host/cpus.h"
#include "host/devices.h"
#include "reactor/workers.h"
#include "transport/verbs/internal.h"

#define DEVICES_MAX 64

static void handle_event(struct ibv_context *context, const struct ibv_async_event *event)
{
    switch (event->event_type) {
    case IBV_EVENT_COMM_EST:
        /* Data overtook the last message of the handshake. Until this event is acknowledged,
         * neither the queue pair nor its id can be destroyed. */
        rdma_notify(event->element.qp->qp_context, IBV_EVENT_COMM_EST);
        break;
    case IBV_EVENT_CQ_ERR:
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_PORT_ERR:
    case IBV_EVENT_DEVICE_FATAL:
        /* The links that it touches end by a failed completion, or by their deadline. */
        diag_warning("%s reports: %s", ibv_get_device_name(context->device),
                     ibv_event_type_str(event->event_type));
        break;
    default:
        break;
    }
}

static void *watch(void *context)
{
    cpus_bind(cpus_allowed());
    for (bool alive = true; alive;) {
        struct ibv_async_event event;
        if (ibv_get_async_event(context, &event) < 0) {
            alive = errno == EINTR;
            continue;
        }
        handle_event(context, &event);
        alive = event.event_type != IBV_EVENT_DEVICE_FATAL;
        ibv_ack_async_event(&event);
    }
    return NULL;
}

/* rdma_cm opens each device once for the whole process, so one thread serves all cores. */
void device_watch(struct ibv_context *context)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct ibv_context *watched[DEVICES_MAX];
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < DEVICES_MAX && watched[i] != context; i++) {
        if (watched[i] == NULL) {
            watched[i] = context;
            /* The list is kept for good. Or rdma_cm would free a removed device's context along
             * with its last id, under this thread and the memory regions that are left. */
            (void)rdma_get_devices(NULL);
            pthread_detach(thread_start(watch, context));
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
    error_format(err, -ENODEV, "verbs cannot use the loopback address %s", address->host);
    host_suggest_rdma_addresses(err);
    return error_code(err);
}
