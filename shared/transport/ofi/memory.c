/*
 * Exposures. A descriptor's key is the provider's, and a provider may use one again at once. So the
 * top 16 bits of its address are a tag, by which the owner confirms a pull.
 */
#include <stdlib.h>

#include "base/units.h"
#include "host/memory.h"
#include "transport/ofi/internal.h"

#define TAG_SHIFT 48
#define SLOW_TO_REGISTER_BYTES (8 * MIB)

_Static_assert(EXPOSURES_MAX < TAG_COUNT, "there is always a free tag");

static struct ofi_exposure *exposure_of(const struct exposure *common)
{
    return OWNER_OF(common, struct ofi_exposure, exposure);
}

void *memory_descriptor(const struct exposure *exposure)
{
    return exposure_of(exposure)->mr != NULL ? fi_mr_desc(exposure_of(exposure)->mr) : NULL;
}

uint64_t memory_remote_address(struct descriptor source, uint64_t offset)
{
    return source.address % ((uint64_t)1 << TAG_SHIFT) + offset;
}

bool memory_confirms(const struct port *port, const struct receipt *receipt)
{
    const struct ofi_exposure *exposure = port->exposures[receipt->source.address >> TAG_SHIFT];
    return exposure != NULL && exposure->exposure.ready && exposure->access == FI_REMOTE_READ &&
           exposure->exposure.descriptor.key == receipt->source.key &&
           exposure->exposure.descriptor.address == receipt->source.address &&
           range_fits(receipt->offset, receipt->bytes, exposure->bytes);
}

static void do_register(struct job *job)
{
    struct ofi_exposure *exposure = OWNER_OF(job, struct ofi_exposure, job);
    const struct port *port = exposure->port;
    struct fid_mr *mr = NULL;
    int status = fi_mr_reg(port->domain, exposure->start, exposure->bytes, exposure->access, 0,
                           exposure->wanted_key, 0, &mr, NULL);
    if (status == 0 && port_has_mode(port, FI_MR_ENDPOINT) &&
        ((status = fi_mr_bind(mr, &port->endpoint->fid, 0)) != 0 ||
         (status = fi_mr_enable(mr)) != 0))
        fi_close(&mr->fid);
    exposure->mr = status == 0 ? mr : NULL;
    exposure->status = status;
}

static void announce(struct ofi_exposure *exposure)
{
    struct port *port = exposure->port;
    struct error err;
    char what[64];
    if (exposure->status != 0) {
        fabric_error(
            &err, exposure->status,
            text_format(what, sizeof(what), "register %s more", format_size(exposure->bytes).text));
        host_explain_locked_memory(&err);
        connection_fail_all(port, &err);
        return;
    }
    uint64_t address = port_has_mode(port, FI_MR_VIRT_ADDR) ? (uintptr_t)exposure->start : 0;
    ASSERT(address >> TAG_SHIFT == 0);
    exposure->exposure = (struct exposure){
        .ready = true,
        .descriptor = { (uint64_t)exposure->tag << TAG_SHIFT | address,
                        exposure->mr != NULL ? fi_mr_key(exposure->mr) : 0 },
    };
    task_defer(port->core, exposure->wake);
}

static void release(struct ofi_exposure *exposure)
{
    if (exposure->mr != NULL)
        fi_close(&exposure->mr->fid);
    list_remove(&exposure->node);
    exposure->port->registered_count--;
    port_drop(exposure->port);
    free(exposure);
}

static void on_registered(struct job *job)
{
    struct ofi_exposure *exposure = OWNER_OF(job, struct ofi_exposure, job);
    struct port *port = exposure->port;
    exposure->is_registering = false;
    if (exposure->is_revoked)
        release(exposure);
    else if (!port->must_close)
        announce(exposure);
    if (--port->busy_count == 0 && port->must_close)
        port_close(port);
}

/* Where the key is ours to choose, it is all that keeps a stranger from the memory. */
static uint64_t invent_key(const struct port *port, uint32_t tag)
{
    size_t key_bytes = port->offer->domain_attr->mr_key_size;
    uint64_t key = 0;
    core_random(port->core, &key,
                key_bytes > 0 ? min_u64(key_bytes, sizeof(key)) : sizeof(uint32_t));
    return (key >> 1) / TAG_COUNT * TAG_COUNT + tag;
}

/* Once the port is closing, `to_release` is a helper's, and nothing more is registered. */
static bool make_room_to_release(struct port *port)
{
    if (port->must_close || port->registered_count < port->to_release_capacity)
        return true;
    size_t capacity = 2 * port->registered_count + 16;
    struct fid_mr **larger =
        reallocarray((void *)port->to_release, capacity, sizeof(struct fid_mr *));
    if (larger == NULL)
        return false;
    port->to_release = larger;
    port->to_release_capacity = capacity;
    return true;
}

struct exposure *memory_expose(struct ofi_channel *ofi, const struct exposure_request *request,
                               uint64_t access)
{
    struct port *port = ofi->port;
    struct ofi_exposure *exposure = make_room_to_release(port) ? malloc(sizeof(*exposure)) : NULL;
    if (exposure == NULL)
        return channel_fail_exposure(&ofi->channel);
    do
        port->last_tag = (port->last_tag + 1) % TAG_COUNT;
    while (port->exposures[port->last_tag] != NULL);
    *exposure = (struct ofi_exposure){ .port = port,
                                       .start = request->region->base + request->offset,
                                       .bytes = request->bytes,
                                       .access = access,
                                       .tag = port->last_tag,
                                       .wake = request->wake,
                                       .job = { .work = do_register, .done = on_registered } };
    port->exposures[exposure->tag] = exposure;
    port->references++;
    list_append(&port->registered, &exposure->node);
    port->registered_count++;
    if (port->must_close)
        return &exposure->exposure;
    bool is_needed = access == FI_REMOTE_READ || port_has_mode(port, FI_MR_LOCAL);
    exposure->wanted_key =
        port_has_mode(port, FI_MR_PROV_KEY) ? 0 : invent_key(port, exposure->tag);
    exposure->is_registering = is_needed && request->bytes >= SLOW_TO_REGISTER_BYTES;
    port->busy_count += exposure->is_registering;
    if (exposure->is_registering) {
        core_offload(port->core, &exposure->job);
        return &exposure->exposure;
    }
    if (is_needed)
        do_register(&exposure->job);
    announce(exposure);
    return &exposure->exposure;
}

struct exposure *ofi_expose(struct channel *channel, const struct exposure_request *request)
{
    return memory_expose(ofi_of(channel), request,
                         request->use == EXPOSE_SOURCE ? FI_REMOTE_READ : FI_READ);
}

void ofi_revoke(struct exposure *common)
{
    if (common == &exposure_unmade)
        return;
    struct ofi_exposure *exposure = exposure_of(common);
    exposure->port->exposures[exposure->tag] = NULL;
    exposure->is_revoked = true;
    if (!exposure->is_registering)
        release(exposure);
}

void memory_give_up(struct port *port)
{
    LIST_EACH(exposure, &port->registered, struct ofi_exposure, node) {
        if (exposure->mr != NULL)
            port->to_release[port->to_release_count++] = exposure->mr;
        exposure->mr = NULL;
    }
}
