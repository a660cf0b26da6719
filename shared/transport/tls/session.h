/*
 * A session is TLS on one socket, as that socket's layer. OpenSSL never has the socket. Until the
 * session is open, its reads and writes go there one by one, so that a stranger needs no buffers.
 * From then on they go to buffers, and one system call moves many records.
 */
#pragma once

#include "transport/psk.h"
#include "transport/socket/layer.h"

#define RECORD_BYTES ((size_t)SSL3_RT_MAX_PLAIN_LENGTH)
/* With its header and tag, and room for a key update before it and an alert after it. */
#define RECORD_ROOM_BYTES (RECORD_BYTES + 512)
/* Each buffer stays within a CPU's second-level cache. */
#define CIPHERTEXT_BYTES (16 * RECORD_ROOM_BYTES)

/* Records that have arrived and are yet to be decrypted, or are encrypted and yet to leave. */
struct ciphertext {
    size_t start;
    size_t end;
    uint8_t data[CIPHERTEXT_BYTES];
};

struct session_buffers {
    struct ciphertext in;
    struct ciphertext out;
    uint8_t record[RECORD_BYTES]; /* where short parts are joined */
};

struct session {
    struct socket_layer layer;
    SSL *tls;
    struct psk psk;
    struct keyring *keyring;         /* a listener's */
    struct session_buffers *buffers; /* NULL until it is open */
    bool dials;
    bool lacks_key;                   /* the caller has named one that the keyring does not hold */
    int failure;                      /* the code that has ended it, or 0 */
    uint8_t opening[TLS_ALERT_BYTES]; /* the peer's first bytes */
    size_t handshake_bytes;           /* read before it was open */
    uint32_t records_under_key;       /* written since the last key update */
};

static inline struct session *session_of(struct socket_layer *layer)
{
    return OWNER_OF(layer, struct session, layer);
}

/* session.c */
/* Makes what all of a process's sessions share, unless that has been done. It comes first. */
int session_prepare(struct error *err);
/* Both give NULL when memory has run out. */
struct socket_layer *session_dial(const struct key *key);
socket_layer_fn session_answer;
/* Comes before calls on `tls`, and crypto_leave() after them. Gives 0, or `failure`. */
int session_enter(struct session *session);
/* Takes what a call on `tls` has returned when it did not succeed. Gives -EAGAIN, or `failure`. */
int session_settle(struct session *session, int result);

/* records.c */
/* What OpenSSL reads and writes through. A BIO's data is its session. May give NULL. */
BIO_METHOD *records_create_method(void);
ssize_t records_read(struct socket_layer *layer, const struct iovec *parts, size_t count);
ssize_t records_write(struct socket_layer *layer, const struct iovec *parts, size_t count);
/* Sends what has been encrypted, as far as the socket takes it. Returns 0 or -errno. */
int records_send(struct session *session);
