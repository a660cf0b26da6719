/*
 * The one interface to a network. A channel carries ordered control messages, and pulls bytes out
 * of memory that its peer has exposed.
 *
 * - No event is raised from inside a call. Each comes later, from the channel's core.
 * - A channel starts in a protection domain of its own, with nothing exposed, unless it is given a
 *   sibling to share one with. An exposure serves every channel of its domain.
 * - Pulls complete in any order. One that fails takes the channel with it.
 * - After close(), the only event is on_closed. Until then the hardware may still write to the
 *   destinations of pulls, and read exposed memory.
 * - connect() and accept() give NULL when memory has run out. The arrival is then rejected.
 * - Once revoke() returns, no pull of that exposure succeeds with bytes written afterwards.
 * - Once revoke() returns, no map() of it succeeds. Those that did are seen by is_mapped(), in the
 *   process that made the memory, until they are dropped or their process has ended.
 */
#pragma once

#include "base/address.h"
#include "conf/conf.h"
#include "host/users.h"
#include "reactor/core.h"

#define GREETING_BYTES 48 /* rdma_cm carries 56 */
#define CHANNEL_MESSAGE_BYTES 16384
#define CHANNEL_PULLS_MAX 128
#define EXPOSURES_MAX 32768 /* in one domain */

struct channel;
struct listener;

/* What a peer needs to pull from an exposure. Only the transport knows what it means. */
struct descriptor {
    uint64_t address;
    uint64_t key;
};

enum exposure_use {
    EXPOSE_SOURCE,      /* the peer pulls from it */
    EXPOSE_DESTINATION, /* our own pulls land in it */
};

struct exposure_request {
    const struct region *region;
    uint64_t offset;
    uint64_t bytes;
    enum exposure_use use;
    /* Deferred when an exposure that was not ready at once becomes so, or fails. */
    struct task *wake;
};

/* If it cannot be made, it never becomes ready and its channel fails. */
struct exposure {
    bool ready;
    struct descriptor descriptor;
};

/* The caller keeps it until on_pulled or on_closed. */
struct pull {
    struct descriptor source;
    uint64_t offset; /* from the start of the source's exposure */
    struct exposure *destination;
    uint8_t *data;
    uint32_t bytes;
    struct list node; /* the transport's */
};

/* A peer's pool that is mapped here. It lasts while its buffer has references. */
struct peer_pool {
    struct buffer buffer;
    struct region region;
    bool is_withdrawn; /* nothing more will be mapped in it */
};

/* Bytes in a peer's pool that stay there while this buffer has references, also after the channel.
 */
struct mapped_range {
    struct buffer buffer;
    struct peer_pool *pool;
    uint64_t bytes;
};

struct channel_events {
    void (*on_open)(struct channel *channel);
    void (*on_message)(struct channel *channel, const uint8_t *data, size_t bytes);
    /* claim() gave NULL, and would now succeed. */
    void (*on_room)(struct channel *channel);
    void (*on_pulled)(struct channel *channel, struct pull *pull);
    /* Nothing more will arrive. The owner must still close the channel. */
    void (*on_failed)(struct channel *channel, const struct error *err);
    /* The channel is freed when this returns. */
    void (*on_closed)(struct channel *channel);
    /* Who listens, or USER_UNKNOWN. Nothing has been sent yet, so this may close it unheard. */
    void (*on_identified)(struct channel *channel, uid_t user);
};

struct channel_setup {
    struct core *core;
    const struct channel_events *events;
    void *owner;
    struct channel *sibling;     /* an open channel to share a domain with, or NULL */
    const struct address *local; /* where to connect from, or NULL */
    struct rdma_conf rdma;
    bool identifies;       /* connect() is to raise on_identified before on_open */
    const struct key *key; /* what connect() encrypts with, on a transport that does */
};

struct channel {
    const struct transport *transport;
    struct core *core;
    const struct channel_events *events;
    void *owner;
    /* These four are known once it is open. */
    struct address local;
    struct address peer;
    char device[64];
    uint8_t port; /* of that device */
    uint64_t pull_bytes_max;
    uint64_t heard_ns; /* when a message, or any byte of a pull, last came from the peer */
    bool identifies;
    bool closing;
    struct error error;
    struct task report;
};

