/* This host's RDMA devices, as rdma_cm sees them. */
#pragma once

#include "base/address.h"

bool host_has_rdma_device(void);
/* The IP addresses that belong to an active port of an RDMA device, IPv4 first. */
void host_rdma_addresses(struct address_list *list);
/* Names the device whose active port has a local address, or gives an empty name. */
void host_rdma_device_of(const struct address *local, char *name, size_t size);
