/*
 * The protection domain of socket channels: a table of what is exposed. A key holds the slot and
 * a serial number, so a key that was revoked never names a later exposure.
 */
#pragma once

#include "transport/transport.h"

struct socket_domain;
struct socket_kind;

struct socket_exposure {
    struct exposure exposure;
    struct socket_domain *domain;
    const struct region *region;
    uint64_t offset;
    uint64_t bytes;
    enum exposure_use use;
};

struct socket_domain {
    const struct socket_kind *kind;
    unsigned references;
    struct list channels;
    struct socket_exposure **slots;
    uint32_t *spare_slots;
    uint32_t spare_count;
    uint32_t slot_count;
    uint64_t serial;
};

static inline uint32_t key_slot(uint64_t key)
{
    return (uint32_t)(key % EXPOSURES_MAX);
}

static inline struct socket_exposure *socket_exposure_of(struct exposure *exposure)
{
    return OWNER_OF(exposure, struct socket_exposure, exposure);
}

/* It and socket_domain_add() give NULL when memory has run out. */
struct socket_domain *socket_domain_create(const struct socket_kind *kind);
void socket_domain_drop(struct socket_domain *domain);

struct exposure *socket_domain_add(struct socket_domain *domain,
                                   const struct exposure_request *request);
void socket_domain_remove(struct exposure *exposure);
/* The source that a peer's key names, or NULL. */
struct socket_exposure *socket_domain_find(const struct socket_domain *domain, uint64_t key);
