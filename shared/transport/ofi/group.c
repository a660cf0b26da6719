/* The provider's collectives. They need a capability that a port does not ask for. */
#include <rdma/fi_collective.h>
#include <rdma/fi_errno.h>
#include <stdlib.h>

#include "transport/ofi/internal.h"

#define WORD FI_INT64 /* the one integer that cxi can sum */
#define PAUSE_NS MILLISECOND

struct ofi_group {
    struct group group;
    struct core *core;
    const struct traits *traits;
    uint32_t size;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *peers;
    struct fid_av_set *members;
    struct fid_mc *joined;
    struct fid_eq *events;
    struct fid_cq *queue;
    struct fid_ep *endpoint;

    struct fi_context2 context;
    struct collective_call call;
    bool is_joining;
    bool is_posted;

    struct poller poller;
    ev_io watcher;
    struct timer timer;
    int wait_fd; /* or -1 */
    bool is_armed;
    bool stays_awake;
};

static const struct {
    enum fi_collective_op name;
    enum fi_op operation;
} kinds[COLLECTIVE_COUNT] = {
    [COLLECTIVE_BARRIER] = { FI_BARRIER, FI_NOOP },
    [COLLECTIVE_BROADCAST] = { FI_BROADCAST, FI_ATOMIC_WRITE },
    [COLLECTIVE_REDUCE] = { FI_REDUCE, FI_SUM },
    [COLLECTIVE_ALLREDUCE] = { FI_ALLREDUCE, FI_SUM },
    [COLLECTIVE_GATHER] = { FI_GATHER, FI_NOOP },
    [COLLECTIVE_ALLGATHER] = { FI_ALLGATHER, FI_NOOP },
    [COLLECTIVE_SCATTER] = { FI_SCATTER, FI_NOOP },
    [COLLECTIVE_ALLTOALL] = { FI_ALLTOALL, FI_NOOP },
    [COLLECTIVE_REDUCE_SCATTER] = { FI_REDUCE_SCATTER, FI_SUM },
};

static struct ofi_group *own(struct group *group)
{
    return OWNER_OF(group, struct ofi_group, group);
}

static ssize_t post_join(struct ofi_group *ofi)
{
    fi_addr_t all = FI_ADDR_NOTAVAIL;
    int status = fi_av_set_addr(ofi->members, &all);
    return status != 0 ? status
                       : fi_join_collective(ofi->endpoint, all, ofi->members, 0, &ofi->joined,
                                            &ofi->context);
}

static ssize_t post_call(struct ofi_group *ofi)
{
    struct fid_ep *ep = ofi->endpoint;
    fi_addr_t all = fi_mc_addr(ofi->joined);
    fi_addr_t root = ofi->call.root;
    uint64_t *in = ofi->call.in;
    uint64_t *out = ofi->call.out;
    size_t count = ofi->call.count;
    void *context = &ofi->context;
    switch (ofi->call.collective) {
    case COLLECTIVE_BARRIER:
        return fi_barrier(ep, all, context);
    case COLLECTIVE_BROADCAST:
        return fi_broadcast(ep, root == ofi->group.rank ? in : out, count, NULL, all, root, WORD, 0,
                            context);
    case COLLECTIVE_REDUCE:
        return fi_reduce(ep, in, count, NULL, out, NULL, all, root, WORD, FI_SUM, 0, context);
    case COLLECTIVE_ALLREDUCE:
        return fi_allreduce(ep, in, count, NULL, out, NULL, all, WORD, FI_SUM, 0, context);
    case COLLECTIVE_GATHER:
        return fi_gather(ep, in, count, NULL, out, NULL, all, root, WORD, 0, context);
    case COLLECTIVE_ALLGATHER:
        return fi_allgather(ep, in, count, NULL, out, NULL, all, WORD, 0, context);
    case COLLECTIVE_SCATTER:
        return fi_scatter(ep, in, count, NULL, out, NULL, all, root, WORD, 0, context);
    case COLLECTIVE_ALLTOALL:
        return fi_alltoall(ep, in, count, NULL, out, NULL, all, WORD, 0, context);
    default:
        return fi_reduce_scatter(ep, in, count, NULL, out, NULL, all, WORD, FI_SUM, 0, context);
    }
}

/* These three give 1 once the work is done, -FI_EAGAIN until then, or an error. */
static ssize_t read_queue(struct ofi_group *ofi)
{
    struct fi_cq_entry entry;
    struct fi_cq_err_entry failure = { 0 };
    ssize_t count = fi_cq_read(ofi->queue, &entry, 1);
    if (count == -FI_EAVAIL && fi_cq_readerr(ofi->queue, &failure, 0) > 0 && failure.err > 0)
        return -failure.err;
    if (count > 0 && entry.op_context != &ofi->context)
        return -EPROTO;
    return count == 0 ? -FI_EAGAIN : count;
}

