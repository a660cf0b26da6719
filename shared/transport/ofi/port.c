/* A port's life. Opening and closing may take a provider long, so helpers do both. */
#include <rdma/fi_cm.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/state.h"
#include "transport/ofi/internal.h"

#define SHM_PREFIX "fi_shm://"
#define SHM_OF_LIBFABRIC_2 FI_VERSION(200, 0)
#define QUEUE_ENTRIES ((size_t)RAIL_CHANNELS_MAX * (SEND_SLOTS + RECEIVE_SLOTS + CHANNEL_PULLS_MAX))

static const struct state_def states[] = {
    [PORT_NEW] = { "new", TO(PORT_OPENING) | TO(PORT_CLOSING) },
    [PORT_OPENING] = { "opening", TO(PORT_OPEN) | TO(PORT_NEW) },
    [PORT_OPEN] = { "open", TO(PORT_CLOSING) },
    [PORT_CLOSING] = { "closing", TO(PORT_CLOSED) },
    [PORT_CLOSED] = { "closed", 0 },
};

static void move(struct port *port, enum port_state next)
{
    state_check_move(states, port->state, next);
    port->state = next;
}

struct port *port_create(struct core *core, const struct provider *provider)
{
    struct port *port = calloc(1, sizeof(*port) + TAG_COUNT * sizeof(struct ofi_exposure *));
    if (port == NULL)
        return NULL;
    *port = (struct port){ .core = core, .provider = provider, .wait_fd = -1 };
    list_init(&port->channels);
    list_init(&port->registered);
    return port;
}

void port_drop(struct port *port)
{
    if (--port->references > 0)
        return;
    free((void *)port->to_release);
    free(port);
}

int queue_open(struct fid_domain *domain, const struct traits *traits, struct fi_cq_attr attributes,
               struct fid_cq **queue, int *wait_fd)
{
    attributes.wait_obj = FI_WAIT_FD;
    if (traits->waking != WAKES_NEVER && fi_cq_open(domain, &attributes, queue, NULL) == 0) {
        if (fi_control(&(*queue)->fid, FI_GETWAIT, wait_fd) != 0)
            *wait_fd = -1;
        return 0;
    }
    attributes.wait_obj = FI_WAIT_NONE;
    *queue = NULL;
    *wait_fd = -1;
    return fi_cq_open(domain, &attributes, queue, NULL);
}

static int open_queue(struct port *port)
{
    const struct fi_cq_attr attributes = { .size = QUEUE_ENTRIES, .format = FI_CQ_FORMAT_MSG };
    return queue_open(port->domain, port->provider->traits, attributes, &port->queue,
                      &port->wait_fd);
}

static int open_endpoint(struct port *port, struct fi_info *offer, struct error *err)
{
    struct fi_av_attr peers = { .type = offer->domain_attr->av_type, .count = 1 };
    int status = 0;
    port->name_bytes = ENDPOINT_NAME_BYTES;
    if ((status = fi_fabric(offer->fabric_attr, &port->fabric, NULL)) != 0 ||
        (status = fi_domain(port->fabric, offer, &port->domain, NULL)) != 0)
        return fabric_error(err, status, "open a domain");
    if ((status = fi_av_open(port->domain, &peers, &port->peers, NULL)) != 0 ||
        (status = open_queue(port)) != 0 ||
        (status = fi_endpoint(port->domain, offer, &port->endpoint, NULL)) != 0 ||
        (status = fi_ep_bind(port->endpoint, &port->peers->fid, 0)) != 0 ||
        (status = fi_ep_bind(port->endpoint, &port->queue->fid, FI_TRANSMIT | FI_RECV)) != 0 ||
        (status = fi_enable(port->endpoint)) != 0 ||
        (status = fi_getname(&port->endpoint->fid, port->name, &port->name_bytes)) != 0)
        return fabric_error(err, status, "open an endpoint");
    return 0;
}

static void do_open(struct job *job)
{
    struct port *port = OWNER_OF(job, struct port, job);
    const struct traits *traits = port->provider->traits;
    if (provider_choose(port->provider, &port->local, &port->offer, &port->error) < 0 ||
        job_key_read(&port->job_key, traits, port->offer, &port->error) < 0)
        return;
    struct fi_info *offer = fi_dupinfo(port->offer);
    if (offer == NULL) {
        (void)error_no_memory(&port->error);
        return;
    }
    if (job_key_apply(&port->job_key, traits, offer, &port->error) == 0)
        open_endpoint(port, offer, &port->error);
    fi_freeinfo(offer);
}

