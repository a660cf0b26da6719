/* Accepts sockets and reads each one's greeting. A silent one costs a bounded wait, and no more. */
#include <stdlib.h>
#include <unistd.h>

#include "reactor/loop.h"
#include "transport/socket/socket.h"

#define STRANGERS_MAX 256
#define GREETING_TIMEOUT_NS (10 * SECOND)
#define ACCEPT_PAUSE_NS (100 * MILLISECOND)

struct socket_listener {
    struct listener listener;
    struct core *core;
    ev_io watcher;
    struct timer pause;
    struct list strangers;
    unsigned stranger_count;
};

/* A connection that has not finished its greeting. */
struct stranger {
    struct list node;
    struct socket_listener *listener;
    struct socket_arrival *arrival;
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

static void on_greeting_bytes(struct ev_loop *ev, ev_io *watcher, int events)
{
    struct stranger *stranger = OWNER_OF(watcher, struct stranger, watcher);
    struct listener *listener = &stranger->listener->listener;
    ssize_t got = read(watcher->fd, stranger->arrival->arrival.greeting + stranger->bytes,
                       GREETING_BYTES - stranger->bytes);
    if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR))
        socket_reject(let_go(stranger));
    else if (got > 0 && (stranger->bytes += (size_t)got) == GREETING_BYTES)
        listener->on_arrival(listener, let_go(stranger));
}

static void meet(struct socket_listener *listener, int fd)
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

static void on_connection(struct ev_loop *ev, ev_io *watcher, int events)
{
    struct socket_listener *listener = OWNER_OF(watcher, struct socket_listener, watcher);
    int fd = accept4(watcher->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0) {
        meet(listener, fd);
    } else if (errno == EMFILE || errno == ENFILE || errno == ENOBUFS || errno == ENOMEM) {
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

int socket_listen(struct listener **out, struct core *core, const struct transport *transport,
                  const struct address *address, int fd, struct error *err)
{
    struct socket_listener *listener = NULL;
    if (listen(fd, SOMAXCONN) < 0 || (listener = calloc(1, sizeof(*listener))) == NULL) {
        error_format_system(err, -errno, "cannot listen on %s", address_format(address).text);
        close(fd);
        return error_code(err);
    }
    listener->listener = (struct listener){ .transport = transport, .address = *address };
    listener->core = core;
    list_init(&listener->strangers);
    timer_init(&listener->pause, on_pause_over);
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
    ev_io_stop(loop_ev(listener->core), &listener->watcher);
    close(listener->watcher.fd);
    free(listener);
}
