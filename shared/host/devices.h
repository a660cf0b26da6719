/* This host's RDMA devices, as rdma_cm sees them. */
#pragma once

#include "base/address.h"

bool host_has_rdma_device(void);
/* The IP addresses that belong to an active port of an RDMA device, IPv4 first. */
void host_rdma_addresses(struct address_list *list);
/* Appends those to an error about another address. */
void host_suggest_rdma_addresses(struct error *err);

struct rdma_port {
    char device[64]; /* empty if none has the address */
    uint8_t port;
    bool is_active;
    uint8_t gid[16];
};

/* Finds the port that has a local address. Returns whether there is one, and it is active. */
bool host_rdma_locate(const struct address *local, struct rdma_port *found);

/* Which RDMA devices have shared receive queues. Intel's E810 has none. */
struct shared_queues {
    bool any_has;
    char lacking[64]; /* the first device without, or empty */
};

struct shared_queues host_rdma_shared_queues(void);

/* The device nodes of NICs that are driven past libibverbs, as patterns. */
#define SLINGSHOT_NODES "/dev/cxi[0-9]*"
#define OMNI_PATH_NODES "/dev/hfi1_[0-9]*"

bool host_has_nodes(const char *pattern);
