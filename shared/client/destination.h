/*
 * A destination is the way to a broker as the configuration gives it: for each rail a host, which
 * may be a name, and perhaps a NIC to leave by. Reading one and looking up a rail may both block.
 */
#pragma once

#include "client/gpu_site.h"
#include "hop/rail.h"
#include "host/interfaces.h"

struct destination {
    /*
     * A rail with a name has the address that was found when the destination was read. If none was,
     * both its ends are unresolved. A list that is not empty has an item for every rail.
     */
    struct rail_plan plan;
    char binds[RAILS_MAX][HOST_BYTES]; /* for each rail; empty leaves it to the routing table */
    unsigned bind_count;               /* as listed; the rails repeat them */
    unsigned remote_count;             /* likewise */
    bool is_seed;                      /* it is the first of cluster.brokers */
    char others[DIRECT_TEXT_BYTES];    /* the rest of those, with spaces between them */
    /* As a FRAME_BROKERS, from another dialer of this process. Its first is asked first. */
    char told[2 * DIRECT_TEXT_BYTES];
    struct gpu_site gpu_site; /* a sender's or a receiver's setup fills it in */
};

/* The keys that say how a client reaches the broker. Each may be NULL. */
struct destination_keys {
    const char *connect;
    const char *bind;
    const char *channels;
};

/*
 * The rails are the first scheme's addresses in `keys.connect`, or else the first of
 * cluster.brokers, or else those in broker.address. With `is_real`, it checks the host's devices
 * too, and lets a name pass that does not resolve yet.
 */
int destination_read(struct destination *destination, const struct conf *conf,
                     struct destination_keys keys, bool is_real, struct error *err);
/*
 * Makes the way to another broker, at addresses with commas between, by the same transport and
 * NICs. It never blocks, and so leaves names and NICs unresolved.
 */
int destination_make_other(struct destination *other, const struct destination *first,
                           const char *addresses, struct error *err);
/* Makes a destination of one of another's rails. */
void destination_take_rail(struct destination *one, const struct destination *all, unsigned rail);

/* The broker's addresses as they were listed. Returns `out`. */
char *destination_format(char *out, size_t size, const struct destination *destination);
/* The NICs that its rails leave by. */
void destination_find_nics(const struct destination *destination, struct nic_list *nics);
/* Where a rail leaves from, with port 0. Returns false if it is unresolved, or has no route. */
bool destination_find_local(const struct rail_plan *plan, unsigned rail, struct address *local);
