/*
 * The connection between a coordinator and an agent: a JSON object on each line. An end that has
 * said nothing for a second sends an empty line, as its heartbeat. Only control_wait() blocks.
 */
#pragma once

#include <openssl/ssl.h>

#include "base/error.h"
#include "base/json.h"

#define CONTROL_PROTOCOL 1
#define CONTROL_BEAT_NS SECOND
#define CONTROL_TIMEOUT_NS (3 * CONTROL_BEAT_NS + 250 * MILLISECOND)

struct backlog {
    char *data;
    size_t capacity;
    size_t start;
    size_t end;
};

struct control {
    int fd;
    SSL *tls; /* NULL within a host, where there are no heartbeats either */
    struct backlog in;
    struct backlog out;
    size_t searched; /* how much of `in` has no newline */
    bool wants_to_write;
    bool is_mute;        /* its heartbeats are held back */
    uint64_t timeout_ns; /* with the other end's silence */
    uint64_t heard_ns;
    uint64_t spoke_ns;
    struct error error; /* once it is broken; -EKEYREJECTED if TLS failed */
};

/* Takes over both. The socket may still be connecting. */
void control_init(struct control *control, int fd, SSL *tls);
void control_close(struct control *control);

/* Takes over the message. */
void control_send(struct control *control, json_t *message);
/* Gives NULL if no message has arrived. Those that came before a break are still given. */
json_t *control_receive(struct control *control);

static inline bool control_is_broken(const struct control *control)
{
    return control->error.code != 0;
}

/*
 * Moves bytes and heartbeats, and notices silence. Returns once something has happened to one of
 * them or to a listener, at a signal, or after at most `timeout_ns`.
 */
void control_wait(struct control *const controls[], size_t count, const int listeners[],
                  size_t listener_count, uint64_t timeout_ns);
/* Waits for a message. Gives NULL once it is broken, or at an interrupt. */
json_t *control_await(struct control *control);
