/*
 * An endpoint is an address with its transport. These functions read endpoints from the
 * configuration, and check that this host can use them. They may block.
 */
#pragma once

#include "transport/transport.h"

struct endpoint {
    const struct transport *transport;
    struct address address;
};

struct endpoint_list {
    struct endpoint items[ADDRESSES_MAX];
    unsigned count;
};

/* The memory that a role takes for one stream of the configured shape, with one receiver. */
struct needs {
    uint64_t pool_bytes;
    uint64_t locked_bytes;
};

/* The addresses of `key` as they are written. One with no scheme gets the configuration's own. */
int endpoints_parse(struct address_list *list, const struct conf *conf, const char *key,
                    struct error *err);
/*
 * The same, to listen on. A name stands for an address that other hosts reach, if it has one.
 * `beside` is the transport of a sender's link to the broker, or NULL. If that encrypts, so does an
 * address with no scheme.
 */
int endpoints_read(struct endpoint_list *list, const struct conf *conf, const char *key,
                   const struct transport *beside, struct error *err);
/* Checks that the host has the devices that they need. */
int endpoints_probe(const struct endpoint_list *list, const char *key, struct error *err);

unsigned endpoints_count_on(const struct endpoint_list *list, const struct transport *transport);

/* With no key, refuses tls, and to listen where other hosts could connect unless they are trusted.
 */
int endpoint_check_trust(const struct endpoint *endpoint, const struct conf *conf,
                         struct error *err);

/* Refuses what the transport would pin beyond the locked-memory limit. */
int endpoint_check_locked(const struct transport *transport, uint64_t bytes, struct error *err);
