/* From addresses in the configuration to endpoints that this host can use. These may block. */
#pragma once

#include "daemon/role.h"
#include "hop/rail.h"
#include "host/interfaces.h"

/* Every address of `key`. With `probes`, also checks that the host has what each needs. */
int endpoints_resolve(struct endpoint_list *list, const struct conf *conf, const char *key,
                      bool probes, struct error *err);

unsigned endpoints_count_on(const struct endpoint_list *list, const struct transport *transport);

/* The keys that say how a role reaches the broker. Each may be NULL. */
struct rail_keys {
    const char *connect;
    const char *bind;
    const char *channels;
};

extern const struct rail_keys sender_rail_keys;
extern const struct rail_keys receiver_rail_keys;

/* The rails are the first scheme's addresses in the role's `connect`, or else broker.address. */
int endpoints_plan_rails(struct rail_plan *plan, const struct conf *conf, struct rail_keys keys,
                         bool probes, struct error *err);

/* The NICs that a plan's rails leave by. */
void endpoints_find_nics(const struct rail_plan *plan, struct nic_list *nics);
/* Where one of its rails leaves from, with port 0. Returns false if no route leads there. */
bool endpoints_find_local(const struct rail_plan *plan, unsigned rail, struct address *local);

/* Refuses to listen where other hosts could connect, unless there is a key or they are trusted. */
int endpoint_check_trust(const struct endpoint *endpoint, const struct conf *conf,
                         struct error *err);

/* Refuses what the transport would pin beyond the locked-memory limit. */
int endpoint_check_locked(const struct transport *transport, uint64_t bytes, struct error *err);
