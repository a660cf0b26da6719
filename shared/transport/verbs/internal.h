/* What the files of the verbs transport share. */
#pragma once

#include <rdma/rdma_cma.h>

#include "reactor/loop.h"
#include "transport/channel.h"
#include "transport/verbs/verbs.h"

/*
 * A SEND must find a posted receive, so each side has CREDITS of them for the other's messages.
 * Every SEND starts with a prefix that returns credits. A bare prefix costs none: one is sent
 * only when half are owed, so at most two are unread, and one more opens the connection.
 */
#define CREDITS 32
#define SLOTS (CREDITS + 3)
#define PREFIX_BYTES 8
#define SLOT_BYTES (CHANNEL_MESSAGE_BYTES + 64)
#define SLOT_MEMORY_BYTES ((uint64_t)2 * SLOTS * SLOT_BYTES)

#define SEND_QUEUE_DEPTH (SLOTS + CHANNEL_PULLS_MAX)

/* A request in the send queue. */
struct work {
    struct ibv_send_wr request;
    struct ibv_sge part;
    struct pull *pull; /* NULL for a SEND */
};

struct verbs_domain {
    struct ibv_pd *pd;
    unsigned references;
    unsigned queue_pairs;
};

enum verbs_state {
    VERBS_RESOLVING,
    VERBS_CONNECTING,
    VERBS_ACCEPTING, /* until the first receive: on iWARP the connecting side must speak first */
    VERBS_OPEN,
    VERBS_DRAINING,
};

struct verbs_channel {
    struct channel channel;
    enum verbs_state state;
    bool is_connected; /* rdma_cm has joined the queue pair to a peer */
    struct rdma_conf conf;
    uint8_t greeting[GREETING_BYTES];
    struct rdma_event_channel *events;
    struct rdma_cm_id *id;
    ev_io event_watcher;
    struct verbs_domain *domain;
    struct list registering; /* exposures that a helper thread is still making */

    struct ibv_comp_channel *completions;
    struct ibv_cq *cq;
    ev_io completion_watcher;
    struct poller poller;
    struct region slots; /* SLOTS to receive into, then SLOTS to send from */
    struct ibv_mr *slots_mr;
    uint32_t inline_bytes;
    uint32_t sending; /* SENDs that have not completed */
    uint32_t next_send_slot;
    uint32_t credits;
    uint32_t credits_owed;
    bool wants_room;

    /* The send queue completes in order. These count its requests from the start. */
    struct work works[SEND_QUEUE_DEPTH];
    uint64_t queued;
    uint64_t posted;
    uint64_t completed;
    uint32_t used_slots[SLOTS]; /* receives that are yet to be posted again */
    uint32_t used_count;
    uint32_t receiving;
    struct task post;

    struct timer drain_deadline;
    struct task destroy;
};

struct verbs_arrival {
    struct arrival arrival;
    struct rdma_event_channel *events;
    struct rdma_cm_id *id;
    struct rdma_conn_param offer;
};

static inline struct verbs_channel *verbs_of(struct channel *channel)
{
    return OWNER_OF(channel, struct verbs_channel, channel);
}

/* connection.c */
int verbs_create_events(struct rdma_event_channel **out, struct error *err);
struct channel *verbs_connect(const struct address *address, const uint8_t *greeting,
                              const struct channel_setup *setup);
struct channel *verbs_accept(struct arrival *common, const struct channel_setup *setup);
void verbs_close(struct channel *channel);
void verbs_open(struct verbs_channel *verbs);

/* listener.c */
int verbs_listen(struct listener **out, struct core *core, const struct address *address,
                 struct error *err);
void verbs_unlisten(struct listener *common);
int verbs_identify(const struct arrival *arrival, uid_t *user);
void verbs_reject(struct arrival *common);

/* queue_pair.c */
int queue_pair_create(struct verbs_channel *verbs, struct error *err);
void queue_pair_destroy(struct verbs_channel *verbs);
void queue_pair_init(struct verbs_channel *verbs);
/* Whether the device has nothing left of it. */
bool queue_pair_is_drained(const struct verbs_channel *verbs);
/* Handles every completion that has already arrived. */
void queue_pair_poll_all(struct verbs_channel *verbs);
void queue_pair_send_prefix(struct verbs_channel *verbs);
uint8_t *verbs_claim(struct channel *channel);
void verbs_send(struct channel *channel, size_t bytes);
void verbs_pull(struct channel *channel, struct pull *pull);

/* memory.c */
int domain_join(struct verbs_channel *verbs, struct error *err);
void domain_leave(struct verbs_channel *verbs);
struct exposure *verbs_expose(struct channel *channel, const struct exposure_request *request);
void verbs_revoke(struct exposure *common);
uint32_t exposure_local_key(const struct exposure *exposure);
int registration_failed(int code, uint64_t bytes, struct error *err);

/* device.c */
void device_use(struct ibv_context *context);
int verbs_check(const struct address *address, struct error *err);
