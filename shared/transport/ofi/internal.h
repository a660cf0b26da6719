/*
 * The transport on libfabric. A channel starts as a tcp one, which carries the greeting and each
 * end's `struct endpoint_info`, and afterwards only tells of a peer's death. A rail's channels
 * share a *port*: a domain with one reliable-datagram endpoint, which closes with the first of
 * them.
 *
 * Providers differ in what they promise, so little is asked of them. Messages are numbered and
 * credited here. Some providers read memory after its key is closed, or check no key at all, so a
 * pull counts only once its owner has confirmed that the memory was still exposed afterwards.
 */
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#include "reactor/loop.h"
#include "transport/channel.h"
#include "transport/group.h"

#define WINDOW 32                /* numbered messages that the peer has not taken */
#define SEND_SLOTS (WINDOW + 4)  /* of each channel */
#define RECEIVE_SLOTS SEND_SLOTS /* the provider holds any more until there is room */
#define ENDPOINT_NAME_BYTES 256
#define TAG_COUNT 65536

#define CLOSE(object) ((object) != NULL ? (void)fi_close(&(object)->fid) : (void)0)

/* Whether traffic makes the wait descriptor readable, once fi_trywait() has allowed a sleep. */
enum waking {
    WAKES_PERHAPS,
    WAKES_ALWAYS,
    WAKES_NEVER,
};

enum job_key_kind {
    JOB_KEY_NONE,
    JOB_KEY_PSM, /* a UUID, which an endpoint can be given */
    JOB_KEY_OPX, /* a UUID, which comes only from the environment */
    JOB_KEY_VNI,
};

/* What a provider does not say of itself. */
struct traits {
    const char *name;
    enum waking waking;
    enum job_key_kind job_key;
    const char *key_variable;
};

/* What two endpoints must share, or else the fabric drops their traffic without a word. */
struct job_key {
    uint32_t mark;     /* the VNI, or a checksum of the UUID; 0 if there is none to compare */
    size_t auth_bytes; /* of `auth`, which is for the provider; it may be 0 */
    uint8_t auth[16];
    char text[32];
};

struct provider {
    struct transport transport;
    const struct traits *traits;
    char scheme[SCHEME_BYTES];
    struct fi_info *offers; /* one for each NIC and address */
    struct provider *next;
};

struct endpoint_info {
    uint64_t magic;
    uint64_t token; /* that messages to this end must carry */
    char provider[56];
    uint32_t job_key_mark; /* these two may be 0 */
    uint32_t process;
    uint64_t name_bytes;
    uint8_t name[ENDPOINT_NAME_BYTES];
};

enum datagram_kind {
    DATAGRAM_MESSAGE = 1,
    DATAGRAM_RECEIPTS, /* of pulls that have landed */
    DATAGRAM_COUNTS,   /* only the header, and without a number */
};

/* Counts only grow, and wrap. */
struct datagram_header {
    uint64_t token;
    uint32_t kind;
    uint32_t number;
    uint32_t taken;     /* of the other end's numbered datagrams */
    uint32_t confirmed; /* of its receipts */
};

struct receipt {
    struct descriptor source;
    uint64_t offset;
    uint64_t bytes;
};

enum operation_kind {
    OPERATION_SEND,
    OPERATION_RECEIVE,
    OPERATION_READ,
};

struct operation {
    struct fi_context2 context; /* the provider's, until it completes */
    struct list node;
    enum operation_kind kind;
    struct ofi_channel *owner; /* of its memory; a receive may bring a sibling's datagram */
    struct datagram *datagram;
    size_t bytes;
    struct pull *pull;
};

struct datagram {
    struct datagram_header header;
    uint8_t body[CHANNEL_MESSAGE_BYTES];
};

#define DATAGRAM_MEMORY_BYTES ((SEND_SLOTS + RECEIVE_SLOTS) * sizeof(struct datagram))

enum port_state {
    PORT_NEW,
    PORT_OPENING, /* on a helper thread, as is closing */
    PORT_OPEN,
    PORT_CLOSING,
    PORT_CLOSED,
};

struct port {
    struct core *core;
    const struct provider *provider;
    struct list channels;
    struct job job;
    struct error error;
    enum port_state state;
    unsigned references;
    unsigned busy_count; /* helpers that are registering */
    bool must_close;
    bool has_peer;
    bool has_heard;

    struct address local;
    const struct fi_info *offer;
    struct job_key job_key;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *peers;
    struct fid_cq *queue;
    struct fid_ep *endpoint;
    fi_addr_t peer;
    size_t name_bytes;
    uint8_t name[ENDPOINT_NAME_BYTES + 1];

    uint32_t last_tag;
    struct list registered;
    size_t registered_count;
    struct fid_mr **to_release; /* what closing is to release */
    size_t to_release_count;
    size_t to_release_capacity; /* at least `registered_count`, so that closing needs no memory */

