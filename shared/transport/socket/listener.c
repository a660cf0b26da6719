/* Accepts sockets and reads each one's greeting. A silent one costs a bounded wait, and no more. */
#include <stdlib.h>
#include <unistd.h>

#include "base/diag.h"
#include "host/runtime.h"
#include "reactor/loop.h"
#include "transport/socket/socket.h"

#define STRANGERS_MAX 256
#define GREETING_TIMEOUT_NS (10 * SECOND)
#define ACCEPT_PAUSE_NS (100 * MILLISECOND)
#define WARNING_INTERVAL_NS (60 * SECOND)

struct socket_listener {
    struct listener listener;
    struct core *core;
    socket_layer_fn *make_layer;
    ev_io watcher;
    struct timer pause;
    struct timer check;
    socket_renewal_fn *renew;
    uint64_t next_warning_ns;
    struct list strangers;
    unsigned stranger_count;
};

/* A connection that has not finished its greeting. */
struct stranger {
    struct list node;
    struct socket_listener *listener;
    struct socket_arrival *arrival;
    struct sockaddr_storage peer;
    size_t bytes;
    ev_io watcher;
    struct timer deadline;
};

static struct arrival *let_go(struct stranger *stranger)
{
    struct socket_listener *listener = stranger->listener;
    struct arrival *arrival = &stranger->arrival->arrival;
    ev_io_stop(loop_ev(listener->core), &stranger->watcher);
    timer_cancel(listener->core, &stranger->deadline);
    list_remove(&stranger->node);
    listener->stranger_count--;
    free(stranger);
    return arrival;
}

static void on_deadline(struct timer *timer)
{
    socket_reject(let_go(OWNER_OF(timer, struct stranger, deadline)));
}

/* Gives -errno, and never 0. A caller costs no layer until it has said something. */
static ssize_t read_greeting(struct stranger *stranger)
{
    const struct socket_listener *listener = stranger->listener;
    struct socket_arrival *arrival = stranger->arrival;
    const struct iovec rest = { arrival->arrival.greeting + stranger->bytes,
                                GREETING_BYTES - stranger->bytes };
    if (listener->make_layer == NULL) {
        ssize_t got = readv(arrival->fd, &rest, 1);
        return got > 0 ? got : got == 0 ? -ECONNRESET : -errno;
    }
    if (arrival->layer == NULL &&
        (arrival->layer = listener->make_layer(&listener->listener)) == NULL)
        return -ENOMEM;
    arrival->layer->fd = arrival->fd;
    return arrival->layer->ops->read(arrival->layer, &rest, 1);
}

/* A caller that merely leaves is not worth a line. */
static void turn_away(struct stranger *stranger)
{
    const struct socket_layer *layer = stranger->arrival->layer;
    if (layer != NULL && layer->error.code != 0) {
        struct address peer;
        address_from_socket(&peer, stranger->listener->listener.transport->scheme,
                            (const struct sockaddr *)&stranger->peer);
        diag_warning("turned away %s: %s", address_format(&peer).text, layer->error.text);
    }
    socket_reject(let_go(stranger));
}

static void on_greeting_bytes(struct ev_loop *ev, ev_io *watcher, int events)
{
    struct stranger *stranger = OWNER_OF(watcher, struct stranger, watcher);
    struct listener *listener = &stranger->listener->listener;
    ssize_t got = read_greeting(stranger);
    if (got < 0 && got != -EAGAIN && got != -EINTR)
        turn_away(stranger);
    else if (got > 0 && (stranger->bytes += (size_t)got) == GREETING_BYTES)
        listener->on_arrival(listener, let_go(stranger));
}

