/* From addresses in the configuration to endpoints that this host can use. These may block. */
#pragma once

#include "daemon/role.h"

struct endpoint_list {
    struct endpoint items[ADDRESSES_MAX];
    unsigned count;
};

/* Every address of `key`. With `probes`, also checks that the host has what each transport needs.
 */
int endpoints_resolve(struct endpoint_list *list, const struct conf *conf, const char *key,
                      bool probes, struct error *err);
/* The broker as a sender or receiver reaches it: the first of `connect_key` or broker.address. */
int endpoint_of_broker(struct endpoint *endpoint, const struct conf *conf, const char *connect_key,
                       bool probes, struct error *err);

/* Refuses to listen where other hosts could connect, unless there is a key or they are trusted. */
int endpoint_check_trust(const struct endpoint *endpoint, const struct conf *conf,
                         struct error *err);

/* Refuses pools that the transport would pin beyond the locked-memory limit. */
int endpoint_check_locked(const struct endpoint *endpoint, uint64_t pool_bytes, unsigned channels,
                          struct error *err);
