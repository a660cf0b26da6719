/*
 * A channel over a stream socket, which tcp, tls and shm build on. After the greeting, the stream
 * is a series of packets: a u32 type, a u32 length, and that many bytes. tls has those of tcp.
 */
#pragma once

#include "reactor/loop.h"
#include "transport/channel.h"
#include "transport/socket/domain.h"
#include "transport/socket/layer.h"

enum packet_type {
    PACKET_MESSAGE = 1,
    PACKET_REQUEST,  /* tcp: asks for exposed bytes */
    PACKET_REPLY,    /* tcp: those bytes, in the order of the requests */
    PACKET_FILE,     /* shm: goes with a file descriptor */
    PACKET_ZEROCOPY, /* tcp: a reply that counts only once it is confirmed */
    PACKET_RECEIPT,  /* tcp: the oldest zero-copy reply has been copied out */
    PACKET_CONFIRM,  /* tcp: and its memory was still exposed after that */
    PACKET_FORGET,   /* shm: the u32 number of a file that is exposed no more */
};

struct packet {
    uint32_t type;
    uint32_t bytes;
};

#define SOCKET_FILES_MAX 128 /* descriptors passed over one channel */

struct socket_channel;

/* What a transport adds. The handlers return false for a packet that breaks the protocol. */
struct socket_kind {
    const struct transport *transport;
    size_t channel_bytes;
    size_t domain_bytes;
    /* Sets the channel's addresses and options. */
    void (*on_connected)(struct socket_channel *socket);
    bool (*on_packet)(struct socket_channel *socket, uint32_t type, const uint8_t *body,
                      size_t bytes);
    void (*on_closing)(struct socket_channel *socket);
    void (*on_domain_freed)(struct socket_domain *domain);
};

/*
 * Bytes that go out straight from exposed memory. A large run of a memfd is not even copied: its
 * pages are lent to the socket, and the kernel may read them at any time, even after a close. So
 * the puller takes a zero-copy reply only once the owner has confirmed that the copy was over
 * before any revoke.
 */
struct reply {
    struct packet header;
    const struct socket_exposure *source;
    uint64_t offset;
};

struct socket_channel {
    struct channel channel;
    const struct socket_kind *kind;
    struct socket_domain *domain;
    struct list domain_node;
    int fd;
    struct socket_layer *layer; /* or NULL */
    bool is_open;
    bool has_heard;
    bool wants_room;
    ev_io readable;
    ev_io writable;
    struct timer identify;
    uint64_t identify_backoff_ns;
    bool was_missing; /* the other end, when last looked for */
    struct task flush;
    struct task destroy;

    uint8_t *out; /* in one block of memory with `in`, behind it */
    size_t out_end;
    struct reply replies[CHANNEL_PULLS_MAX];
    uint32_t reply_first;
    uint32_t reply_count;
    size_t reply_sent;                                           /* of the first, with its header */
    const struct socket_exposure *zerocopies[CHANNEL_PULLS_MAX]; /* sent, and without a receipt */
    uint32_t zerocopy_first;
    uint32_t zerocopy_count;
    int files_out[SOCKET_FILES_MAX];
    uint32_t files_out_count;

    uint8_t *in;
    size_t in_end;
    struct list pulls;    /* in the order that they will be answered */
    size_t reply_missing; /* bytes of the first pull's reply that have yet to arrive */
    bool reply_is_zerocopy;
    struct list unconfirmed; /* landed, and not yet confirmed */
    int files_in[SOCKET_FILES_MAX];
    uint32_t files_in_count;
};

struct socket_arrival {
    struct arrival arrival;
    int fd;
    struct socket_layer *layer; /* or NULL */
};

static inline struct socket_channel *socket_of(struct channel *channel)
{
    return OWNER_OF(channel, struct socket_channel, channel);
}

/* socket.c */
/* Gives NULL when memory has run out. */
struct socket_channel *socket_create(const struct socket_kind *kind,
                                     const struct channel_setup *setup);
void socket_connect(struct socket_channel *channel, const struct sockaddr *to, socklen_t to_bytes,
                    const struct address *from, const uint8_t *greeting);
int socket_identify(const struct arrival *common, uid_t *user);
struct channel *socket_accept(const struct socket_kind *kind, struct arrival *common,
                              const struct channel_setup *setup);
void socket_reject(struct arrival *common);
void socket_close(struct channel *channel);
void socket_fail(struct socket_channel *socket, int code);

/* send.c */
#define SOCKET_OUT_BYTES (272 * KIB)
uint8_t *socket_claim(struct channel *channel);
void socket_send(struct channel *channel, size_t bytes);
/* There is always room for a request for each pull, and a packet for each file. */
void socket_put(struct socket_channel *socket, enum packet_type type, const void *body,
                size_t bytes);
/* The descriptor arrives no later than the next packet. It must stay open until it has gone. */
void socket_pass_file(struct socket_channel *socket, int fd);
/* Queues a reply. Returns false if the peer has asked for more than it may. */
bool socket_reply(struct socket_channel *socket, const struct socket_exposure *source,
                  uint64_t offset, uint32_t bytes);
/* Returns false if no zero-copy reply is out. */
bool socket_on_receipt(struct socket_channel *socket);
/* Whether a reply or a zero-copy reply has yet to read the exposure. */
bool socket_is_reading(const struct socket_channel *socket, const struct socket_exposure *source);
void socket_flush(struct task *task);

/* receive.c */
#define SOCKET_IN_BYTES (128 * KIB)
void socket_receive(struct socket_channel *socket);
/* The oldest descriptor that has arrived, or -1. */
int socket_take_file(struct socket_channel *socket);

/* listener.c: takes over a bound socket. `make_layer` may be NULL. */
int socket_listen(struct listener **out, struct core *core, const struct transport *transport,
                  const struct address *address, int fd, socket_layer_fn *make_layer,
                  struct error *err);
/* Gives a new listening socket if the listener's own has lost its name, and else -1. */
typedef int socket_renewal_fn(const struct address *address);
void socket_keep_listening(struct listener *common, socket_renewal_fn *renew);
void socket_unlisten(struct listener *common);