static ssize_t read_events(struct ofi_group *ofi)
{
    struct fi_eq_entry entry;
    struct fi_eq_err_entry failure = { 0 };
    uint32_t event = 0;
    ssize_t status = fi_eq_read(ofi->events, &event, &entry, sizeof(entry), 0);
    if (status == -FI_EAVAIL && fi_eq_readerr(ofi->events, &failure, 0) > 0 && failure.err > 0)
        return -failure.err;
    return status < 0 ? status : event == FI_JOIN_COMPLETE ? 1 : -FI_EAGAIN;
}

/* Only a read of the queue moves anything, a join too. */
static ssize_t advance(struct ofi_group *ofi)
{
    if (!ofi->is_posted) {
        ssize_t refusal = ofi->is_joining ? post_join(ofi) : post_call(ofi);
        if (refusal != 0 && refusal != -FI_EAGAIN)
            return refusal;
        ofi->is_posted = refusal == 0;
    }
    ssize_t status = read_queue(ofi);
    return ofi->is_joining && status == -FI_EAGAIN ? read_events(ofi) : status;
}

static bool on_poll(struct poller *poller)
{
    struct ofi_group *ofi = OWNER_OF(poller, struct ofi_group, poller);
    /* After fi_trywait(), another read could take the event that was to wake us. */
    if (ofi->is_armed) {
        ofi->is_armed = false;
        return ofi->stays_awake;
    }
    ssize_t status = ofi->group.is_busy ? advance(ofi) : -FI_EAGAIN;
    if (status == -FI_EAGAIN)
        return false;
    if (status < 0)
        fabric_error(&ofi->group.error, status, "complete it");
    ofi->group.is_busy = false;
    return true;
}

/* A provider that is connecting does not wake the descriptor, so there is always a timer too. */
static void on_arm(struct poller *poller)
{
    struct ofi_group *ofi = OWNER_OF(poller, struct ofi_group, poller);
    ofi->is_armed = ofi->group.is_busy;
    if (!ofi->is_armed)
        return;
    struct fid *queue = &ofi->queue->fid;
    ofi->stays_awake = ofi->wait_fd < 0 || fi_trywait(ofi->fabric, &queue, 1) != FI_SUCCESS;
    if (ofi->stays_awake)
        return;
    ev_io_start(loop_ev(ofi->core), &ofi->watcher);
    timer_set(ofi->core, &ofi->timer, core_now(ofi->core) + PAUSE_NS);
}

static void on_timer(struct timer *timer)
{
    struct ofi_group *ofi = OWNER_OF(timer, struct ofi_group, timer);
    loop_poll(ofi->core, &ofi->poller);
}

static void on_readable(struct ev_loop *ev, ev_io *watcher, int events)
{
    struct ofi_group *ofi = OWNER_OF(watcher, struct ofi_group, watcher);
    ev_io_stop(ev, watcher);
    loop_poll(ofi->core, &ofi->poller);
}

static void begin(struct ofi_group *ofi, bool is_joining)
{
    ASSERT(!ofi->group.is_busy && ofi->group.error.code == 0);
    ofi->group.is_busy = true;
    ofi->is_joining = is_joining;
    ofi->is_posted = false;
    ofi->is_armed = false;
    loop_poll(ofi->core, &ofi->poller);
}

static void start(struct group *group, const struct collective_call *call)
{
    own(group)->call = *call;
    begin(own(group), false);
}

static void join(struct group *group, const uint8_t *names)
{
    struct ofi_group *ofi = own(group);
    struct fi_av_set_attr all = { .count = ofi->size, .end_addr = ofi->size - 1, .stride = 1 };
    for (size_t i = 0; i < ofi->size; i++) {
        fi_addr_t peer = FI_ADDR_NOTAVAIL;
        int count = fi_av_insert(ofi->peers, names + i * GROUP_NAME_BYTES, 1, &peer, 0, NULL);
        if (count != 1 || peer != i) {
            fabric_error(&group->error, count < 0 ? count : -EINVAL, "take a member's name");
            return;
        }
    }
    int status = fi_av_set(ofi->peers, &all, &ofi->members, NULL);
    if (status != 0)
        fabric_error(&group->error, status, "make a set of the members");
    else
        begin(ofi, true);
}

static uint64_t query_count_max(const struct ofi_group *ofi, enum collective collective)
{
    struct fi_collective_attr attributes = {
        .op = kinds[collective].operation,
        .datatype = collective == COLLECTIVE_BARRIER ? FI_VOID : WORD,
    };
    if (fi_query_collective(ofi->domain, kinds[collective].name, &attributes, 0) != 0 ||
        (attributes.max_members > 0 && attributes.max_members < ofi->size))
        return 0;
    return attributes.datatype_attr.count > 0 ? attributes.datatype_attr.count : UINT64_MAX;
}

/*
 * A collective of rxm's never completes if one of its messages is too long for a single buffer, and
 * only allreduce states that limit. A scatter's message has the blocks of up to half of the
 * members. A broadcast scatters equal parts and gathers them, and overruns a count that does not
 * divide.
 */
