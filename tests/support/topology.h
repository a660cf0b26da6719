/* Hosts that this one is not, as hwloc would see them. */
#pragma once

/*
 * Makes topology_load(), here and in children, see a host with two sockets. `shape` is one of
 * hwloc's synthetic descriptions, and each of `nics` names a socket's interfaces, as in "ib0 ib1".
 * Interface ibN has the RDMA device mlx5_N.
 */
void pretend_topology(const char *shape, const char *const nics[2]);
void stop_pretending(void);
