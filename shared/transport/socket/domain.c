#include "transport/socket/domain.h"

#include <stdlib.h>

#include "transport/socket/socket.h"

struct socket_domain *socket_domain_create(const struct socket_kind *kind)
{
    struct socket_domain *domain = calloc(1, kind->domain_bytes);
    if (domain == NULL)
        return NULL;
    domain->kind = kind;
    list_init(&domain->channels);
    return domain;
}

void socket_domain_drop(struct socket_domain *domain)
{
    if (--domain->references > 0)
        return;
    if (domain->kind->on_domain_freed != NULL)
        domain->kind->on_domain_freed(domain);
    free(domain->slots);
    free(domain->spare_slots);
    free(domain);
}

static bool add_slots(struct socket_domain *domain)
{
    uint32_t count = domain->slot_count == 0 ? 16 : 2 * domain->slot_count;
    ASSERT(count <= EXPOSURES_MAX);
    struct socket_exposure **slots =
        reallocarray(domain->slots, count, sizeof(struct socket_exposure *));
    if (slots == NULL)
        return false;
    domain->slots = slots;
    uint32_t *spare_slots = reallocarray(domain->spare_slots, count, sizeof(uint32_t));
    if (spare_slots == NULL)
        return false;
    domain->spare_slots = spare_slots;
    for (uint32_t slot = count; slot-- > domain->slot_count;) {
        domain->slots[slot] = NULL;
        domain->spare_slots[domain->spare_count++] = slot;
    }
    domain->slot_count = count;
    return true;
}

struct exposure *socket_domain_add(struct socket_domain *domain,
                                   const struct exposure_request *request)
{
    struct socket_exposure *exposure =
        domain->spare_count > 0 || add_slots(domain) ? malloc(sizeof(*exposure)) : NULL;
    if (exposure == NULL)
        return NULL;
    uint32_t slot = domain->spare_slots[--domain->spare_count];
    *exposure = (struct socket_exposure){
        .exposure = { .ready = true, .descriptor.key = ++domain->serial * EXPOSURES_MAX + slot },
        .domain = domain,
        .region = request->region,
        .offset = request->offset,
        .bytes = request->bytes,
        .use = request->use,
    };
    domain->slots[slot] = exposure;
    domain->references++;
    return &exposure->exposure;
}

void socket_domain_remove(struct exposure *exposure)
{
    struct socket_domain *domain = socket_exposure_of(exposure)->domain;
    uint32_t slot = key_slot(exposure->descriptor.key);
    free(domain->slots[slot]);
    domain->slots[slot] = NULL;
    domain->spare_slots[domain->spare_count++] = slot;
    socket_domain_drop(domain);
}

struct socket_exposure *socket_domain_find(const struct socket_domain *domain, uint64_t key)
{
    struct socket_exposure *exposure =
        key_slot(key) < domain->slot_count ? domain->slots[key_slot(key)] : NULL;
    if (exposure == NULL || exposure->exposure.descriptor.key != key ||
        exposure->use != EXPOSE_SOURCE)
        return NULL;
    return exposure;
}
