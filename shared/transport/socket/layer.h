/*
 * A layer lies between a socket and its packets, and transforms the bytes that pass: it is TLS.
 * No call waits. Each gives -EAGAIN, the socket's -errno, or the code of `error` once that is set.
 */
#pragma once

#include <string.h>
#include <sys/uio.h>

#include "transport/transport.h"

struct socket_layer {
    const struct socket_layer_ops *ops;
    int fd;          /* which it does not own */
    bool has_unread; /* read() has more to give, even if the socket is not readable */
    bool has_unsent; /* write() is due again, even with nothing new, once the socket is writable */
    struct error error;
};

struct socket_layer_ops {
    /* Gives 0 once the layer can carry packets, and -EAGAIN until the socket is readable. */
    int (*open)(struct socket_layer *layer);
    /* Never gives 0. A listener calls it before open(), to get the greeting. */
    ssize_t (*read)(struct socket_layer *layer, const struct iovec *parts, size_t count);
    /* Returns how many bytes it has taken, which may be none. It does not look at them again. */
    ssize_t (*write)(struct socket_layer *layer, const struct iovec *parts, size_t count);
    void (*destroy)(struct socket_layer *layer);
};

/* Makes the layer of a connection that has called. Gives NULL when memory has run out. */
typedef struct socket_layer *socket_layer_fn(const struct listener *listener);

static inline void socket_layer_destroy(struct socket_layer *layer)
{
    if (layer != NULL)
        layer->ops->destroy(layer);
}

/* When only one end speaks TLS, the listener answers so that the caller can tell. */
#define PLAIN_ANSWER "PLAIN"
#define TLS_ALERT(description)         \
    {                                  \
        21, 3, 3, 0, 2, 2, description \
    }
#define TLS_ALERT_BYTES 7

/* Whether a stream starts as a TLS client's does. It looks at two bytes. */
static inline bool starts_with_tls_hello(const uint8_t *data)
{
    return data[0] == 22 && data[1] == 3;
}

static inline bool starts_with_tls_alert(const uint8_t *data, size_t bytes)
{
    static const uint8_t alert[] = TLS_ALERT(0);
    return bytes >= TLS_ALERT_BYTES && memcmp(data, alert, TLS_ALERT_BYTES - 1) == 0;
}
