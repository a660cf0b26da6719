#include "zeromq/socket.h"

#include <string.h>
#include <sys/un.h>
#include <unistd.h>
#include <zmq.h>

#include "reactor/loop.h"

/* An output's peers send nothing but subscriptions. */
#define SUBSCRIPTION_BYTES_MAX (64 * KIB)
#define SUBSCRIPTIONS_QUEUED_MAX 1000
/* A host that has gone is noticed after about a minute. Heartbeats would fail under the brake. */
#define KEEPALIVE_IDLE_S 30
#define KEEPALIVE_INTERVAL_S 5

/* An XPUB is a PUB that tells of its subscribers. */
static const int types[] = {
    [ZEROMQ_PULL] = ZMQ_PULL,
    [ZEROMQ_SUB] = ZMQ_SUB,
    [ZEROMQ_PUSH] = ZMQ_PUSH,
    [ZEROMQ_PUB] = ZMQ_XPUB,
};

static void set_option(struct zeromq_socket *socket, int option, int value)
{
    int status = zmq_setsockopt(socket->handle, option, &value, sizeof(value));
    ASSERT(status == 0);
}

static void set_options(struct zeromq_socket *socket, bool is_input)
{
    const int64_t subscription_bytes = SUBSCRIPTION_BYTES_MAX;
    set_option(socket, ZMQ_LINGER, 0);
    set_option(socket, ZMQ_SNDHWM, 0);
    set_option(socket, ZMQ_RCVHWM, is_input ? 0 : SUBSCRIPTIONS_QUEUED_MAX);
    set_option(socket, ZMQ_SNDTIMEO, ZEROMQ_SEND_WAIT_MS);
    set_option(socket, ZMQ_IMMEDIATE, !is_input); /* nothing is queued for an absent peer */
    set_option(socket, ZMQ_IPV6, strchr(socket->name.address.host, ':') != NULL);
    set_option(socket, ZMQ_TCP_KEEPALIVE, 1);
    set_option(socket, ZMQ_TCP_KEEPALIVE_IDLE, KEEPALIVE_IDLE_S);
    set_option(socket, ZMQ_TCP_KEEPALIVE_INTVL, KEEPALIVE_INTERVAL_S);
    if (socket->name.type == ZEROMQ_SUB)
        zmq_setsockopt(socket->handle, ZMQ_SUBSCRIBE, "", 0);
    if (!is_input)
        zmq_setsockopt(socket->handle, ZMQ_MAXMSGSIZE, &subscription_bytes,
                       sizeof(subscription_bytes));
}

/* libzmq would take the path from whoever listens there. */
static bool is_listened_on(const char *path)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    text_format(address.sun_path, sizeof(address.sun_path), "%s", path);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    bool is_taken =
        connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0 || errno == EAGAIN;
    close(fd);
    return is_taken;
}

static int bind_endpoint(struct zeromq_socket *socket, struct error *err)
{
    const struct zeromq_name *name = &socket->name;
    size_t bytes = sizeof(socket->bound);
    int code = name->path != NULL && is_listened_on(name->path) ? -EADDRINUSE
               : zmq_bind(socket->handle, name->endpoint) < 0   ? -errno
                                                                : 0;
    if (code < 0)
        return error_set(err, code, "cannot bind %s: %s", name->endpoint, zmq_strerror(-code));
    zmq_getsockopt(socket->handle, ZMQ_LAST_ENDPOINT, socket->bound, &bytes);
    diag_info("ZeroMQ is bound to %s", socket->bound);
    return 0;
}

int zeromq_socket_open(struct zeromq_socket *socket, struct core *core, const char *text,
                       bool is_input, struct error *err)
{
    const struct zeromq_name *name = &socket->name;
    *socket = (struct zeromq_socket){ .lock = PTHREAD_MUTEX_INITIALIZER };
    if (zeromq_parse(&socket->name, text, is_input, err) < 0)
        return error_code(err);
    if ((socket->context = zmq_ctx_new()) == NULL)
        return error_system(err, -errno, "cannot start ZeroMQ");
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, loop_helper_cpus(core)))
            zmq_ctx_set(socket->context, ZMQ_THREAD_AFFINITY_CPU_ADD, (int)cpu);
    if (brake_init(&socket->brake, socket->context, err) < 0)
        return error_code(err);
    if ((socket->handle = zmq_socket(socket->context, types[name->type])) == NULL)
        return error_system(err, -errno, "cannot make a ZeroMQ socket");
    set_options(socket, is_input);
    if (peers_init(&socket->peers, socket->context, socket->handle, text, err) < 0)
        return error_code(err);
    brake_hold(&socket->brake);
    if (name->binds)
        return bind_endpoint(socket, err);
    if (zeromq_check_host(text, is_input, err) < 0)
        diag_warning("%s: %s. ZeroMQ will keep trying", text, err->text);
    return 0;
}

void zeromq_socket_start(struct zeromq_socket *socket)
{
    brake_release(&socket->brake);
    if (!socket->name.binds && zmq_connect(socket->handle, socket->name.endpoint) < 0)
        diag_error("cannot connect to %s: %s", socket->name.endpoint, zmq_strerror(errno));
}

/*
 * The monitor is stopped first, since libzmq waits for ever to tell one that has closed. A close
 * takes effect late, and without the unbinding a peer could be let in once the brake is released.
 */
void zeromq_socket_close(struct zeromq_socket *socket)
{
    if (socket->context == NULL)
        return;
    if (socket->handle != NULL) {
        zmq_socket_monitor(socket->handle, NULL, 0);
        if (socket->bound[0] != '\0')
            zmq_unbind(socket->handle, socket->bound);
        zmq_close(socket->handle);
    }
    pthread_mutex_lock(&socket->lock);
    peers_destroy(&socket->peers);
    pthread_mutex_unlock(&socket->lock);
    brake_destroy(&socket->brake);
    while (zmq_ctx_term(socket->context) < 0 && errno == EINTR)
        continue;
    socket->context = NULL;
}