static void on_opened(struct job *job)
{
    struct port *port = OWNER_OF(job, struct port, job);
    move(port, port->error.code == 0 ? PORT_OPEN : PORT_NEW);
    if (port->error.code == 0)
        progress_start(port);
    else
        connection_fail_all(port, &port->error);
    if (port->must_close)
        port_close(port);
    connection_wake_all(port);
}

void port_open(struct port *port, const struct address *local)
{
    move(port, PORT_OPENING);
    port->local = *local;
    port->job = (struct job){ .work = do_open, .done = on_opened };
    core_offload(port->core, &port->job);
}

/* Memory that is bound to the endpoint goes before it. Other memory may be in use until it has. */
static void do_close(struct job *job)
{
    struct port *port = OWNER_OF(job, struct port, job);
    bool is_bound = port->to_release_count > 0 && port_has_mode(port, FI_MR_ENDPOINT);
    if (!is_bound)
        CLOSE(port->endpoint);
    for (size_t i = 0; i < port->to_release_count; i++)
        CLOSE(port->to_release[i]);
    if (is_bound)
        CLOSE(port->endpoint);
    CLOSE(port->queue);
    CLOSE(port->peers);
    CLOSE(port->domain);
    CLOSE(port->fabric);
}

static void on_closed(struct job *job)
{
    struct port *port = OWNER_OF(job, struct port, job);
    move(port, PORT_CLOSED);
    connection_wake_all(port);
}

void port_close(struct port *port)
{
    port->must_close = true;
    if (port->busy_count > 0 || (port->state != PORT_NEW && port->state != PORT_OPEN))
        return;
    if (port->state == PORT_OPEN)
        progress_stop(port);
    move(port, PORT_CLOSING);
    memory_give_up(port);
    port->job = (struct job){ .work = do_close, .done = on_closed };
    core_offload(port->core, &port->job);
}

/*
 * That provider skips part of its setup for a peer in its own process. From 2.5 on, it then follows
 * a null pointer at the first message. Before that, a read that the peer refuses never completes.
 */
static bool is_shm_with_itself(const struct port *port, const struct endpoint_info *peer)
{
    const struct fi_fabric_attr *fabric = port->offer->fabric_attr;
    return strcmp(fabric->prov_name, "shm") == 0 && fabric->prov_version >= SHM_OF_LIBFABRIC_2 &&
           peer->process == (uint32_t)getpid();
}

int port_check_peer(const struct port *port, const struct endpoint_info *peer, struct error *err)
{
    const char *own = port->offer->fabric_attr->prov_name;
    if (strncmp(peer->provider, own, sizeof(peer->provider) - 1) != 0)
        return error_set(err, -ERROR_PROTOCOL,
                         "the peer's libfabric uses %.55s, and this one %s; name one provider "
                         "for both, as in ofi+NAME",
                         peer->provider, own);
    if (is_shm_with_itself(port, peer))
        return error_set(err, -ERROR_CONFLICT,
                         "the shm provider of libfabric 2 fails with both ends in one process; "
                         "use shm or ofi+tcp, or two processes");
    return job_key_check_peer(&port->job_key, port->provider->traits, peer->job_key_mark, err);
}

int port_add_peer(struct port *port, const struct endpoint_info *peer, struct error *err)
{
    uint8_t name[ENDPOINT_NAME_BYTES + 1] = { 0 };
    if (port_check_peer(port, peer, err) < 0)
        return error_code(err);
    if (port->has_peer)
        return 0;
    memcpy(name, peer->name, min_u64(peer->name_bytes, ENDPOINT_NAME_BYTES));
    int count = fi_av_insert(port->peers, name, 1, &port->peer, 0, NULL);
    port->has_peer = count == 1;
    return port->has_peer ? 0
                          : fabric_error(err, count < 0 ? count : -EINVAL, "take the peer's name");
}

/* The shm provider's file would outlast a killed process, and nobody else has to find it now. */
void port_note_contact(struct port *port)
{
    const char *name = (const char *)port->name;
    if (!port->has_heard && strncmp(name, SHM_PREFIX, strlen(SHM_PREFIX)) == 0)
        shm_unlink(name + strlen(SHM_PREFIX));
    port->has_heard = true;
}
