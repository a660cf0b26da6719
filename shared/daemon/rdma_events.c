#include "daemon/rdma_events.h"

#include <rdma/rdma_cma.h>

#include "base/diag.h"
#include "host/cpus.h"
#include "reactor/thread.h"
#include "transport/transport.h"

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

void rdma_events_watch(struct ibv_context *context)
{
    static struct thread threads[RDMA_DEVICES_MAX];
    static unsigned count;
    struct thread *thread = &threads[count++];
    struct error err;
    if (thread_start(thread, watch, context, &err) == 0)
        pthread_detach(thread->id);
    else
        diag_warning("the events of an RDMA device will go unreported: %s", err.text);
}