static void meet(struct socket_listener *listener, int fd, const struct sockaddr_storage *peer)
{
    if (listener->stranger_count == STRANGERS_MAX)
        socket_reject(let_go(LIST_FIRST(&listener->strangers, struct stranger, node)));
    struct stranger *stranger = calloc(1, sizeof(*stranger));
    if (stranger == NULL || (stranger->arrival = calloc(1, sizeof(*stranger->arrival))) == NULL) {
        free(stranger);
        close(fd); /* the peer will call again */
        return;
    }
    stranger->listener = listener;
    stranger->peer = *peer;
    stranger->arrival->arrival.transport = listener->listener.transport;
    stranger->arrival->fd = fd;
    socklen_t size = sizeof(struct sockaddr_storage);
    getsockname(fd, (struct sockaddr *)&stranger->arrival->arrival.local.socket, &size);
    list_append(&listener->strangers, &stranger->node);
    listener->stranger_count++;
    ev_io_init(&stranger->watcher, on_greeting_bytes, fd, EV_READ);
    ev_io_start(loop_ev(listener->core), &stranger->watcher);
    timer_init(&stranger->deadline, on_deadline);
    timer_set(listener->core, &stranger->deadline, core_now(listener->core) + GREETING_TIMEOUT_NS);
}

static void warn_of_pause(struct socket_listener *listener, int code)
{
    struct error err;
    if (core_now(listener->core) < listener->next_warning_ns)
        return;
    listener->next_warning_ns = core_now(listener->core) + WARNING_INTERVAL_NS;
    error_format_system(&err, code, "connections to %s wait, since none can be accepted",
                        address_format(&listener->listener.address).text);
    diag_warning("%s", err.text);
}

static void on_connection(struct ev_loop *ev, ev_io *watcher, int events)
{
    struct socket_listener *listener = OWNER_OF(watcher, struct socket_listener, watcher);
    struct sockaddr_storage peer;
    socklen_t size = sizeof(peer);
    int fd = accept4(watcher->fd, (struct sockaddr *)&peer, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0) {
        meet(listener, fd, &peer);
    } else if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) {
        warn_of_pause(listener, -errno);
        /* The connection stays in the backlog, and would wake the loop without end. */
        ev_io_stop(ev, watcher);
        timer_set(listener->core, &listener->pause, core_now(listener->core) + ACCEPT_PAUSE_NS);
    }
}

static void on_pause_over(struct timer *timer)
{
    struct socket_listener *listener = OWNER_OF(timer, struct socket_listener, pause);
    ev_io_start(loop_ev(listener->core), &listener->watcher);
}

static void on_check(struct timer *timer)
{
    struct socket_listener *listener = OWNER_OF(timer, struct socket_listener, check);
    int fd = listener->renew(&listener->listener.address);
    timer_set(listener->core, timer, core_now(listener->core) + RUNTIME_CHECK_NS);
    if (fd < 0)
        return;
    ev_io_stop(loop_ev(listener->core), &listener->watcher);
    close(listener->watcher.fd);
    ev_io_set(&listener->watcher, fd, EV_READ);
    ev_io_start(loop_ev(listener->core), &listener->watcher);
}

void socket_keep_listening(struct listener *common, socket_renewal_fn *renew)
{
    struct socket_listener *listener = OWNER_OF(common, struct socket_listener, listener);
    listener->renew = renew;
    timer_set(listener->core, &listener->check, core_now(listener->core) + RUNTIME_CHECK_NS);
}

int socket_listen(struct listener **out, struct core *core, const struct transport *transport,
                  const struct address *address, int fd, socket_layer_fn *make_layer,
                  struct error *err)
{
    struct socket_listener *listener = NULL;
    if (listen(fd, SOMAXCONN) < 0 || (listener = calloc(1, sizeof(*listener))) == NULL) {
        error_format_system(err, -errno, "cannot listen on %s", address_format(address).text);
        close(fd);
        return error_code(err);
    }
    listener->listener = (struct listener){ .transport = transport, .address = *address };
    listener->core = core;
    listener->make_layer = make_layer;
    list_init(&listener->strangers);
    timer_init(&listener->pause, on_pause_over);
    timer_init(&listener->check, on_check);
    ev_io_init(&listener->watcher, on_connection, fd, EV_READ);
    ev_io_start(loop_ev(core), &listener->watcher);
    *out = &listener->listener;
    return 0;
}

void socket_unlisten(struct listener *common)
{
    struct socket_listener *listener = OWNER_OF(common, struct socket_listener, listener);
    LIST_EACH(stranger, &listener->strangers, struct stranger, node)
        socket_reject(let_go(stranger));
    timer_cancel(listener->core, &listener->pause);
    timer_cancel(listener->core, &listener->check);
    ev_io_stop(loop_ev(listener->core), &listener->watcher);
    close(listener->watcher.fd);
    free(listener);
}
