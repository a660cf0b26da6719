/* This host's network interfaces. These ask the kernel, and send nothing. */
#pragma once

#include "base/address.h"

#define NICS_MAX 64
#define INTERFACE_NAME_BYTES 32

struct nic {
    struct address address;
    char interface[INTERFACE_NAME_BYTES];
    char device[64]; /* its RDMA device, if it has one */
};

struct nic_list {
    struct nic items[NICS_MAX];
    unsigned count;
};

/* Adds the NIC that has this address, or for a wildcard every NIC that it covers. */
void interface_add_nics(struct nic_list *nics, const struct address *local);

/* The interface that has an address, given in numbers. It opens no RDMA device. */
bool interface_name_of(char name[INTERFACE_NAME_BYTES], const char *host);

/* The address of an interface such as "ib0", or one of this host's in numbers. Its port is 0. */
int interface_address(struct address *local, const char *text, const struct address *remote,
                      struct error *err);

/* An address, IPv4 if it has one, for each of the interfaces in a list such as "ib0,ib1". */
int interface_addresses(struct address_list *list, const char *names, struct error *err);

/* The local address that the routing table gives for reaching `remote`. Its port is 0. */
int interface_facing(struct address *local, const struct address *remote, struct error *err);
