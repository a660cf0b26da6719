/* Hosts that this one is not, as hwloc would see them. */
#pragma once

#include <stddef.h>

/*
 * Makes topology_load(), here and in children, see a host with two sockets. `shape` is one of
 * hwloc's synthetic descriptions, and each of `nics` names a socket's interfaces, as in "ib0 ib1".
 * Interface ibN has the RDMA device mlx5_N. A name such as "gpu1" is the stand-in driver's GPU
 * of that number, and "[" and "]" enclose what is behind one PCI switch.
 */
void pretend_topology(const char *shape, const char *const nics[2]);
/* The same with two of the CPUs that we have, one in each socket. */
void pretend_sockets(const char *const devices[2], size_t cpus[2]);
void stop_pretending(void);
