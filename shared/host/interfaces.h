/* This host's network interfaces. These ask the kernel, and send nothing. */
#pragma once

#include "base/address.h"

/* The address of an interface such as "ib0", or one of this host's in numbers. Its port is 0. */
int interface_address(struct address *local, const char *text, const struct address *remote,
                      struct error *err);

/* The local address that the routing table gives for reaching `remote`. Its port is 0. */
int interface_facing(struct address *local, const struct address *remote, struct error *err);
