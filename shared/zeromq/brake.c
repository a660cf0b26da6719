#include "zeromq/brake.h"

#include <sys/eventfd.h>
#include <unistd.h>
#include <zmq.h>

/* It is no socket, so nothing is ever sent. */
#define NOWHERE "ipc:///dev/null"

int brake_init(struct brake *brake, void *context, struct error *err)
{
    const int linger = 0;
    *brake = (struct brake){ .held_event = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK) };
    sem_init(&brake->released, 0, 0);
    if (brake->held_event < 0 || (brake->socket = zmq_socket(context, ZMQ_PUSH)) == NULL)
        return error_system(err, -errno, "cannot start ZeroMQ");
    zmq_setsockopt(brake->socket, ZMQ_LINGER, &linger, sizeof(linger));
    return 0;
}

/* The semaphore is left as it is, since the I/O thread may not have woken from it yet. */
void brake_destroy(struct brake *brake)
{
    brake_release(brake);
    if (brake->socket != NULL)
        zmq_close(brake->socket);
    if (brake->held_event >= 0)
        close(brake->held_event);
}

static void stand_still(void *data, void *hint)
{
    struct brake *brake = data;
    eventfd_write(brake->held_event, 1);
    while (sem_wait(&brake->released) < 0)
        continue;
}

/* The socket is polled too, since its side must answer before the queue is thrown away. */
void brake_hold(struct brake *brake)
{
    zmq_pollitem_t items[] = { { .socket = brake->socket, .events = ZMQ_POLLIN },
                               { .fd = brake->held_event, .events = ZMQ_POLLIN } };
    zmq_msg_t token;
    eventfd_t count = 0;
    if (brake->is_held)
        return;
    bool is_thrown_away = zmq_connect(brake->socket, NOWHERE) == 0 &&
                          zmq_msg_init_data(&token, brake, 1, stand_still, NULL) == 0 &&
                          zmq_msg_send(&token, brake->socket, 0) == 1 &&
                          zmq_disconnect(brake->socket, NOWHERE) == 0;
    ASSERT(is_thrown_away); /* only memory could be lacking, and libzmq does not survive that */
    while (eventfd_read(brake->held_event, &count) < 0)
        zmq_poll(items, COUNT_OF(items), -1);
    brake->is_held = true;
}

void brake_release(struct brake *brake)
{
    if (brake->is_held)
        sem_post(&brake->released);
    brake->is_held = false;
}
