/* The socket of a ZeroMQ input or output, in a context of its own, with its brake and its peers. */
#pragma once

#include <pthread.h>

#include "conf/zeromq.h"
#include "reactor/core.h"
#include "zeromq/brake.h"
#include "zeromq/peers.h"

/* How long a send waits for a peer before it fails with EAGAIN. */
#define ZEROMQ_SEND_WAIT_MS 20

struct zeromq_socket {
    struct zeromq_name name;
    void *context; /* NULL once it is closed */
    void *handle;
    char bound[ADDRESS_TEXT_BYTES]; /* the endpoint, with its port chosen; or empty */
    struct brake brake;
    pthread_mutex_t lock; /* for `peers`, where several threads use them */
    struct peers peers;
};

/*
 * Makes the socket that `text` names, which must outlast it, and binds it if that says so. It has
 * no high-water marks. Its brake is held, so no peer is let in yet. It needs closing either way.
 */
int zeromq_socket_open(struct zeromq_socket *socket, struct core *core, const char *text,
                       bool is_input, struct error *err);
/* Releases the brake, and connects the socket unless it binds. */
void zeromq_socket_start(struct zeromq_socket *socket);
/* Drops whatever is queued. libzmq has let go of every message when it returns. */
void zeromq_socket_close(struct zeromq_socket *socket);