    struct list unposted[OPERATION_READ + 1];
    struct task post;
    struct poller poller;
    ev_io watcher;
    struct timer timer;
    uint64_t active_ns;
    int wait_fd; /* or -1 */
    bool is_armed;
    bool stays_awake;
    struct ofi_exposure *exposures[]; /* by tag */
};

struct ofi_exposure {
    struct exposure exposure;
    struct port *port;
    struct list node;
    uint8_t *start;
    uint64_t bytes;
    uint64_t access;
    uint32_t tag;
    uint64_t wanted_key;
    struct fid_mr *mr; /* NULL where the provider needs none */
    int status;
    struct task *wake;
    bool is_registering;
    bool is_revoked;
    struct job job;
};

struct ofi_channel {
    struct channel channel;
    struct channel *socket; /* NULL once it has closed */
    struct port *port;
    struct list port_node;
    struct task step;
    bool is_dialer;
    bool has_sent_info;
    bool knows_peer;
    bool is_open;
    uint64_t token;
    struct endpoint_info peer;

    struct region datagrams;
    struct exposure *datagrams_exposure;
    struct operation operations[SEND_SLOTS + RECEIVE_SLOTS + CHANNEL_PULLS_MAX];
    struct list spare_sends;
    struct list spare_reads;
    struct operation *early[WINDOW]; /* by number */
    bool wants_room;
    struct datagram_header own; /* as the next datagram will have it */
    struct datagram_header told;
    uint32_t peer_taken;
    uint32_t peer_confirmed;
    struct list landed; /* pulls */
    struct list unconfirmed;
};

static inline struct ofi_channel *ofi_of(struct channel *channel)
{
    return OWNER_OF(channel, struct ofi_channel, channel);
}

static inline bool port_has_mode(const struct port *port, int mr_mode)
{
    return (port->offer->domain_attr->mr_mode & mr_mode) != 0;
}

/* provider.c */
/* It blocks only the first time for each scheme. */
transport_finder_fn provider_find;
/* The offer for the NIC that has a local address. */
int provider_choose(const struct provider *provider, const struct address *local,
                    const struct fi_info **offer, struct error *err);
/* The same with collectives, as a copy for the caller to free. It is NULL if there is none. */
int provider_choose_for_collectives(const struct provider *provider, const struct address *local,
                                    struct fi_info **offer, struct error *err);
int fabric_error(struct error *err, long status, const char *what);

/* group.c */
extern const struct group_ops ofi_group_ops;

/* job_key.c */
int job_key_read(struct job_key *key, const struct traits *traits, const struct fi_info *offer,
                 struct error *err);
/* Puts it in an offer that is about to be opened. */
int job_key_apply(const struct job_key *key, const struct traits *traits, struct fi_info *offer,
                  struct error *err);
int job_key_check_peer(const struct job_key *key, const struct traits *traits, uint32_t peer_mark,
                       struct error *err);

/* connection.c */
extern const struct transport ofi_template;
void connection_fail_all(struct port *port, const struct error *err);
/* Has each channel look at how far it has got. */
void connection_wake_all(struct port *port);

/* port.c */
/* With a wait descriptor if the provider has a useful one, or else with -1 for it. */
int queue_open(struct fid_domain *domain, const struct traits *traits, struct fi_cq_attr attributes,
               struct fid_cq **queue, int *wait_fd);
/* Gives NULL when memory has run out. */
struct port *port_create(struct core *core, const struct provider *provider);
void port_open(struct port *port, const struct address *local);
/* Once no helper is busy with it. Call it again then. */
void port_close(struct port *port);
void port_drop(struct port *port);
/* Whether this open port could work with that peer. */
int port_check_peer(const struct port *port, const struct endpoint_info *peer, struct error *err);
int port_add_peer(struct port *port, const struct endpoint_info *peer, struct error *err);
void port_note_contact(struct port *port);

/* progress.c */
void progress_start(struct port *port);
void progress_stop(struct port *port);
void progress_post(struct port *port, struct operation *operation);
/* Handles what has completed. Returns whether there was anything. */
bool progress_poll(struct port *port);

/* datagrams.c */
void datagrams_start(struct ofi_channel *ofi);
uint8_t *ofi_claim(struct channel *channel);
void ofi_send(struct channel *channel, size_t bytes);
void ofi_pull(struct channel *channel, struct pull *pull);
void datagrams_on_completion(struct operation *operation, size_t bytes);
/* Raises the messages that are next in order. */
void datagrams_deliver(struct ofi_channel *ofi);
/* Sends the receipts and counts that are due, and tells of room. */
void datagrams_flush(struct ofi_channel *ofi);

/* memory.c */
struct exposure *memory_expose(struct ofi_channel *ofi, const struct exposure_request *request,
                               uint64_t access);
struct exposure *ofi_expose(struct channel *channel, const struct exposure_request *request);
void ofi_revoke(struct exposure *common);
void *memory_descriptor(const struct exposure *exposure);
uint64_t memory_remote_address(struct descriptor source, uint64_t offset);
bool memory_confirms(const struct port *port, const struct receipt *receipt);
/* Moves every registration to the port's `to_release`. */
void memory_give_up(struct port *port);
