/* Protection domains and memory regions. */
#include <stdlib.h>

#include "base/units.h"
#include "host/memory.h"
#include "transport/verbs/internal.h"

/* From these sizes on, pinning and unpinning take long enough to need a helper thread. */
#define SLOW_TO_REGISTER_BYTES (8 * MIB)
#define SLOW_TO_DEREGISTER_BYTES (256 * MIB)

struct verbs_exposure {
    struct exposure exposure;
    struct core *core;
    struct verbs_domain *domain;
    struct verbs_channel *waiting; /* whom to tell; NULL once it has closed */
    struct list node;
    struct task *wake;
    uint8_t *start;
    uint64_t bytes;
    unsigned access;
    struct ibv_mr *mr;
    int status;
    bool is_registering;
    bool is_revoked;
    struct job job;
};

static void domain_drop(struct verbs_domain *domain)
{
    if (--domain->references > 0)
        return;
    ibv_dealloc_pd(domain->pd);
    free(domain);
}

int domain_join(struct verbs_channel *verbs, struct error *err)
{
    if (verbs->domain != NULL) {
        if (verbs->domain->pd->context == verbs->id->verbs)
            return 0;
        return error_set(err, -EXDEV, "the channels of one rail are on different RDMA devices");
    }
    struct ibv_pd *pd = ibv_alloc_pd(verbs->id->verbs);
    if (pd == NULL)
        return error_system(err, -errno, "cannot allocate a protection domain");
    if ((verbs->domain = malloc(sizeof(*verbs->domain))) == NULL) {
        ibv_dealloc_pd(pd);
        return error_no_memory(err);
    }
    *verbs->domain = (struct verbs_domain){ .pd = pd, .references = 1 };
    return 0;
}

void domain_leave(struct verbs_channel *verbs)
{
    LIST_EACH(exposure, &verbs->registering, struct verbs_exposure, node) {
        list_remove(&exposure->node);
        exposure->waiting = NULL;
    }
    if (verbs->domain != NULL)
        domain_drop(verbs->domain);
}

int registration_failed(int code, uint64_t bytes, struct error *err)
{
    error_format_system(err, code, "cannot register %s more with the RDMA device",
                        format_size(bytes).text);
    host_explain_locked_memory(err);
    if (bytes + verbs_transport.locked_bytes > host_locked_memory_limit())
        err->code = -ERROR_TOO_LARGE;
    return error_code(err);
}

static struct verbs_exposure *exposure_of_job(struct job *job)
{
    return OWNER_OF(job, struct verbs_exposure, job);
}

static void do_register(struct job *job)
{
    struct verbs_exposure *exposure = exposure_of_job(job);
    exposure->mr =
        ibv_reg_mr(exposure->domain->pd, exposure->start, exposure->bytes, exposure->access);
    exposure->status = exposure->mr == NULL ? -errno : 0;
}

static void do_deregister(struct job *job)
{
    ibv_dereg_mr(exposure_of_job(job)->mr);
}

static void forget(struct verbs_exposure *exposure)
{
    domain_drop(exposure->domain);
    free(exposure);
}

static void on_deregistered(struct job *job)
{
    forget(exposure_of_job(job));
}

static void deregister_now(struct verbs_exposure *exposure)
{
    if (exposure->mr != NULL)
        ibv_dereg_mr(exposure->mr);
    forget(exposure);
}

/*
 * The key must be dead when revoke() returns. That can wait for a helper only when no queue pair
 * of the domain is left to use it, which is how a pool is revoked.
 */
static void deregister(struct verbs_exposure *exposure)
{
    if (exposure->mr == NULL || exposure->domain->queue_pairs > 0 ||
        exposure->bytes < SLOW_TO_DEREGISTER_BYTES) {
        deregister_now(exposure);
        return;
    }
    exposure->job = (struct job){ .work = do_deregister, .done = on_deregistered };
    core_offload(exposure->core, &exposure->job);
}

static void announce(struct verbs_exposure *exposure)
{
    if (exposure->mr != NULL) {
        exposure->exposure = (struct exposure){
            .ready = true,
            .descriptor = { (uintptr_t)exposure->start, exposure->mr->rkey },
        };
        task_defer(exposure->core, exposure->wake);
    } else if (exposure->waiting != NULL) {
        struct error err;
        registration_failed(exposure->status, exposure->bytes, &err);
        channel_fail(&exposure->waiting->channel, &err);
    }
}

static void on_registered(struct job *job)
{
    struct verbs_exposure *exposure = exposure_of_job(job);
    exposure->is_registering = false;
    list_remove(&exposure->node);
    if (exposure->is_revoked)
        deregister_now(exposure);
    else
        announce(exposure);
}

static unsigned access_for(const struct verbs_channel *verbs, enum exposure_use use)
{
    /* Without LOCAL_WRITE, some kernels pin a page that is not yet written as the zero page. */
    unsigned access = IBV_ACCESS_LOCAL_WRITE;
    /* Safe, since only completions are trusted. A kernel or device without it ignores it. */
    if (verbs->conf.relaxed_ordering)
        access |= IBV_ACCESS_RELAXED_ORDERING;
    if (use == EXPOSE_SOURCE)
        access |= IBV_ACCESS_REMOTE_READ;
    else if (verbs->id->verbs->device->transport_type == IBV_TRANSPORT_IWARP)
        access |= IBV_ACCESS_REMOTE_WRITE; /* it answers a READ by writing to the destination */
    return access;
}

struct exposure *verbs_expose(struct channel *channel, const struct exposure_request *request)
{
    struct verbs_channel *verbs = verbs_of(channel);
    struct verbs_exposure *exposure = malloc(sizeof(*exposure));
    if (exposure == NULL)
        return channel_fail_exposure(channel);
    *exposure = (struct verbs_exposure){
        .core = channel->core,
        .domain = verbs->domain,
        .waiting = verbs,
        .wake = request->wake,
        .start = request->region->base + request->offset,
        .bytes = request->bytes,
        .access = access_for(verbs, request->use),
        .is_registering = request->bytes >= SLOW_TO_REGISTER_BYTES,
        .job = { .work = do_register, .done = on_registered },
    };
    verbs->domain->references++;
    if (exposure->is_registering) {
        list_append(&verbs->registering, &exposure->node);
        core_offload(channel->core, &exposure->job);
    } else {
        do_register(&exposure->job);
        announce(exposure);
    }
    return &exposure->exposure;
}

void verbs_revoke(struct exposure *common)
{
    if (common == &exposure_unmade)
        return;
    struct verbs_exposure *exposure = OWNER_OF(common, struct verbs_exposure, exposure);
    exposure->is_revoked = true;
    if (!exposure->is_registering)
        deregister(exposure);
}

uint32_t exposure_local_key(const struct exposure *exposure)
{
    return OWNER_OF(exposure, struct verbs_exposure, exposure)->mr->lkey;
}