static void limit_rxm(struct group *group, uint32_t size)
{
    uint64_t *counts = group->counts_max;
    uint64_t message = max_u64(counts[COLLECTIVE_ALLREDUCE], 1);
    uint64_t block = min_u64(message / max_u64(size / 2, 1), UINT32_MAX);
    counts[COLLECTIVE_ALLGATHER] = min_u64(counts[COLLECTIVE_ALLGATHER], message);
    counts[COLLECTIVE_SCATTER] = min_u64(counts[COLLECTIVE_SCATTER], block);
    counts[COLLECTIVE_BROADCAST] = min_u64(counts[COLLECTIVE_BROADCAST], block * size);
    group->broadcast_step = size;
}

static int open_endpoint(struct ofi_group *ofi, struct fi_info *offer, struct error *err)
{
    struct fi_av_attr peers = { .type = FI_AV_TABLE, .count = ofi->size };
    struct fi_cq_attr queue = { .format = FI_CQ_FORMAT_CONTEXT };
    struct fi_eq_attr events = { .wait_obj = FI_WAIT_NONE };
    size_t name_bytes = GROUP_NAME_BYTES - 1; /* a name may be text */
    int status = 0;
    if ((status = fi_av_open(ofi->domain, &peers, &ofi->peers, NULL)) != 0 ||
        (status = fi_eq_open(ofi->fabric, &events, &ofi->events, NULL)) != 0 ||
        (status = queue_open(ofi->domain, ofi->traits, queue, &ofi->queue, &ofi->wait_fd)) != 0 ||
        (status = fi_endpoint(ofi->domain, offer, &ofi->endpoint, NULL)) != 0 ||
        (status = fi_ep_bind(ofi->endpoint, &ofi->peers->fid, 0)) != 0 ||
        (status = fi_ep_bind(ofi->endpoint, &ofi->events->fid, 0)) != 0 ||
        (status = fi_ep_bind(ofi->endpoint, &ofi->queue->fid, FI_TRANSMIT | FI_RECV)) != 0 ||
        (status = fi_enable(ofi->endpoint)) != 0 ||
        (status = fi_getname(&ofi->endpoint->fid, ofi->group.name, &name_bytes)) != 0)
        return fabric_error(err, status, "open an endpoint for collectives");
    ev_io_set(&ofi->watcher, ofi->wait_fd, EV_READ);
    return 0;
}

static int open_offer(struct ofi_group *ofi, struct fi_info *offer, struct error *err)
{
    struct job_key key;
    bool has_any = false;
    int status = 0;
    if (job_key_read(&key, ofi->traits, offer, err) < 0 ||
        job_key_apply(&key, ofi->traits, offer, err) < 0)
        return error_code(err);
    if ((status = fi_fabric(offer->fabric_attr, &ofi->fabric, NULL)) != 0 ||
        (status = fi_domain(ofi->fabric, offer, &ofi->domain, NULL)) != 0)
        return fabric_error(err, status, "open a domain for collectives");
    for (enum collective collective = 0; collective < COLLECTIVE_COUNT; collective++) {
        ofi->group.counts_max[collective] = query_count_max(ofi, collective);
        has_any |= ofi->group.counts_max[collective] > 0;
    }
    if (offer->ep_attr->protocol == FI_PROTO_RXM)
        limit_rxm(&ofi->group, ofi->size);
    return has_any ? open_endpoint(ofi, offer, err) : 0;
}

static void close_group(struct group *group)
{
    struct ofi_group *ofi = own(group);
    timer_cancel(ofi->core, &ofi->timer);
    list_remove(&ofi->poller.node);
    ev_io_stop(loop_ev(ofi->core), &ofi->watcher);
    CLOSE(ofi->joined);
    CLOSE(ofi->members);
    CLOSE(ofi->endpoint);
    CLOSE(ofi->queue);
    CLOSE(ofi->peers);
    CLOSE(ofi->domain);
    CLOSE(ofi->events);
    CLOSE(ofi->fabric);
    free(ofi);
}

static int open_group(struct group **out, const struct group_setup *setup, struct error *err)
{
    const struct provider *provider = OWNER_OF(setup->transport, struct provider, transport);
    struct fi_info *offer = NULL;
    struct ofi_group *ofi = malloc(sizeof(*ofi));
    if (ofi == NULL)
        return error_no_memory(err);
    *ofi = (struct ofi_group){ { &ofi_group_ops, .broadcast_step = 1, .rank = setup->rank },
                               setup->core,
                               provider->traits,
                               setup->size,
                               .poller = { .poll = on_poll, .arm = on_arm } };
    list_init(&ofi->poller.node);
    timer_init(&ofi->timer, on_timer);
    ev_init(&ofi->watcher, on_readable);
    int status = provider_choose_for_collectives(provider, setup->local, &offer, err);
    text_format(ofi->group.provider, sizeof(ofi->group.provider), "%s",
                (offer != NULL ? offer : provider->offers)->fabric_attr->prov_name);
    if (offer != NULL)
        status = open_offer(ofi, offer, err);
    fi_freeinfo(offer);
    if (status < 0)
        close_group(&ofi->group);
    else
        *out = &ofi->group;
    return status;
}

const struct group_ops ofi_group_ops = { open_group, join, start, close_group };
