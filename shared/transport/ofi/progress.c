/*
 * Posting operations and reaping them. Many providers move only while their queue is read, even to
 * answer a peer's pull. So a port sleeps on the wait descriptor only when fi_trywait() allows it,
 * and unless traffic is known to wake that, it looks again after a pause that grows while idle.
 */
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <sched.h>

#include "transport/ofi/internal.h"

#define COMPLETIONS_MAX 32
/* Longer than the shortest pause, or two ends would each sleep through the other's answer. */
#define SPIN_NS (2 * MILLISECOND)
#define PAUSE_MIN_NS MILLISECOND
#define PAUSE_MAX_NS (16 * MILLISECOND)

static ssize_t try_to_post(struct port *port, struct operation *operation)
{
    const struct pull *pull = operation->pull;
    if (operation->kind == OPERATION_READ)
        return fi_read(port->endpoint, pull->data, pull->bytes,
                       memory_descriptor(pull->destination), port->peer,
                       memory_remote_address(pull->source, pull->offset), pull->source.key,
                       &operation->context);
    void *descriptor = memory_descriptor(operation->owner->datagrams_exposure);
    if (operation->kind == OPERATION_SEND)
        return fi_send(port->endpoint, operation->datagram, operation->bytes, descriptor,
                       port->peer, &operation->context);
    return fi_recv(port->endpoint, operation->datagram, sizeof(struct datagram), descriptor,
                   FI_ADDR_UNSPEC, &operation->context);
}

static void fail(struct port *port, long status, const char *what)
{
    struct error err;
    fabric_error(&err, status, what);
    connection_fail_all(port, &err);
}

/* Returns whether any are left. */
static bool post_all(struct port *port)
{
    bool has_more = false;
    for (size_t kind = 0; kind < COUNT_OF(port->unposted) && !port->must_close; kind++) {
        ssize_t status = 0;
        struct operation *operation = NULL;
        while ((operation = LIST_FIRST(&port->unposted[kind], struct operation, node)) != NULL &&
               (status = try_to_post(port, operation)) == 0) {
            list_remove(&operation->node);
            port->active_ns = core_now(port->core);
        }
        if (status != 0 && status != -FI_EAGAIN)
            fail(port, status, "post an operation");
        has_more |= status == -FI_EAGAIN;
    }
    return has_more;
}

static void on_post(struct task *task)
{
    struct port *port = OWNER_OF(task, struct port, post);
    post_all(port);
    loop_poll(port->core, &port->poller);
}

void progress_post(struct port *port, struct operation *operation)
{
    if (port->state != PORT_OPEN)
        return;
    list_append(&port->unposted[operation->kind], &operation->node);
    task_defer(port->core, &port->post);
}

static void take_error(struct port *port)
{
    struct fi_cq_err_entry entry = { 0 };
    struct operation *operation = NULL;
    if (fi_cq_readerr(port->queue, &entry, 0) > 0)
        operation = entry.op_context;
    if (entry.err == FI_ETRUNC && operation != NULL && operation->kind == OPERATION_RECEIVE) {
        progress_post(port, operation); /* no datagram is that long, so it was a stranger's */
        return;
    }
    fail(port, entry.err != 0 ? -entry.err : -EIO,
         operation != NULL && operation->kind == OPERATION_READ ? "pull from the peer"
                                                                : "reach the peer");
}

bool progress_poll(struct port *port)
{
    struct fi_cq_msg_entry entries[COMPLETIONS_MAX];
    ssize_t count = port->state != PORT_OPEN || port->must_close
                        ? -FI_EAGAIN
                        : fi_cq_read(port->queue, entries, COUNT_OF(entries));
    if (count == -FI_EAVAIL)
        take_error(port);
    else if (count < 0 && count != -FI_EAGAIN)
        fail(port, count, "read its queue");
    for (ssize_t i = 0; i < count; i++)
        datagrams_on_completion(OWNER_OF(entries[i].op_context, struct operation, context),
                                entries[i].len);
    if (count > 0) {
        port->active_ns = core_now(port->core);
        connection_wake_all(port);
    }
    return count != 0 && count != -FI_EAGAIN;
}

static bool on_poll(struct poller *poller)
{
    struct port *port = OWNER_OF(poller, struct port, poller);
    bool stays_awake = port->stays_awake;
    port->stays_awake = false;
    /* After fi_trywait(), another read could take the event that was to wake us. */
    if (port->is_armed) {
        port->is_armed = false;
        return stays_awake;
    }
    bool has_found = progress_poll(port);
    if (port->state == PORT_OPEN)
        post_all(port);
    return has_found;
}

static void on_arm(struct poller *poller)
{
    struct port *port = OWNER_OF(poller, struct port, poller);
    struct fid *queue = &port->queue->fid;
    uint64_t now_ns = core_now(port->core);
    uint64_t idle_ns = now_ns - port->active_ns;
    port->is_armed = true;
    if (port->must_close)
        return;
    /* A provider that is connecting refuses operations, and may not say when it is done. */
    bool needs_timer = post_all(port) || port->wait_fd < 0 || !port->has_heard ||
                       port->provider->traits->waking != WAKES_ALWAYS;
    port->stays_awake =
        port->wait_fd >= 0 ? fi_trywait(port->fabric, &queue, 1) != FI_SUCCESS : idle_ns < SPIN_NS;
    if (port->wait_fd < 0 && port->stays_awake)
        sched_yield(); /* the peer may be waiting for this CPU */
    if (port->wait_fd >= 0 && !port->stays_awake)
        ev_io_start(loop_ev(port->core), &port->watcher);
    if (needs_timer && !port->stays_awake && !list_is_linked(&port->timer.node))
        timer_set(port->core, &port->timer,
                  now_ns + min_u64(max_u64(idle_ns / 64, PAUSE_MIN_NS), PAUSE_MAX_NS));
}

static void on_timer(struct timer *timer)
{
    struct port *port = OWNER_OF(timer, struct port, timer);
    loop_poll(port->core, &port->poller);
}

/* It may stay readable until the next fi_trywait(), and would make an idle loop look busy. */
static void on_readable(struct ev_loop *ev, ev_io *watcher, int events)
{
    struct port *port = OWNER_OF(watcher, struct port, watcher);
    ev_io_stop(ev, watcher);
    loop_poll(port->core, &port->poller);
}

void progress_start(struct port *port)
{
    for (size_t kind = 0; kind < COUNT_OF(port->unposted); kind++)
        list_init(&port->unposted[kind]);
    task_init(&port->post, on_post);
    timer_init(&port->timer, on_timer);
    port->poller = (struct poller){ .poll = on_poll, .arm = on_arm };
    list_init(&port->poller.node);
    port->active_ns = core_now(port->core);
    ev_io_init(&port->watcher, on_readable, port->wait_fd, EV_READ);

    loop_poll(port->core, &port->poller);
}

void progress_stop(struct port *port)
{
    task_cancel(&port->post);
    timer_cancel(port->core, &port->timer);
    list_remove(&port->poller.node);
    ev_io_stop(loop_ev(port->core), &port->watcher);
}