/* A connection that has sent its first bytes. Any core may accept or reject it, once. */
struct arrival {
    const struct transport *transport;
    struct address local; /* where it came in; only `socket` is set */
    uint8_t greeting[GREETING_BYTES];
    struct job handover; /* for whoever posts it to another core */
    void *context;
};

struct listener {
    const struct transport *transport;
    struct address address; /* with the real port */
    void (*on_arrival)(struct listener *listener, struct arrival *arrival);
    void *owner;
    struct keyring *keyring; /* what callers may encrypt with, on a transport that does */
};

struct transport {
    const char *scheme;
    bool is_local;         /* it never leaves the host */
    bool encrypts;         /* and so needs a key */
    bool needs_device;     /* an RDMA one, which has the local address */
    bool shares_memory;    /* regions exposed as sources are to be mapped `shared` */
    bool needs_shared;     /* and no other memory can be */
    bool registers_memory; /* with a device or a library, so its pages must stay the same ones */
    /* A foreign region can be exposed, to a peer with FEATURE_MAPS. */
    bool exposes_foreign;
    uint64_t mapped_bytes_min; /* below which a pull costs less than a map */
    /* Memory that each channel pins. If it is not 0, exposures are pinned too. */
    uint64_t locked_bytes;

    /* Whether this host could use the address. It opens no connection. May be NULL. */
    int (*check)(const struct address *address, struct error *err);

    /* The caller then sets on_arrival, owner and keyring. */
    int (*listen)(struct listener **out, struct core *core, const struct address *address,
                  struct error *err);
    void (*unlisten)(struct listener *listener);

    struct channel *(*connect)(const struct address *address, const uint8_t *greeting,
                               const struct channel_setup *setup);
    /* Who has called, or USER_UNKNOWN. After an error the arrival is of no use. */
    int (*identify)(const struct arrival *arrival, uid_t *user);
    struct channel *(*accept)(struct arrival *arrival, const struct channel_setup *setup);
    void (*reject)(struct arrival *arrival);
    void (*close)(struct channel *channel);

    /* Room for one message, or NULL. No other call on the channel may come before its send(). */
    uint8_t *(*claim)(struct channel *channel);
    void (*send)(struct channel *channel, size_t bytes);

    struct exposure *(*expose)(struct channel *channel, const struct exposure_request *request);
    /* May be called before the exposure is ready, and after its channel has closed. */
    void (*revoke)(struct exposure *exposure);
    void (*pull)(struct channel *channel, struct pull *pull);

    /*
     * Only a transport within one host has these two. map() takes a pull's source, offset and
     * bytes, and gives NULL if they have to be pulled after all. Ranges that are held must not
     * overlap.
     */
    struct mapped_range *(*map)(struct channel *channel, struct descriptor source, uint64_t offset,
                                uint64_t bytes);
    bool (*is_mapped)(const struct buffer *buffer, uint64_t bytes);
};

/* Refuses a transport that encrypts, if there is no key. */
static inline int transport_check_key(const struct transport *transport, bool has_key,
                                      struct error *err)
{
    if (has_key || !transport->encrypts)
        return 0;
    return error_set(err, -ERROR_CONFLICT,
                     "%s needs a key; give both sides a pipeline.key_file made by \"weir keygen\"",
                     transport->scheme);
}

#define RDMA_DEVICES_MAX 64

struct ibv_context;

/* What the transports leave to the owner of the process, who may set this before any thread runs.
 */
extern struct transport_hooks {
    /* Before libfabric is loaded. Without it, ofi works only if its variables are already set. */
    void (*set_variable)(const char *name, const char *value);
    /* For each device that verbs uses, one at a time. Without it, its own events stay unread. */
    void (*on_rdma_device)(struct ibv_context *context);
} transport_hooks;

/* Finds the transport for a scheme. The simulator passes its own in place of transport_find. */
typedef int transport_finder_fn(const char *scheme, const struct transport **out,
                                struct error *err);

transport_finder_fn transport_find;

static inline enum sharing transport_sharing(const struct transport *transport)
{
    if (transport->needs_shared)
        return SHARING_NEEDED;
    return transport->shares_memory ? SHARING_WANTED : SHARING_NONE;
}
